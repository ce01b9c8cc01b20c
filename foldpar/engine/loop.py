"""The one loop: take waves from plans, run them on a backend, and hand the records back."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.engine.checkpoint import Checkpoint
from foldpar.engine.job import Job, Plan, Records, Wave
from foldpar.engine.progress import Progress
from foldpar.engine.scheduler import Dispatch, Scheduler
from foldpar.records import Failure, FoldRecord, FoldWarning, RunSummary
from foldpar.tasks.ambient import Ambient, warn_again
from foldpar.tasks.assignment import Assignment, Sealed, Task

_POLL_SECONDS = 0.05
_SPANNING_SECONDS = 1e-5


class RemoteTraceback(Exception):
    """Shows where an exception was raised in a worker."""


@dataclass
class _Waiting:
    """A plan whose wave is under way."""

    position: int
    plan: Plan[Any]
    n_missing: int
    records: Records = field(default_factory=dict)


@dataclass
class Engine:
    backend: Backend
    progress: Progress
    checkpoint: Checkpoint | None
    summary: RunSummary
    retries: int
    time_limit: float | None
    on_fold: Callable[[FoldRecord], Any] | None

    def run(self, plans: Sequence[Plan[Any]]) -> list[Any]:
        """Run the plans side by side in one pool, and return what each returns."""
        self._scheduler = Scheduler(self.retries)
        self._ambient = Ambient.here()
        self._waiting: dict[Job, _Waiting] = {}
        self._events: deque[Event] = deque()
        self._batches: dict[int, Job] = {}
        self._issued: dict[Job, int] = {}
        self._warned: set[FoldWarning] = set()
        self._results: list[Any] = [None] * len(plans)
        self._ready: deque[tuple[_Waiting, Any]] = deque(
            (_Waiting(position, plan, 0), None) for position, plan in enumerate(plans)
        )
        self._advance_plans()
        if self.summary.n_reused:
            self.progress.say(f"Reused {self.summary.n_reused:,} results from the checkpoint.")
        try:
            while not self._scheduler.is_idle:
                self._turn()
        except BaseException:
            if self.checkpoint:
                self._store_what_is_finished()
            raise
        return self._results

    def _store_what_is_finished(self) -> None:
        self.on_fold = None
        for event in [*self._events, *self.backend.salvage()]:
            if isinstance(event, Message):
                with contextlib.suppress(Exception):  # the first error is the one to raise
                    self._receive(event)

    def _turn(self) -> None:
        capacity = self.backend.capacity()
        if self.time_limit:  # sharing a core would eat into the limit
            capacity = capacity._replace(overflow=0)
        for dispatch in self._scheduler.dispatch(capacity, time.monotonic()):
            self._submit(dispatch, capacity)
        self._events.extend(self.backend.poll(_POLL_SECONDS))
        while self._events:
            if isinstance(event := self._events[0], Message):
                self._receive(event)
            else:
                self._end(event)
            self._events.popleft()
        self._advance_plans()

    def _advance_plans(self) -> None:
        while self._ready:
            waiting, records = self._ready.popleft()
            try:
                wave = waiting.plan.send(records)
            except StopIteration as stop:
                self._results[waiting.position] = stop.value
            else:
                self._open(wave, waiting)

    def _open(self, wave: Wave, waiting: _Waiting) -> None:
        job = wave.job
        candidates = range(len(job.candidates)) if wave.candidates is None else wave.candidates
        splits = list(job.splits) if wave.splits is None else wave.splits
        if job not in self._issued:
            self.backend.prepare(job.cargo)
            if job.spans_folds and not self.time_limit:  # so that its splits go out together
                self._scheduler.costs.learn(job.family or job, None, _SPANNING_SECONDS)
        self._issued[job] = self._issued.get(job, 0) + len(candidates) * len(splits)
        if job.role != "refit":
            later = 0 if wave.splits is None else len(job.splits) - 1 - splits[-1]
            self.progress.expect(job, self._issued[job] + len(candidates) * later)
        self._waiting[job] = _Waiting(waiting.position, waiting.plan, len(candidates) * len(splits))
        stored = self.checkpoint.load(job, candidates, splits) if self.checkpoint else []
        self._queue(job, set(candidates), splits, {(each.candidate, each.index) for each in stored})
        for record in stored:
            self._deliver(job, record)

    def _queue(
        self, job: Job, wanted: set[int], splits: Sequence[int], stored: set[tuple[int, int]]
    ) -> None:
        for group in job.groups:
            missing: dict[Any, list[int]] = {}
            for some in ([split] for split in splits) if stored else [splits]:
                parts = (
                    tuple(each for each in part if each in wanted and (each, some[0]) not in stored)
                    for part in group
                )
                missing.setdefault(tuple(filter(None, parts)), []).extend(some)
            for kept, its_splits in missing.items():
                if kept:
                    self._scheduler.add(job, job.family or job, kept, its_splits)

    def _submit(self, dispatch: Dispatch, capacity: Capacity) -> None:
        job = self._batches[dispatch.id] = dispatch.job
        tasks = [
            Task(candidates, [(index, job.splits[index]) for index in splits])
            for candidates, splits in dispatch.tasks
        ]
        # A refit has more rows than any fold, and stopping it would lose the search's result.
        limit = None if job.role == "refit" else self.time_limit
        call = Assignment(
            tasks,
            job.seed,
            job.time_ordered,
            self._ambient,
            timed=bool(limit),
            spans_folds=job.spans_folds and not limit,
            patience=capacity.patience,
        )
        self.backend.submit(
            Batch(dispatch.id, call, job.cargo, dispatch.threads, limit, dispatch.seconds_left)
        )

    def _receive(self, message: Message) -> None:
        self._scheduler.hear(message.batch, time.monotonic())
        for record in message.content:
            if self._scheduler.finish(
                message.batch, record.candidate, record.index, record.elapsed
            ):
                record.worker = message.worker
                _unseal(record)
                self._deliver(self._batches[message.batch], record)

    def _end(self, event: Ended) -> None:
        del self._batches[event.batch]
        for job, candidate, split, kind, detail in self._scheduler.end(event):
            self._deliver(job, FoldRecord(candidate, split, failure=Failure(split, kind, detail)))

    def _deliver(self, job: Job, record: FoldRecord) -> None:
        failure = record.failure
        if failure and (job.raises or failure.stage == "setup"):
            self._warn(record)
            raise _exception_of(failure)
        if self.checkpoint and not record.reused:
            self.checkpoint.store(job, record)
        self._warn(record)
        if failure:
            failure.exception = None  # its traceback would keep the fold's data alive
            if failure.stage == "fit":
                record.test = record.train = job.failed_score
        record.params = job.candidates[record.candidate]
        if job.finish:
            job.finish(record)
        self._tally(job, record)
        if self.on_fold and job.role == "fold":
            self.on_fold(record)
        waiting = self._waiting[job]
        waiting.records[record.candidate, record.index] = record
        waiting.n_missing -= 1
        if waiting.n_missing == 0:
            self._ready.append((waiting, self._waiting.pop(job).records))

    def _tally(self, job: Job, record: FoldRecord) -> None:
        self.summary.fold_seconds += 0 if record.reused else record.elapsed
        if job.role != "refit":
            self.summary.n_fits += 1
            self.summary.n_reused += record.reused
            self.summary.n_saved += record.fits_saved
            self.progress.count(record, (job.family or job, record.candidate))

    def _warn(self, record: FoldRecord) -> None:
        for warning in record.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                warn_again(warning)


def _unseal(record: FoldRecord) -> None:
    if isinstance(record.extras, Sealed):
        record.extras = record.extras.open()
    if record.failure and isinstance(record.failure.exception, Sealed):
        try:
            record.failure.exception = record.failure.exception.open()
        except Exception:
            record.failure.exception = None  # its text and traceback came separately


def _exception_of(failure: Failure) -> BaseException:
    if failure.kind != "error":
        kind = TimeoutError if failure.kind == "timeout" else RuntimeError
        return kind(f"Fold {failure.fold}: {failure.message}.")
    error: BaseException = failure.exception or RuntimeError(failure.message)
    if error.__traceback__ is None:
        error.__cause__ = RemoteTraceback(f"\n{failure.traceback}")
    return error
