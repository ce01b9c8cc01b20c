"""The one loop: take waves from plans, run them on a backend, and hand the records back."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.checkpoint.store import Checkpoint
from foldpar.engine.job import Plan, Records, Wave
from foldpar.engine.progress import Progress
from foldpar.engine.scheduler import Dispatch, Scheduler
from foldpar.errors import CannotTravel
from foldpar.isolation.logs import Logged
from foldpar.isolation.output import Printed
from foldpar.isolation.turns import my_turn
from foldpar.records import Failure, FoldRecord, FoldWarning, RunSummary
from foldpar.tasks.ambient import Ambient, warn_again
from foldpar.tasks.assignment import Assignment, Sealed, Task
from foldpar.tasks.job import Job
from foldpar.transport.parcel import Cargo
from foldpar.user_code.packing import CodeCargo, UserCode

_log = logging.getLogger("foldpar")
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


class _Sent(NamedTuple):
    job: Job
    code_extent: int


@dataclass
class Engine:
    backend: Backend
    progress: Progress
    checkpoint: Checkpoint | None
    summary: RunSummary
    retries: int
    time_limit: float | None
    on_fold: Callable[[FoldRecord], Any] | None
    caller: Backend | None  # for what cannot travel; None if the data is not here
    may_move: bool  # whether folds may run there too, and not just a refit

    def run(self, plans: Sequence[Plan[Any]]) -> list[Any]:
        """Run the plans side by side in one pool, and return what each returns."""
        self._scheduler = Scheduler(self.retries)
        with my_turn():
            self._ambient = Ambient.here(for_cluster=self.backend.is_cluster)
        self._code = UserCode(for_cluster=self.backend.is_cluster)
        self._is_moving = self._has_company = False
        self._waiting: dict[Job, _Waiting] = {}
        self._events: deque[Event] = deque()
        self._batches: dict[int, _Sent] = {}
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
        if self._is_moving and self.caller and not self._batches:
            self.backend, self._is_moving = self.caller, False
        capacity = Capacity(0) if self._is_moving else self.backend.capacity()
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
            self._prepare(job)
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

    def _cargo_of(self, job: Job) -> list[Cargo]:
        return [*job.cargo, CodeCargo(self._code, job.cargo)]

    def _prepare(self, job: Job) -> None:
        try:
            if not self._is_moving:
                with my_turn():
                    self.backend.prepare(self._cargo_of(job))
        except CannotTravel as error:
            self._move_to_caller(job, error)

    def _move_to_caller(self, job: Job, error: CannotTravel) -> None:
        """For the rest of the call, once the batches that are out have ended."""
        if self.caller in (None, self.backend) or not (self.may_move or job.role == "refit"):
            raise error
        if not self._is_moving:
            what = "The refit runs" if job.role == "refit" else "The folds run one at a time"
            self.progress.say(f"{what} in the caller. {error}")
        self._is_moving = True

    def _make_way(self, sent: _Sent, error: CannotTravel) -> None:
        """A fit has met something that did not travel. It is left undone, and so comes again."""
        if error.needs and self._code.extent() == sent.code_extent:
            self._code.send_too(error.needs)
        if error.needs and self._code.extent() > sent.code_extent:
            _log.info("A fit starts again. %s", error)
            self._prepare(sent.job)
        else:
            self._move_to_caller(sent.job, error)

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
        job = dispatch.job
        self._batches[dispatch.id] = _Sent(job, self._code.extent())
        self._has_company = len(self._batches) > 1 or (self._has_company and job.role != "refit")
        tasks = [
            Task(candidates, [(index, job.splits[index]) for index in splits])
            for candidates, splits in dispatch.tasks
        ]
        # A refit has more rows than any fold, and stopping it would lose the search's result.
        limit = None if job.role == "refit" else self.time_limit
        call = Assignment(
            tasks,
            job.seed,
            job.chronology,
            self._ambient,
            timed=bool(limit),
            spans_folds=job.spans_folds and not limit,
            patience=capacity.patience,
            watches_inputs=bool(self.checkpoint and self.checkpoint.must_watch(job)),
            notes_draws=bool(self.checkpoint and self.checkpoint.draws.has_drawn_seed),
        )
        cargo, threads = self._cargo_of(job), dispatch.threads
        self.backend.submit(Batch(dispatch.id, call, cargo, threads, limit, dispatch.seconds_left))

    def _receive(self, message: Message) -> None:
        if isinstance(message.content, Printed):
            message.content.show(with_source=self._has_company)
        elif isinstance(message.content, Logged):
            message.content.handle()
        else:
            self._scheduler.hear(message.batch, time.monotonic())
            for record in message.content:
                record.worker = message.worker
                self._take(message.batch, record)

    def _take(self, batch: int, record: FoldRecord) -> None:
        _unseal(record, self._code.originals)
        if self.checkpoint:
            self.checkpoint.hear(record)
        failure, sent = record.failure, self._batches[batch]
        if failure and failure.stage == "setup" and isinstance(failure.exception, CannotTravel):
            self._make_way(sent, _exception_of(failure))  # type: ignore[arg-type]
        elif self._scheduler.finish(batch, record.candidate, record.index, record.elapsed):
            self._deliver(sent.job, record)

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


def _unseal(record: FoldRecord, originals: dict[int, Any]) -> None:
    if isinstance(record.extras, Sealed):
        try:
            record.extras = record.extras.open(originals)
        except Exception as error:
            unreadable = CannotTravel(f"A result cannot be unpickled in the caller: {error!r}.")
            record.failure = Failure.of(unreadable, record.index, "setup")
    if record.failure and isinstance(record.failure.exception, Sealed):
        try:
            record.failure.exception = record.failure.exception.open(originals)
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
