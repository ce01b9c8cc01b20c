"""How work is handed to the engine."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

from foldpar.records import FoldRecord
from foldpar.tasks.job import Job


class Wave(NamedTuple):
    """A part of a job that can run now. None stands for all."""

    job: Job
    candidates: Sequence[int] | None = None
    splits: Sequence[int] | None = None


Records = dict[tuple[int, int], FoldRecord]  # by candidate and split
Result = TypeVar("Result")

# A plan yields a wave and is sent its records. What it yields next may depend on them: refits,
# racing and nested searches are all that.
Plan = Generator[Wave, Records, Result]
