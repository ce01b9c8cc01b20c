"""The interface of a sharing rule, and the things that rules work with."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from foldpar import machine
from foldpar.tasks.data import Table


class Spec(NamedTuple):
    """An estimator, described without the cost of cloning it."""

    base: Any
    changes: dict[str, Any]

    def build(self, **more: Any) -> Any:
        model = clone(self.base)
        changes = self.changes | more
        return model.set_params(**clone(changes, safe=False)) if changes else model

    def get(self, name: str) -> Any:
        return self.changes[name] if name in self.changes else getattr(self.base, name, None)

    def key(self, ignoring: frozenset[str] = frozenset()) -> Hashable:
        """Equal only for specs that build the same estimator, apart from the ignored names."""
        kept = (item for item in self.changes.items() if item[0] not in ignoring)
        return id(self.base), frozenset((name, _hashable(value)) for name, value in kept)


def _hashable(value: Any) -> Hashable:
    if type(value) in (tuple, list):
        return type(value), *map(_hashable, value)
    # With its type: max_features=1 and max_features=1.0 are different models.
    return (type(value), value) if isinstance(value, str | numbers.Number) else id(value)


class Inputs(NamedTuple):
    """A fold as one step sees it. Whatever might write to a table gets a copy."""

    X: Table
    y: Table
    fit_params: dict[str, Any]
    queries: dict[str, Table]  # the rows to predict: "test", and "train" if that is scored

    @property
    def weights(self) -> Any:
        return self.fit_params.get("sample_weight")


class Reading(NamedTuple):
    """What a rule has worked out for one spec."""

    position: int
    model: Any  # a transformer as a plain fit leaves it; for a predictor, only its tags count
    seconds: float  # what a fit alone would have taken
    output: Any = None  # of a transformer, for the training rows
    respond: Callable[[str, str], Any] | None = None  # of a predictor, by part and method


class Rule:
    """Serves several candidates for one step, that differ only in `varies`, with one fit.

    A spec that `read` does not yield is fitted plainly, so a rule may decline at any point.
    """

    varies: frozenset[str]
    transforms = False
    divisible = False  # much of the work is still per candidate, so idle workers may take a share
    fit_params = frozenset({"sample_weight"})  # any other one gets the plain fit

    def accepts(self, spec: Spec) -> bool:
        """Whether the class and the parameters allow it. Subclasses never do."""
        raise NotImplementedError

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        raise NotImplementedError


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def is_amount(value: Any) -> bool:
    """Whether it is a finite number that is not negative."""
    return isinstance(value, numbers.Real) and 0 <= float(value) < np.inf


def is_exactly(spec: Spec, package: str, *names: str) -> bool:
    """Whether the estimator is of one of these classes. Nothing is imported to find out."""
    kind = type(spec.base)
    return kind.__name__ in names and f"{kind.__module__}.".startswith(f"{package}.")


def fits_in_memory(n_bytes: float) -> bool:
    """Whether every worker could take this much more, with room to spare."""
    return n_bytes < 2**25 or 2 * n_bytes * machine.cores() < machine.free_memory()
