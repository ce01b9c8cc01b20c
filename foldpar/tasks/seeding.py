"""Give the user's own estimators seeds of their own.

With the split's seed alone, candidates that run at once would draw the same "random" file name.
A library's estimator keeps the split's seed, so that candidates can share its fit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from foldpar.randomness import generators_kept, mixed, seed_generators
from foldpar.types import Estimator

Salts = dict[str | None, int]  # by step; None for an estimator that is no pipeline


@contextlib.contextmanager
def seeded_apart(step: Estimator, seed: int, *, is_last: bool) -> Iterator[None]:
    """When its pipeline comes to fit it. The other steps draw as if it had drawn nothing."""
    methods = ("fit",) if is_last else ("fit_resample", "fit_transform", "fit")
    name, members = next(each for each in methods if hasattr(step, each)), vars(step)

    def fit(*arguments: Any, **metadata: Any) -> Any:
        del members[name]
        with generators_kept():
            seed_generators(seed)
            return getattr(step, name)(*arguments, **metadata)

    if name not in members:
        members[name] = fit
    try:
        yield
    finally:
        if members.get(name) is fit:
            del members[name]


def own_seed(seed: int, n_train: int, salt: int) -> int:
    """The size counts, since a learning curve fits one split at several."""
    return mixed(seed, n_train, salt)


@contextlib.contextmanager
def seeded(model: Any, seed: int, n_train: int, salts: Salts) -> Iterator[None]:
    """Around a whole model's fit."""
    seed_generators(own_seed(seed, n_train, salts[None]) if None in salts else seed)
    with contextlib.ExitStack() as stack:
        for name, step in model.steps if salts and None not in salts else ():
            if name in salts:
                own, is_last = own_seed(seed, n_train, salts[name]), step is model.steps[-1][1]
                stack.enter_context(seeded_apart(step, own, is_last=is_last))
        yield
