"""The interface of a sharing rule, and the things that rules work with."""

from __future__ import annotations

import contextlib
import logging
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from foldpar import machine, wording
from foldpar.records import FIT_ERRORS
from foldpar.sharing.candidate import Candidate
from foldpar.tasks.data import Table
from foldpar.types import Params

_log = logging.getLogger("foldpar")
_TRIFLING_BYTES = 2**25


class Declined(Exception):
    """Says why work is not shared. Those candidates get the plain fit."""


class Inputs(NamedTuple):
    """A fold as one step sees it. Whatever might write to a table gets a copy."""

    X: Table
    y: Table
    fit_params: Params
    queries: dict[str, Table]  # the rows to predict: "test", and "train" if that is scored
    n_workers: int  # that share this machine's memory

    @property
    def weights(self) -> Any:
        return self.fit_params.get("sample_weight")


class SharedFit(NamedTuple):
    """What a rule has worked out for one candidate of a family."""

    position: int
    model: Any  # a transformer as a plain fit leaves it; for a predictor, only its tags count
    seconds: float  # what a fit alone would have taken
    output: Any = None  # of a transformer, for the training rows
    respond: Callable[[str, str], Any] | None = None  # of a predictor, by part and method


class Rule:
    """Shares the work of one step in three stages, each of which it may leave out.

    1. Candidates with the same `canonical` form are one model.
    2. Those that differ only in `shares` have their inputs made ready once, by `prepare`.
    3. Among these, those that differ only in `varies` are a family, which `fit` serves together.
    """

    package: str
    classes: tuple[str, ...]  # never their subclasses
    shares: frozenset[str]
    varies: frozenset[str]
    transforms = False
    divisible = False  # much of the work is still per candidate, so idle workers may take a share
    fit_params = frozenset({"sample_weight"})  # any other one gets the plain fit

    def applies_to(self, candidate: Candidate) -> bool:
        return is_exactly(candidate, self.package, *self.classes)

    def canonical(self, candidate: Candidate) -> Candidate:
        """Without the changes that have no effect."""
        return candidate

    def check(self, candidate: Candidate) -> None:
        """Raise `Declined` if the parameters rule out the later stages."""

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> Any:
        return None

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: Any
    ) -> Iterator[SharedFit | Declined]:
        """Raise `Declined` for all that are left, or yield it for one and go on."""
        raise NotImplementedError


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def require_settings(candidate: Candidate, **allowed: tuple[object, ...]) -> None:
    for name, values in allowed.items():
        value = candidate.get(name)
        is_allowed = isinstance(value, str | int | np.bool_ | None) and value in values
        require(is_allowed, f"{name}={wording.setting(value)}")


def require_memory(n_bytes: float, n_workers: int) -> None:
    """That every worker could take this much more, with room to spare."""
    is_there = n_bytes < _TRIFLING_BYTES or 2 * n_bytes * n_workers < machine.free_memory()
    require(is_there, "it would not fit in the free memory")


@contextlib.contextmanager
def estimators_code() -> Iterator[None]:
    """Around what may raise by the user's fault. The plain fits will show whose it is."""
    try:
        yield
    except FIT_ERRORS as error:
        reason = f"a shared fit raised {type(error).__name__}"
        raise error if isinstance(error, Declined) else Declined(reason) from None


def guarded(work: Iterator[Any], *, is_strict: bool) -> Iterator[Any]:
    """What a rule yields, and last the `Declined` that it raised, or that its fault amounts to."""
    try:
        yield from work
    except Declined as declined:
        yield declined
    except (MemoryError, Warning) as error:  # the user's filter may have made a warning an error
        yield Declined(f"a shared fit raised {type(error).__name__}")
    except Exception as error:
        if is_strict:
            raise
        _log.info("A sharing rule failed, so its candidates are fitted alone.", exc_info=True)
        yield Declined(f"its rule failed with {type(error).__name__}; the log has the traceback")


def is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def is_amount(value: object) -> bool:
    """Whether it is a finite number that is not negative."""
    return isinstance(value, numbers.Real) and 0 <= float(value) < np.inf


def is_exactly(candidate: Candidate, package: str, *names: str) -> bool:
    """Whether the estimator is of one of these classes. Nothing is imported to find out."""
    kind = type(candidate.base)
    return kind.__name__ in names and f"{kind.__module__}.".startswith(f"{package}.")
