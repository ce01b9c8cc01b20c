"""The interface of a sharing rule, and the things that rules work with."""

from __future__ import annotations

import contextlib
import logging
import numbers
import random
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from foldpar import machine, wording
from foldpar.isolation.copying import reachable
from foldpar.records import FIT_ERRORS
from foldpar.sharing.candidate import Candidate
from foldpar.tasks.data import Table
from foldpar.tasks.scoring import Questions, Responses
from foldpar.types import Params

_log = logging.getLogger("foldpar")
_TRIFLING_BYTES = 2**25


class Declined(Exception):
    """Says why work is not shared. Those candidates get the plain fit."""


InnerFits = Iterator[tuple[int, float, dict[str, Responses]]]  # position, seconds, and by part


class Inputs(NamedTuple):
    """A fold as one step sees it. Whatever might write to a table gets a copy."""

    X: Table
    y: Table
    fit_params: Params
    queries: dict[str, Table]  # the rows to predict: "test", and "train" if that is scored
    questions: Questions = frozenset()
    n_workers: int = 1  # that share this machine's memory
    n_threads: int = 1
    # Fits a wrapper's inner candidates by their own rules. It leaves out those that fail.
    fit_inner: Callable[[list[Candidate], Inputs], InnerFits] = lambda *_: iter(())

    @property
    def weights(self) -> Any:
        return self.fit_params.get("sample_weight")


class SharedFit(NamedTuple):
    """What a rule has worked out for one candidate of a family."""

    position: int
    model: Any  # as a plain fit leaves it if the rule `gives_models`; else only its tags count
    seconds: float  # what a fit alone would have taken
    output: Any = None  # of a transformer, for the training rows
    respond: Callable[[str, str], Any] | None = None  # by part and method
    is_new: bool = False  # whether it took a fit of its own, as the first always does
    remark: str | None = None  # on work that was not shared


class NamesWith:
    """The names of parameters that begin in one of these ways."""

    def __init__(self, *prefixes: str) -> None:
        self._prefixes = prefixes

    def __contains__(self, name: object) -> bool:
        return str(name).startswith(self._prefixes)


class Rule:
    """Shares the work of one step in three stages, each of which it may leave out.

    1. Candidates with the same `canonical` form are one model.
    2. Those that differ only in `shares` have their inputs made ready once, by `prepare`.
    3. Among these, those that differ only in `varies` are a family, which `fit` serves together.
    """

    package: str
    classes: tuple[str, ...]  # never their subclasses
    shares: Container[str]
    varies: Container[str]
    transforms = False
    gives_models = False  # that a scorer may inspect, and not just their responses
    takes_own_parts = False  # estimators of the user's inside it, which are seeded apart
    chunk: Literal["all", "family", "variant"] = "all"  # what idle workers may take a share of
    fit_params = frozenset({"sample_weight"})  # any other one gets the plain fit

    def applies_to(self, candidate: Candidate) -> bool:
        return is_exactly(candidate, self.package, *self.classes)

    def skipping(self, candidate: Candidate, questions: Questions) -> Params:
        """Changes that turn off work which no answer to these questions needs."""
        return {}

    def canonical(self, candidate: Candidate) -> Candidate:
        """In one spelling, and without the changes that have no effect."""
        return candidate

    def check(self, candidate: Candidate) -> None:
        """Raise `Declined` if the parameters rule out the later stages."""

    def kin(self, candidate: Candidate) -> Hashable:
        """Equal for families that have more in common than others, and so should be neighbours."""
        return None

    def rank(self, candidate: Candidate) -> tuple[float, ...]:
        """Its place among its kin, for the same end."""
        return ()

    def bases(self, kin: list[Candidate]) -> list[Hashable]:
        """With `share_work="equivalent"`: what each is derived from, or None for an exact fit.

        Its fit must depend on that alone, and not on which others are in its task.
        """
        return []

    def is_threaded(self, candidate: Candidate) -> bool:
        """Whether `fit` can use several cores. Then it is given a lone candidate too."""
        return False

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> Any:
        return None

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: Any
    ) -> Iterator[SharedFit | Declined]:
        """Raise `Declined` for all that are left, or yield it for one and go on.

        The global generators are as a plain fit would find them, until the first yield.
        """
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


def generators_in(step: object) -> list[Any]:
    kinds = np.random.RandomState | np.random.Generator | random.Random
    found = (each for each in reachable([step]) if type(each) is not random.SystemRandom)
    return [e for e in found if isinstance(e, kinds) or type(e).__name__ == "Generator"]


def is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def is_amount(value: object) -> bool:
    """Whether it is a finite number that is not negative."""
    return isinstance(value, numbers.Real) and 0 <= float(value) < np.inf


def is_exactly(candidate: Candidate, package: str, *names: str) -> bool:
    """Whether the estimator is of one of these classes. Nothing is imported to find out."""
    kind = type(candidate.base)
    return kind.__name__ in names and f"{kind.__module__}.".startswith(f"{package}.")
