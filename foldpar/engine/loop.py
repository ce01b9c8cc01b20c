"""The one loop: run what a plan asks for on a backend, and hand the records back."""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.checkpoint.store import Checkpoint
from foldpar.engine.driver import Driver
from foldpar.engine.outcomes import exception_of, record_of, unpickled
from foldpar.engine.plans import Plan, Result
from foldpar.engine.progress import Progress
from foldpar.engine.running import RunningFits
from foldpar.engine.scheduler import ScheduledBatch, Scheduler
from foldpar.errors import CannotTravel
from foldpar.isolation.logs import Logged
from foldpar.isolation.output import Printed
from foldpar.isolation.turns import my_turn
from foldpar.records import Failure, FoldRecord, FoldWarning, Key, RunSummary
from foldpar.tasks.caller_config import CallerConfig, warn_again
from foldpar.tasks.data import Room
from foldpar.tasks.job import Job
from foldpar.tasks.line import Report, Told
from foldpar.tasks.recipe import Chunks, Outcome
from foldpar.tasks.runner import BatchRunner, Step, Task
from foldpar.transport.payload import Payload
from foldpar.user_code.packing import CodePayload, UserCode

_log = logging.getLogger("foldpar")
_POLL_SECONDS = 0.05
_SPANNING_SECONDS = 1e-5


class _Sent(NamedTuple):
    job: Job
    code_extent: int


@dataclass
class Engine:
    """Runs one plan."""

    backend: Backend
    progress: Progress
    checkpoint: Checkpoint | None
    summary: RunSummary
    retries: int
    time_limit: float | None
    caller: Backend | None  # for what cannot travel; None if the data is not here
    may_move: bool  # whether folds may run there too, and not just a refit

    def run(self, plan: Plan[Result]) -> Result:
        self._scheduler, self._driver = Scheduler(self.retries), Driver(plan, self)
        with my_turn():
            self._config = CallerConfig.here(for_cluster=self.backend.is_cluster)
        self._running = RunningFits(self.checkpoint, self.progress)
        self._code = UserCode(for_cluster=self.backend.is_cluster)
        self._is_moving = self._has_company = self._is_broken_off = False
        self._events: deque[Event] = deque()
        self._batches: dict[int, _Sent] = {}
        self._n_asked: dict[Job, int] = {}
        self._warned: set[FoldWarning] = set()
        n_reused = self.summary.n_reused
        try:
            self._driver.advance()
            if n_reused := self.summary.n_reused - n_reused:
                self.progress.say(f"Reused {n_reused:,} results from the checkpoint.")
            while not self._scheduler.is_idle:
                self._turn()
        except BaseException:
            if self.checkpoint:
                self._store_what_is_finished()
            self._driver.close()
            raise
        finally:
            self._running.close()
        assert self._driver.root.is_done, "the plans wait for each other"
        result: Result = self._driver.root.result
        return result

    def request(
        self, job: Job, candidates: Sequence[int], splits: Sequence[int], known: set[Key]
    ) -> None:
        if job not in self._n_asked:
            self._prepare(job)
            if job.spans_folds and not self.time_limit:  # so that its splits go out together
                self._scheduler.costs.learn(job.cost_key, None, _SPANNING_SECONDS)
        n_later = max(job.splits) - max(splits)  # a race will come back for them
        self._expect(job, len(candidates) * len(splits) - len(known), len(candidates) * n_later)
        found = self.checkpoint.load(job, candidates, splits) if self.checkpoint else []
        stored = {(e.candidate, e.index): e for e in found if (e.candidate, e.index) not in known}
        if self.checkpoint and job.recipe.talks:
            taken = known | stored.keys()
            self._running.adopt(job, self.checkpoint.resume(job, candidates, splits, taken))
        self._queue(job, set(candidates), splits, known | stored.keys())
        for record in stored.values():
            self._deliver(job, record)

    def withdraw(self, job: Job, keys: set[Key]) -> None:
        self._expect(job, -len(keys), 0)
        self._running.abandon(job, keys)
        for batch in self._scheduler.withdraw(job, keys):
            self.backend.cancel(batch)

    def prune(self, job: Job, keys: set[Key]) -> None:
        self.withdraw(job, keys)
        self._expect(job, len(keys), 0)
        for key in sorted(keys):
            self._conclude(job, Outcome(*key, pruned=True), Step(), 0, "")

    def _expect(self, job: Job, n_more: int, n_later: int) -> None:
        self._n_asked[job] = self._n_asked.get(job, 0) + n_more
        if job.role != "refit":
            self.progress.expect(job, self._n_asked[job] + n_later)

    def _queue(self, job: Job, wanted: set[int], splits: Sequence[int], done: set[Key]) -> None:
        for bundle in job.bundles:
            missing: dict[Chunks, list[int]] = {}
            for some in ([split] for split in splits) if done else [splits]:
                chunks = (
                    tuple(c for c in e if c in wanted and (c, some[0]) not in done) for e in bundle
                )
                missing.setdefault(tuple(filter(None, chunks)), []).extend(some)
            for kept, its_splits in missing.items():
                if kept:
                    work = job, job.cost_key, kept, its_splits, job.most_threads(kept)
                    self._scheduler.add(*work, in_split_order=job.prunes)

    def _store_what_is_finished(self) -> None:
        self._is_broken_off = True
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
        for batch in self._scheduler.dispatch(capacity, time.monotonic()):
            self._submit(batch, capacity)
        self._events.extend(self.backend.poll(_POLL_SECONDS))
        while self._events:
            if isinstance(event := self._events[0], Message):
                self._receive(event)
            else:
                self._end(event)
            self._events.popleft()
        self._driver.advance()

    def _payloads_of(self, job: Job) -> list[Payload]:
        return [*job.payloads, CodePayload(self._code, job.payloads)]

    def _prepare(self, job: Job) -> None:
        try:
            if not self._is_moving:
                with my_turn():
                    self.backend.prepare(self._payloads_of(job))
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

    def _submit(self, batch: ScheduledBatch, capacity: Capacity) -> None:
        job: Job = batch.job
        self._batches[batch.id] = _Sent(job, self._code.extent())
        self._has_company = len(self._batches) > 1 or (self._has_company and job.role != "refit")
        # A refit has more rows than any fold, and stopping it would lose the search's result.
        limit = None if job.role == "refit" else self.time_limit
        runner = BatchRunner(
            [Task(chosen, [(i, job.splits[i]) for i in splits]) for chosen, splits in batch.tasks],
            job.seed,
            job.chronology,
            self._config,
            Room(batch.n_on_its_node, batch.may_hand_back, batch.threads),
            timed=bool(limit),
            spans_folds=job.spans_folds and not limit,
            patience=capacity.patience,
            watches_inputs=bool(self.checkpoint and self.checkpoint.must_watch(job)),
            notes_draws=bool(self.checkpoint and self.checkpoint.draws.has_drawn_seed),
            resumptions=self._running.resumptions(job, batch.pending) if job.recipe.talks else {},
        )
        payloads, hear = self._payloads_of(job), functools.partial(self._hear_at_once, batch.id)
        self.backend.submit(
            Batch(batch.id, runner, payloads, batch.threads, limit, batch.seconds_left, hear)
        )

    def _receive(self, message: Message) -> None:
        if isinstance(message.content, Printed):
            message.content.show(with_source=self._has_company)
        elif isinstance(message.content, Logged):
            message.content.handle()
        elif isinstance(message.content, Told):
            answer = self._hear(message.batch, message.content, message.worker)
            if message.content.is_question:
                self.backend.answer(message.batch, answer)
        else:
            self._scheduler.hear(message.batch, time.monotonic())
            self._take(message.batch, message.content, message.worker)

    def _hear(self, batch: int, told: Told, worker: str) -> Any:
        """What a withdrawn fit tells is ignored, and its questions get None."""
        job, key = self._batches[batch].job, told.items[0].fit
        if key not in self._scheduler.pending(batch):
            return None
        answer = self._running.hear(job, told.items, worker)
        if any(isinstance(each, Report) for each in told.items):
            self._driver.tell(job, self._running.news(job, key))
        return answer

    def _hear_at_once(self, batch: int, told: Told) -> Any:
        answer = self._hear(batch, told, "caller")
        self._driver.advance()
        return answer

    def _take(self, batch: int, step: Step, worker: str) -> None:
        sent = self._batches[batch]
        if self.checkpoint:
            self.checkpoint.hear(step.accesses, was_random=step.was_random)
            is_start = sent.job.recipe.talks and not step.outcomes
            if is_start and (key := self._scheduler.current(batch)):
                self._running.begin(sent.job, key, worker)
        for candidates, reason, is_handed_back in step.declines:
            note_unshared(self.summary, [reason])
            self._scheduler.separate(batch, candidates, step.split if is_handed_back else None)
        for position, received in enumerate(step.outcomes):
            outcome = unpickled(sent.job, received, self._code.originals)
            failure, seconds = outcome.failure, step.seconds / len(step.outcomes)
            alone = outcome.fit_time + outcome.score_time
            if failure and failure.stage == "setup" and isinstance(failure.exception, CannotTravel):
                self._make_way(sent, exception_of(failure))  # type: ignore[arg-type]
            elif self._scheduler.finish(batch, outcome.candidate, outcome.split, seconds, alone):
                self._conclude(sent.job, outcome, step, position, worker)

    def _end(self, event: Ended) -> None:
        job, key = self._batches.pop(event.batch).job, self._scheduler.current(event.batch)
        if event.how != "done":
            _log.info("A batch broke off: %s.", event.detail)
            if key and job.recipe.talks and self._running.interrupt(job, key):
                self._scheduler.forgive_losses(job, *key)
        for job, candidate, split, kind, detail in self._scheduler.end(event):
            outcome = Outcome(candidate, split, failure=Failure(split, kind, detail))
            self._conclude(job, outcome, Step(), 0, "")

    def _conclude(self, job: Job, outcome: Outcome, step: Step, position: int, worker: str) -> None:
        record, failure = record_of(job, outcome, step, position, worker), outcome.failure
        ends_the_call = failure and (failure.stage == "setup" or (job.raises and record.failure))
        if job.recipe.talks and not (failure and failure.stage == "setup"):
            self._running.complete(job, record)
        elif self.checkpoint and not ends_the_call:
            self.checkpoint.store(job, record)
        if failure and (ends_the_call or (outcome.pruned and not job.is_search)):
            self._warn(record)
            raise exception_of(failure)
        if not self._is_broken_off:
            self._deliver(job, record)

    def _deliver(self, job: Job, record: FoldRecord) -> None:
        self._warn(record)
        self.summary.fold_seconds += 0 if record.reused else record.elapsed
        if record.pruned:
            self._expect(job, -1, 0)
        elif job.role != "refit":
            self.summary.n_fits += 1
            self.summary.n_reused += record.reused
            self.summary.n_saved += record.fits_saved
            self.progress.count(record, (job.cost_key, job.notes.get("trial", record.candidate)))
        if job.on_record and not record.pruned:
            job.on_record(record)
        self._driver.deliver(job, record)

    def _warn(self, record: FoldRecord) -> None:
        for warning in record.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                warn_again(warning)


def note_unshared(summary: RunSummary, reasons: Iterable[str]) -> None:
    for reason in reasons:
        if reason not in summary.not_shared:
            _log.debug("Not shared: %s.", reason)
            summary.not_shared += (reason,)
