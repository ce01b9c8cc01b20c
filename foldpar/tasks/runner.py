"""What a backend runs as one batch: some tasks of one job, one after another."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foldpar.errors import CannotTravel
from foldpar.inputs.watching import Accesses, Watcher
from foldpar.internals.catboost import adapt_catboost
from foldpar.late_imports import around_imports
from foldpar.randomness import fold_seed, noting_draws, seed_generators, seeded_on_import
from foldpar.records import FIT_ERRORS, Failure, FoldWarning, Key
from foldpar.splits import Chronology, Split
from foldpar.tasks.caller_config import CallerConfig, describe_warnings, recording_warnings
from foldpar.tasks.data import FoldData, Room, running_fold
from foldpar.tasks.environment import environment_of
from foldpar.tasks.leaving import pickled, ready_to_leave
from foldpar.tasks.line import Resumption
from foldpar.tasks.recipe import Decline, Outcome
from foldpar.transport.payload import Payload
from foldpar.types import Params

_NOTHING = contextlib.nullcontext()
_GATHERING_SECONDS = 0.02  # outcomes that come quicker than this share a message,
_TRIFLING_SECONDS = 0.3  # unless they come of longer work than this, which a crash must not lose


class Task(NamedTuple):
    """Candidates that share work, and the splits to run them on."""

    candidates: tuple[int, ...]
    splits: list[tuple[int, Split]]


class Step(NamedTuple):
    """What a batch has just done. An empty one means that a fit begins."""

    outcomes: Sequence[Outcome] = ()
    declines: Sequence[Decline] = ()
    split: int = 0  # of the declines
    started: float = 0.0
    seconds: float = 0.0
    warnings: tuple[FoldWarning, ...] = ()
    accesses: Accesses | None = None
    was_random: bool = False

    @property
    def ends_the_call(self) -> bool:
        return any(each.failure and each.failure.stage == "setup" for each in self.outcomes)


_Work = Iterator[list[Outcome | Decline]]


@dataclass
class BatchRunner:
    tasks: list[Task]
    run_seed: int
    chronology: Chronology | None
    config: CallerConfig
    room: Room
    timed: bool
    spans_folds: bool
    patience: float  # after this long, folds not yet begun are left to the scheduler
    watches_inputs: bool
    notes_draws: bool
    resumptions: dict[Key, Resumption]

    def __call__(self, payloads: Sequence[Payload]) -> Iterator[Step]:
        try:
            self._place = environment_of(payloads, self.config, reloads=self.watches_inputs)
        except CannotTravel as error:
            (candidate, *_), ((index, _), *_) = self.tasks[0]
            failed = Outcome(candidate, index, failure=Failure.of(error, index, "setup"))
            yield Step([pickled(failed, {})])
            return
        # Only now are the libraries loaded that define the classes.
        self._filters = self.config.resolve_filters()
        self._watcher = Watcher(self.config.variables) if self.watches_inputs else None
        with self._place.around_batch():
            for step in self._run_tasks():
                yield step
                if step.ends_the_call:
                    return

    def _run_tasks(self) -> Iterator[Step]:
        begun = None
        for task in self.tasks:
            splits = task.splits
            if self.spans_folds and len(splits) > 1 and not self._place.state:
                step, _ = self._step(self._work_across(task), "", 0)
                if step.outcomes or step.declines:
                    yield step
                done = {each.split for each in step.outcomes}
                splits = [pair for pair in splits if pair[0] not in done]
            for index, split in splits:
                if begun is not None and time.perf_counter() - begun > self.patience:
                    return
                if self.timed or begun is None:
                    begun = begun or time.perf_counter()
                    yield Step()
                yield from self._run_fold(task.candidates, index, split)

    def _work_across(self, task: Task) -> _Work:
        folds = [self._fold(*pair) for pair in task.splits]
        try:
            found = list(self._place.recipe.run_across(folds, self._candidates(task.candidates)))
        except FIT_ERRORS as error:
            failure = Failure.of(error, folds[0].index, "setup")
            found = [Outcome(task.candidates[0], folds[0].index, failure=failure)]
        yield found

    def _run_fold(self, chosen: tuple[int, ...], index: int, split: Split) -> Iterator[Step]:
        def work() -> _Work:
            found, begun = list[Outcome | Decline](), time.perf_counter()
            gathers = self._place.is_tame and not self.timed
            try:
                running_fold.set(fold := self._fold(index, split))
                for each in self._place.recipe.run(fold, self._candidates(chosen)):
                    found.append(each)
                    seconds = time.perf_counter() - begun
                    gathers = gathers and seconds < _TRIFLING_SECONDS
                    if isinstance(each, Outcome):
                        is_due = bool(each.failure) or not gathers or seconds > _GATHERING_SECONDS
                    else:
                        is_due = each.is_handed_back
                    if is_due:
                        yield found
                        found, begun = [], time.perf_counter()
                yield found
            except FIT_ERRORS as error:
                done = {each.candidate for each in found if isinstance(each, Outcome)}
                first = next(each for each in left if each not in done)
                yield [*found, Outcome(first, index, failure=Failure.of(error, index, "setup"))]

        left, together = dict.fromkeys(chosen), work()
        context, source = contextvars.copy_context(), self._source(chosen, index)
        while left:
            step, trained = context.run(self._step, together, source, index, len(left) > 1)
            handed_back = (
                c for each in step.declines if each.is_handed_back for c in each.candidates
            )
            for candidate in (*(each.candidate for each in step.outcomes), *handed_back):
                del left[candidate]
            yield step
            if trained:  # a global model: the steps that were shared have no such model any more
                for candidate in left:
                    yield from self._run_fold((candidate,), index, split)
                return

    def _fold(self, index: int, split: Split) -> FoldData:
        X, labels = self._place.X, self._place.labels
        of_the_batch = self.run_seed, self.chronology, self.room, self.resumptions
        return FoldData(X, labels, split, index, *of_the_batch)

    def _candidates(self, chosen: tuple[int, ...]) -> dict[int, Params]:
        return {each: self._place.candidates[each] for each in chosen}

    def _source(self, chosen: tuple[int, ...], index: int) -> str:
        is_one_of_many = len(chosen) == 1 and len(self._place.candidates) > 1
        return f"candidate {chosen[0]}, " * is_one_of_many + f"fold {index}"

    def _step(
        self, work: _Work, source: str, index: int, watch_models: bool = False
    ) -> tuple[Step, bool]:
        """The next, made in the fold's own surroundings; and whether a global model changed."""
        place, state, process = self._place, self._place.state, os.getpid()
        CannotTravel.latest = None
        adapt_catboost()
        with place.around_fit(source), around_imports(_around_a_late_import):
            if state:
                seed_generators(fold_seed(self.run_seed, index))  # a copy may build a model
            with state.isolated() if state else _NOTHING:
                models = state.models_digest() if state and watch_models else None
                started, clock = time.time(), time.perf_counter()
                with (
                    recording_warnings(self._filters) as caught,
                    self._watcher.watching() if self._watcher else _NOTHING as accesses,
                    noting_draws() if self.notes_draws else _NOTHING as draws,
                ):
                    found = next(work)
                seconds = time.perf_counter() - clock
                outcomes = [each for each in found if isinstance(each, Outcome)]
                if os.getpid() != process:
                    _end_forked_child(outcomes[0].failure if outcomes else None)
                step = Step(
                    ready_to_leave(outcomes, place),
                    [each for each in found if isinstance(each, Decline)],
                    index,
                    started,
                    seconds,
                    describe_warnings(caught),
                    accesses,
                    bool(draws and draws.has_drawn),
                )
                return step, bool(state and watch_models and models != state.models_digest())


@contextlib.contextmanager
def _around_a_late_import(name: str) -> Iterator[None]:
    with seeded_on_import(name):
        yield
    adapt_catboost()


def _end_forked_child(failure: Failure | None) -> None:
    """A fit forked, and its child has left the fit: it must not answer in its parent's place."""
    code = getattr(failure.exception, "code", 1) if failure else 0
    if failure and not isinstance(failure.exception, SystemExit):
        print(failure.traceback, file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))
