"""The callable that a backend runs: some tasks of one job, one after another."""

from __future__ import annotations

import contextlib
import contextvars
import pickle
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NamedTuple

from foldpar.generators import fold_seed, seed_generators, seeding_late_imports
from foldpar.records import FIT_ERRORS, Failure, FoldRecord
from foldpar.splits import Split
from foldpar.tasks.ambient import Ambient, describe_warnings, recording_warnings
from foldpar.tasks.data import FoldData, running_fold
from foldpar.tasks.recipe import Params, Recipe
from foldpar.transport.parcel import Parcel, Unpacked
from foldpar.transport.pickling import dump_result, unpicklable_error
from foldpar.transport.scope import Scope

Parcels = Sequence[Parcel | Unpacked]  # the recipe, the candidates, X, the labels
Steps = Iterator[list[FoldRecord]]


class Task(NamedTuple):
    """Candidates that share work, and the splits to run them on."""

    candidates: tuple[int, ...]
    splits: list[tuple[int, Split]]


@dataclass
class Sealed:
    """A pickle, opened by the engine: one that fails to load must not break a connection."""

    data: bytes
    traceback: TracebackType | None = None  # kept in the caller, for a debugger

    def open(self) -> Any:
        content = pickle.loads(self.data)
        return content.with_traceback(self.traceback) if self.traceback else content

    def __reduce__(self) -> tuple[Any, ...]:
        return Sealed, (self.data,)


@dataclass
class Assignment:
    """Yields lists of records as they are finished. An empty list means that a fit begins."""

    tasks: list[Task]
    run_seed: int
    time_ordered: bool
    ambient: Ambient
    timed: bool
    spans_folds: bool
    patience: float  # after this long, folds not yet begun are left to the scheduler

    def __call__(self, parcels: Parcels) -> Steps:
        self.ambient.choose_keras_backend()
        begun = None
        for task in self.tasks:
            splits = task.splits
            if self.spans_folds and len(splits) > 1 and not _are_fresh(parcels):
                splits = yield from self._run_across(parcels, task)
            for index, split in splits:
                if begun is not None and time.perf_counter() - begun > self.patience:
                    return
                steps = self._fold_steps(parcels, task.candidates, index, split)
                for records in self._run(parcels, steps):
                    if records or self.timed or begun is None:
                        begun = begun or time.perf_counter()
                        yield records

    def _run_across(
        self, parcels: Parcels, task: Task
    ) -> Generator[list[FoldRecord], None, list[tuple[int, Split]]]:
        """Yield what can be had for many folds at once, and return the splits that are left."""
        done: set[int] = set()
        for records in self._run(parcels, self._across_steps(parcels, task)):
            done.update(record.index for record in records)
            if records:  # no fit has begun, however long this takes
                yield records
        return [pair for pair in task.splits if pair[0] not in done]

    def _across_steps(self, parcels: Parcels, task: Task) -> Steps:
        recipe, folds, candidates = self._open(parcels, task)
        yield []
        with contextlib.suppress(*FIT_ERRORS):  # plain fits will name the cause
            yield recipe.run_across(folds, candidates)

    def _fold_steps(
        self, parcels: Parcels, chosen: tuple[int, ...], index: int, split: Split
    ) -> Steps:
        try:
            if _are_fresh(parcels):
                seed_generators(fold_seed(self.run_seed, index))  # loading may build a model
            recipe, (fold,), candidates = self._open(parcels, Task(chosen, [(index, split)]))
            running_fold.set(fold)
            yield []
            for record in recipe.run(fold, candidates):
                yield [record]
        except FIT_ERRORS as error:
            yield [FoldRecord(chosen[0], index, failure=Failure.of(error, index, "setup"))]

    def _open(
        self, parcels: Parcels, task: Task
    ) -> tuple[Recipe, list[FoldData], dict[int, Params]]:
        recipe, candidates, X, labels = (parcel.open() for parcel in parcels)
        folds = [
            FoldData(X, labels, split, index, self.run_seed, self.time_ordered)
            for index, split in task.splits
        ]
        return recipe, folds, {each: candidates[each] for each in task.candidates}

    def _run(self, parcels: Parcels, steps: Steps) -> Steps:
        """Take each step in the fold's own surroundings, and leave them before yielding."""
        is_fresh = _are_fresh(parcels)
        sources = {name: text for each in parcels for name, text in each.label.sources.items()}
        scope = Scope(sources) if is_fresh else None
        must_seal = is_fresh or isinstance(parcels[0], Parcel)
        filters: list[Any] | None = None

        def step() -> list[FoldRecord] | None:
            nonlocal filters
            with scope or contextlib.nullcontext(), seeding_late_imports():
                if filters is None:
                    records: list[FoldRecord] | None = next(steps)
                    # Only now are the libraries loaded that define the settings and the classes.
                    self.ambient.configure_sklearn()
                    filters = self.ambient.resolve_filters()
                else:
                    started, clock = time.time(), time.perf_counter()
                    with recording_warnings(filters) as caught:
                        records = next(steps, None)
                    if records:
                        _stamp(records, started, time.perf_counter() - clock, caught)
                for record in records if records and must_seal else ():
                    _seal(record)
            return records

        context = contextvars.copy_context()
        try:
            while (records := context.run(step)) is not None:
                yield records
        finally:
            if scope:
                scope.close()


def _are_fresh(parcels: Parcels) -> bool:
    return any(parcel.label.fresh for parcel in parcels)


def _stamp(records: list[FoldRecord], started: float, seconds: float, caught: Any) -> None:
    share = seconds / len(records)
    for position, record in enumerate(records):
        record.started, record.elapsed = started + position * share, share
    if caught:
        records[0].warnings = describe_warnings(caught)


def _seal(record: FoldRecord) -> None:
    if record.extras is not None:
        try:
            record.extras = Sealed(dump_result(record.extras))
        except Exception as error:
            named = unpicklable_error(record.extras, "result", error)
            record.extras, record.failure = None, Failure.of(named, record.index, "setup")
    if record.failure is not None:
        raised = record.failure.exception
        try:
            record.failure.exception = Sealed(dump_result(raised), raised.__traceback__)
        except Exception:
            record.failure.exception = None
