"""Ask and tell an Optuna study, with as many trials under way as keep the pool full."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from foldpar.engine.plans import (
    Cancel,
    FirstDone,
    Future,
    Listen,
    Plan,
    Prune,
    Records,
    Submit,
)
from foldpar.internals.optuna import is_stopped, stoppable
from foldpar.planning.call import Call
from foldpar.planning.spaces import TrialState, as_function, has_own_pruner, optuna, sign_of
from foldpar.planning.studies import StudyLog, params_of, stored_records, stored_scores
from foldpar.records import FoldRecord, NoScoreError
from foldpar.stats.racing import Challenge
from foldpar.tasks.job import Job
from foldpar.types import Params, Space

_log = logging.getLogger("foldpar")


class TrialOptions(NamedTuple):
    n_trials: int | None
    metric: str | None
    races: bool
    prunes_steps: bool  # by what the first fold reports
    is_own_study: bool  # it is in memory, so a checkpoint must remember its trials
    identity: object  # of the search, within a checkpoint
    timeout: float | None = None
    callbacks: Sequence[Callable[[Any, Any], object]] = ()
    catch: tuple[type[Exception], ...] = ()
    share: float = 1  # of the pool


class Findings(NamedTuple):
    """Of all trials in the study, by their numbers."""

    candidates: list[Params]
    records: Records
    bare_means: dict[int, float]  # of trials that other programs ran


@dataclass(eq=False)
class _Trial:
    trial: optuna.Trial
    job: Job
    n_reported: int  # steps, by an earlier call
    stops_after: int | None  # folds, when it is replayed
    futures: list[Future] = field(default_factory=list)
    news: Future | None = None
    n_asked: int = 0
    is_beaten: bool = False  # so far. Its running folds may yet save it
    done: list[FoldRecord] = field(default_factory=list)  # in split order, and judged

    def record(self, index: int) -> FoldRecord | None:
        return next(filter(None, (each.result.get((0, index)) for each in self.futures)), None)


class Trials:
    """`job_for` takes a trial's number and parameters."""

    def __init__(
        self,
        call: Call,
        study: optuna.Study,
        space: Space,
        job_for: Callable[[int, Params], Job],
        n_splits: int,
        options: TrialOptions,
    ) -> None:
        self._call, self._study, self._space = call, study, as_function(space)
        self._job_for, self._n_splits, self._options = job_for, n_splits, options
        self._sign, self._began = sign_of(study), time.monotonic()
        self._consults_pruner = has_own_pruner(study) and not options.prunes_steps
        self._home = call.draws.name_of(options.identity)
        self._log = StudyLog(study, self._home)
        self._n_begun, self._n_ended = self._log.n_ended, 0
        self._live: list[_Trial] = []
        self._params: dict[int, Params] = {}
        self._records: Records = {}
        self._challenge = Challenge(n_splits)
        for each in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            self._challenge.add(self._sign * np.array(stored_scores(each)))

    def run(self) -> Plan[Findings]:
        try:
            with stoppable(self._study):
                while (yield from self._fill()):
                    awaited = [
                        f for e in self._live for f in (*e.futures, e.news) if f and not f.is_done
                    ]
                    if not any(map(self._has_news, self._live)):
                        yield FirstDone(awaited)
                    for each in self._live[:]:
                        yield from self._judge(each)
        finally:
            for each in () if self._home else self._live:  # else the next run finishes them
                self._study.tell(each.trial, state=TrialState.FAIL, skip_if_finished=True)
        return self._findings()

    def _has_news(self, live: _Trial) -> bool:
        return bool(live.record(len(live.done)) or (live.news and live.news.is_done))

    def _fill(self) -> Plan[bool]:
        """Few folds of a trial run ahead of its verdict, unless slots would stand idle."""
        n_slots = math.ceil(self._call.n_slots * self._options.share)
        may_stop = self._options.races or self._consults_pruner or self._options.prunes_steps
        ahead = math.ceil(math.sqrt(n_slots / 2)) if may_stop else self._n_splits
        for each in self._live:
            yield from self._extend(each, len(each.done) + ahead)
        while self._n_running() < n_slots and self._may_ask():
            if any(map(self._has_news, self._live)):  # from a checkpoint
                return True
            if live := self._ask():
                self._live.append(live)
                live.news = (yield Listen(live.job)) if self._options.prunes_steps else None
                yield from self._extend(live, ahead)
        for each in () if any(map(self._has_news, self._live)) else self._live:
            yield from self._extend(each, each.n_asked + n_slots - self._n_running())
        return bool(self._live)

    def _n_running(self) -> int:
        return sum(e.n_asked - sum(len(f.result) for f in e.futures) for e in self._live)

    def _extend(self, live: _Trial, n_folds: int) -> Plan[None]:
        """One future for each fold, so that a slot is known to be free as soon as it is."""
        while not live.is_beaten and live.n_asked < min(
            n_folds, live.stops_after or self._n_splits
        ):
            live.futures.append((yield Submit(live.job, [0], [live.n_asked])))
            live.n_asked += 1

    def _may_ask(self) -> bool:
        n_trials, timeout = self._options.n_trials, self._options.timeout
        is_late = timeout is not None and time.monotonic() - self._began > timeout
        has_enough = n_trials is not None and self._n_begun >= n_trials
        return bool(self._log.abandoned) or not (is_late or has_enough or is_stopped(self._study))

    def _ask(self) -> _Trial | None:
        stored = self._call.draws.recall(self._note_name(self._n_begun))
        if self._log.abandoned:
            trial, n_reported = self._log.abandoned.pop(0)
            _log.debug("Trial %d was left running, and is taken up again.", trial.number)
        else:
            if stored:
                self._study.enqueue_trial(stored["params"])
            trial, n_reported = self._study.ask(), 0
        self._n_begun += 1
        self._log.claim(trial)
        n_left = max((self._options.n_trials or 0) - self._n_begun, 0)
        n_folds = len(self._records) / self._n_ended if self._n_ended else self._n_splits
        self._call.expect(self, round(n_left * n_folds))
        try:
            self._params[trial.number] = params = self._space(trial)
            job = self._job_for(trial.number, params)
        except Exception as error:
            is_pruned = isinstance(error, optuna.TrialPruned)
            self._tell(trial, TrialState.PRUNED if is_pruned else TrialState.FAIL)
            if not is_pruned and not isinstance(error, self._options.catch):
                raise
            return None
        if not stored:
            self._remember(trial, None)
        return _Trial(trial, job, n_reported, stored and stored["n_folds"])

    def _note_name(self, number: int) -> str | None:
        return f"trial {number} of {self._home}" if self._options.is_own_study else None

    def _remember(self, trial: optuna.Trial, n_folds: int | None) -> None:
        noted = {"params": trial.params, "n_folds": n_folds}
        self._call.draws.remember(self._note_name(trial.number), noted)

    def _judge(self, live: _Trial) -> Plan[None]:
        if live.news and live.news.is_done:
            first = live.news.result.get((0, 0))
            live.news = None if first and first.record else (yield Listen(live.job))
            if first and self._is_pruned_within(live, first.history) and not first.record:
                live.news = None
                yield Prune(live.job, 0)
        while record := live.record(len(live.done)):
            live.done.append(record)
            if (state := self._verdict(live)) is not None:
                for future in live.futures:
                    yield Cancel(future)
                self._end(live, state)
                return

    def _is_pruned_within(self, live: _Trial, history: list[dict[str, float]]) -> bool:
        metric = self._options.metric
        values = [
            e[metric] if metric else next(iter(e.values()))
            for e in history
            if not metric or metric in e
        ]
        n_new = len(values) - live.n_reported
        for step, value in enumerate(values[live.n_reported :], live.n_reported):
            live.trial.report(value, step)
        live.n_reported = max(len(values), live.n_reported)
        return n_new > 0 and live.stops_after is None and live.trial.should_prune()

    def _metric_of(self, record: FoldRecord) -> str:
        named = self._options.metric
        return named if named and named in record.scores else next(iter(record.scores))

    def _merits(self, live: _Trial) -> np.ndarray:
        return self._sign * np.array([each.scores[self._metric_of(each)] for each in live.done])

    def _verdict(self, live: _Trial) -> TrialState | None:
        record, index = live.done[-1], len(live.done) - 1
        score = record.scores[metric := self._metric_of(record)]
        if record.pruned:
            return TrialState.PRUNED
        if record.has_failed(metric) or math.isnan(score):
            return TrialState.FAIL
        if self._options.prunes_steps and index == 0 and not live.n_reported:
            raise ValueError(
                "prune=True goes by what the function reports, but a fold ended with no report of "
                f"{self._options.metric or 'a score'}. After each epoch, call fold.report(...)."
            )
        if not self._options.prunes_steps and index >= live.n_reported:
            live.trial.report(score, index)
        if index + 1 == self._n_splits:
            return TrialState.COMPLETE
        if live.stops_after and record.reused:  # its verdict stands while its scores do
            return TrialState.PRUNED if index + 1 == live.stops_after else None
        live.stops_after = None
        live.is_beaten = self._options.races and not self._challenge.can_win(self._merits(live))
        # Stopping folds that began along with this one would save little, and cost their workers.
        is_pruned = live.is_beaten and live.n_asked == index + 1
        is_pruned = is_pruned or (self._consults_pruner and live.trial.should_prune())
        return TrialState.PRUNED if is_pruned else None

    def _end(self, live: _Trial, state: TrialState) -> None:
        self._live.remove(live)
        number, metric = live.trial.number, self._metric_of(live.done[-1])
        self._records |= {(number, e.index): replace(e, candidate=number) for e in live.done}
        self._n_ended += 1
        self._call.expect(live.job, sum(len(each.result) for each in live.futures))
        if scored := [each for each in live.done if not each.pruned]:
            self._log.note_scores(live.trial, scored, metric)
        self._challenge.add(merits := self._merits(live))
        self._remember(live.trial, None if state == TrialState.FAIL else len(live.done))
        is_complete = state == TrialState.COMPLETE
        self._tell(live.trial, state, self._sign * float(merits.mean()) if is_complete else None)

    def _tell(self, trial: optuna.Trial, state: TrialState, value: float | None = None) -> None:
        frozen = self._study.tell(trial, value, state, skip_if_finished=True)
        _log.debug("Trial %d is %s.", trial.number, state.name.lower())
        for callback in self._options.callbacks:
            callback(self._study, frozen)

    def _findings(self) -> Findings:
        found = Findings([], dict(self._records), {})
        named = (self._metric_of(e) for e in self._records.values() if isinstance(e.test, dict))
        metric = next(named, self._options.metric)
        for each in self._study.get_trials(deepcopy=False):
            is_own = each.number in self._params
            found.candidates.append(
                self._params[each.number] if is_own else params_of(each, self._space)
            )
            records = [] if is_own else list(stored_records(each, found.candidates[-1], metric))
            is_complete = each.state == TrialState.COMPLETE
            if len(records) == self._n_splits if is_complete else len(records) < self._n_splits:
                found.records.update({(e.candidate, e.index): e for e in records})
            elif is_complete and not is_own and each.value is not None:
                found.bare_means[each.number] = each.value
        if not found.records:
            raise NoScoreError("No trial was run to the end of its first fold.")
        return found
