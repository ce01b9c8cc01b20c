"""What the rules have in common that fit the largest ensemble, and read the smaller off it."""

import copy
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import Inputs, SharedFit, estimators_code

Responder = Callable[[int, str, str], Any]  # by size, part and method


def largest_of(family: list[Candidate], size_name: str) -> tuple[list[int], Any]:
    sizes = [int(each.get(size_name)) for each in family]
    return sizes, family[int(np.argmax(sizes))].build()


def timed_fit(model: Any, inputs: Inputs, **options: Any) -> float:
    started = time.perf_counter()
    with estimators_code():
        model.fit(inputs.X.copy(), inputs.y.copy(), **copy.deepcopy(inputs.fit_params), **options)
    return time.perf_counter() - started


def prefixes_of(
    largest: Any, sizes: list[int], seconds: float, respond: Responder
) -> Iterator[SharedFit]:
    for position, size in enumerate(sizes):
        share, own = seconds * size / max(sizes), functools.partial(respond, size)
        yield SharedFit(position, largest, share, respond=own, is_new=position == 0)
