"""The callable that a backend runs: some tasks of one job, one after another."""

from __future__ import annotations

import contextlib
import contextvars
import os
import pickle
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldpar.errors import CannotTravel
from foldpar.generators import fold_seed, noting_draws, seed_generators, seeded_on_import
from foldpar.inputs.watching import Watcher
from foldpar.late_imports import around_imports
from foldpar.project.importer import importer
from foldpar.records import FIT_ERRORS, Failure, FoldRecord
from foldpar.splits import Chronology, Split
from foldpar.tasks.ambient import Ambient, describe_warnings, recording_warnings
from foldpar.tasks.data import FoldData, running_fold
from foldpar.tasks.workplace import Workplace, workplace_of
from foldpar.transport.pickling import counterparts, dump_result
from foldpar.transport.unpicklable import unpicklable_error

Steps = Iterator[list[FoldRecord]]
_NOTHING = contextlib.nullcontext()


class Task(NamedTuple):
    """Candidates that share work, and the splits to run them on."""

    candidates: tuple[int, ...]
    splits: list[tuple[int, Split]]


class Sealed(NamedTuple):
    """A pickle, opened by the engine: one that fails to load must not break a connection."""

    data: bytes

    def open(self, originals: dict[int, Any]) -> Any:
        with counterparts(originals):
            return pickle.loads(self.data)


@dataclass
class Assignment:
    """Yields lists of records as they are finished. An empty list means that a fit begins."""

    tasks: list[Task]
    run_seed: int
    chronology: Chronology | None
    ambient: Ambient
    timed: bool
    spans_folds: bool
    patience: float  # after this long, folds not yet begun are left to the scheduler
    watches_inputs: bool
    notes_draws: bool

    def __call__(self, parcels: Sequence[Any]) -> Steps:
        try:
            self._place = workplace_of(parcels, self.ambient, reloads=self.watches_inputs)
        except CannotTravel as error:
            (candidate, *_), ((index, _), *_) = self.tasks[0]
            record = FoldRecord(candidate, index, failure=Failure.of(error, index, "setup"))
            _seal(record, {})
            yield [record]
            return
        # Only now are the libraries loaded that define the classes.
        self._filters = self.ambient.resolve_filters()
        self._watcher = Watcher(self.ambient.variables) if self.watches_inputs else None
        with self._place.around_batch():
            for records in self._run_tasks():
                yield records
                if records and records[0].failure and records[0].failure.stage == "setup":
                    return

    def _run_tasks(self) -> Steps:
        begun = None
        for task in self.tasks:
            splits = task.splits
            if self.spans_folds and len(splits) > 1 and not self._place.state:
                splits = yield from self._run_across(task)
            for index, split in splits:
                if begun is not None and time.perf_counter() - begun > self.patience:
                    return
                if self.timed or begun is None:
                    begun = begun or time.perf_counter()
                    yield []
                yield from self._run_fold(task.candidates, index, split)

    def _run_across(self, task: Task) -> Generator[list[FoldRecord], None, list[tuple[int, Split]]]:
        """Yield what can be had for many folds at once, and return the splits that are left."""

        def steps() -> Steps:
            folds = [self._fold(*pair) for pair in task.splits]
            with contextlib.suppress(*FIT_ERRORS):  # plain fits will name the cause
                yield self._place.recipe.run_across(folds, self._candidates(task.candidates))

        records = self._step(steps(), "", 0)[0]
        if records:  # no fit has begun, however long this takes
            yield records
        done = {record.index for record in records}
        return [pair for pair in task.splits if pair[0] not in done]

    def _run_fold(self, chosen: tuple[int, ...], index: int, split: Split) -> Steps:
        def steps(chosen: tuple[int, ...]) -> Steps:
            try:
                running_fold.set(fold := self._fold(index, split))
                for record in self._place.recipe.run(fold, self._candidates(chosen)):
                    yield [record]
            except FIT_ERRORS as error:
                failure = Failure.of(error, index, "setup")
                yield [FoldRecord(next(iter(left)), index, failure=failure)]

        left, together = dict.fromkeys(chosen), steps(chosen)
        context, source = contextvars.copy_context(), self._source(chosen, index)
        while left:
            records, trained = context.run(self._step, together, source, index, len(left) > 1)
            del left[records[0].candidate]
            yield records
            if trained:  # a global model: the steps that were shared have no such model any more
                for candidate in left:
                    yield from self._run_fold((candidate,), index, split)
                return

    def _fold(self, index: int, split: Split) -> FoldData:
        X, labels = self._place.X, self._place.labels
        return FoldData(X, labels, split, index, self.run_seed, self.chronology)

    def _candidates(self, chosen: tuple[int, ...]) -> dict[int, Any]:
        return {each: self._place.candidates[each] for each in chosen}

    def _source(self, chosen: tuple[int, ...], index: int) -> str:
        is_one_of_many = len(chosen) == 1 and len(self._place.candidates) > 1
        return f"candidate {chosen[0]}, " * is_one_of_many + f"fold {index}"

    def _step(
        self, steps: Steps, source: str, index: int, watch_models: bool = False
    ) -> tuple[list[FoldRecord], bool]:
        """The next records, made in the fold's own surroundings; and whether a model changed."""
        place, state, process = self._place, self._place.state, os.getpid()
        CannotTravel.latest = None
        with place.around_fit(source), around_imports(seeded_on_import):
            if state:
                seed_generators(fold_seed(self.run_seed, index))  # a copy may build a model
            with state.fresh() if state else contextlib.nullcontext():
                models = state.models_digest() if state and watch_models else None
                started, clock = time.time(), time.perf_counter()
                with (
                    recording_warnings(self._filters) as caught,
                    self._watcher.watching() if self._watcher else _NOTHING as accesses,
                    noting_draws() if self.notes_draws else _NOTHING as draws,
                ):
                    records = next(steps, [])
                if os.getpid() != process:
                    _end_forked_child(records)
                if records:
                    _stamp(records, started, time.perf_counter() - clock, caught)
                    records[0].accesses = accesses
                    records[0].was_random = bool(draws and draws.has_drawn)
                    _finish(records, place)
                return records, bool(state and watch_models and models != state.models_digest())


def _stamp(records: list[FoldRecord], started: float, seconds: float, caught: Any) -> None:
    share = seconds / len(records)
    for position, record in enumerate(records):
        record.started, record.elapsed = started + position * share, share
    if caught:
        records[0].warnings = describe_warnings(caught)


def _end_forked_child(records: list[FoldRecord]) -> None:
    """A fit forked, and its child has left the fit: it must not answer in its parent's place."""
    failure = records[0].failure if records else None
    code = getattr(failure.exception, "code", 1) if failure else 0
    if failure and not isinstance(failure.exception, SystemExit):
        print(failure.traceback, file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))


def _finish(records: list[FoldRecord], place: Workplace) -> None:
    if CannotTravel.latest is not None:
        records[0].failure = Failure.of(CannotTravel.latest, records[0].index, "setup")
    for record in records if place.seals_results else ():
        _seal(record, place.originals, is_optional=type(place) is Workplace)


def _seal(record: FoldRecord, originals: dict[int, Any], *, is_optional: bool = False) -> None:
    if record.extras is not None:
        try:
            record.extras = Sealed(dump_result(record.extras, originals))
        except Exception as error:
            if not is_optional:
                named = unpicklable_error({"result": record.extras}, error)
                record.extras, record.failure = None, Failure.of(named, record.index, "setup")
    if record.failure is not None and not is_optional:
        raised = record.failure.exception
        record.failure.traceback = importer.with_the_callers_paths(record.failure.traceback)
        try:
            record.failure.exception = Sealed(dump_result(raised, originals))
        except Exception:
            record.failure.exception = None
