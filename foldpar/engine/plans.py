"""How work is asked of the engine.

A plan is a coroutine that yields requests, and is sent the answer to each. What it asks for next
may depend on the records so far: refits, racing and nested searches are all that.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from foldpar.records import FoldRecord, History, Key
from foldpar.tasks.job import Job

Records = dict[Key, FoldRecord]
Result = TypeVar("Result")


@dataclass(eq=False)
class Future:
    """Of submitted fits, whose `result` is their records so far; or of a plan that was started."""

    result: Any = None
    is_done: bool = False
    is_cancelled: bool = False


class Submit(NamedTuple):
    """Run these fits of a job; None stands for all. The answer is a future, at once."""

    job: Job
    candidates: Sequence[int] | None = None
    splits: Sequence[int] | None = None


class Start(NamedTuple):
    """Run another plan beside this one. The answer is a future, at once."""

    plan: Plan[Any]


class FirstDone(NamedTuple):
    """The answer is the first of these futures to be done, once there is one."""

    futures: Collection[Future]


class Cancel(NamedTuple):
    """Give up a future; or only some candidates' fits. Fits that another future wants go on."""

    future: Future
    candidates: Collection[int] | None = None


class Prune(NamedTuple):
    """End all unfinished fits of a candidate, for every plan. Their records say so."""

    job: Job
    candidate: int


class Listen(NamedTuple):
    """The answer is a future of what this job's fits report or end with next: `News`, by key."""

    job: Job


class News(NamedTuple):
    fit: Key
    history: History  # the same list for as long as an attempt lasts
    n_steps: int | None
    record: FoldRecord | None


Request = Submit | Start | FirstDone | Cancel | Prune | Listen
Submitter = Callable[[Sequence[int], Sequence[int]], Submit | Start]  # of candidates and splits
Plan = Generator[Request, Any, Result]


def results_of(*requests: Submit | Start) -> Plan[list[Any]]:
    """Ask for all, then wait for all."""
    futures = []
    for request in requests:
        futures.append((yield request))
    for future in futures:
        yield FirstDone([future])
    return [future.result for future in futures]


def in_order(records: Records) -> list[FoldRecord]:
    return [records[key] for key in sorted(records)]
