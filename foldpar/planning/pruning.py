"""Run a function's candidates, and stop those that are hopeless."""

from __future__ import annotations

import logging
import math
import statistics
from dataclasses import replace

from foldpar.engine.plans import FirstDone, Listen, News, Plan, Prune, Records, Submit
from foldpar.records import FoldRecord, History, Key
from foldpar.stats.pruning import Curve, Pruner
from foldpar.tasks.job import Job
from foldpar.wording import names_a_loss, settings

_log = logging.getLogger("foldpar")
_LOOK_AGAIN = 1.05  # times the steps at the last look, so that many reports stay cheap
_SWEEPS = 10  # over all pairs of candidates, for each fold, so that many candidates stay cheap


def run_candidates(job: Job) -> Plan[Records]:
    """All fits. A candidate is dropped once a fit of it is pruned, by itself or by `job.prunes`."""
    records: Records = {}
    candidates = list(range(len(job.candidates)))
    while True:
        yield from _round(job, candidates, records)
        failed = {each.candidate for each in records.values() if _lacks_score(each, job)}
        pruned = {each.candidate for each in records.values() if each.pruned}
        revived = sorted(pruned - failed - _gave_up(records))
        if not revived or set(candidates) - failed - pruned:
            return records
        _log.info("All that were not pruned have failed, so the pruned settings go on.")
        candidates, job = revived, replace(job, notes=job.notes | {"revived": revived})


def _round(job: Job, candidates: list[int], records: Records) -> Plan[None]:
    judge = _Judge(job, candidates) if job.prunes else None
    done = {key: each for key, each in records.items() if key[0] in candidates and not each.pruned}
    news = yield Listen(job)
    for splits in ([each] for each in job.splits) if done else [list(job.splits)]:
        yield Submit(job, [each for each in candidates if (each, splits[0]) not in done], splits)
    found, dropped = [News(key, each.history, None, each) for key, each in done.items()], set[int]()
    n_left = len(candidates) * len(job.splits) - len(done)
    while n_left:
        found += (yield FirstDone([news])).result.values()
        news = yield Listen(job)
        ended = {each.fit: each.record for each in found if each.record}
        n_left -= len(ended.keys() - done.keys())
        records |= ended
        hopeless = {candidate for (candidate, _), each in ended.items() if each.pruned} - dropped
        hopeless.update(judge.hopeless(found) if judge else ())
        for candidate in sorted(hopeless):
            _log.debug("Pruned: %s.", settings(job.candidates[candidate]))
            yield Prune(job, candidate)
        found, dropped = [], dropped | hopeless


def _gave_up(records: Records) -> set[int]:
    """Those whose function raised `TrialPruned`. A fit that was stopped has no time of its own."""
    return {each.candidate for each in records.values() if each.pruned and each.fit_time}


def _lacks_score(record: FoldRecord, job: Job) -> bool:
    name = (
        job.notes["metric"] if job.notes["metric"] in record.scores else next(iter(record.scores))
    )
    return not record.pruned and (record.has_failed(name) or math.isnan(record.scores[name]))


class _Judge:
    """Feeds the pruner with the reported values of the deciding metric."""

    def __init__(self, job: Job, candidates: list[int]) -> None:
        self._job, self._metric, self._sign = job, job.notes["metric"], job.notes["sign"]
        self._pruner = Pruner(candidates)
        self._read: dict[Key, tuple[History, int]] = {}
        self._looked_at: dict[Key, int] = {}
        self._lengths: list[int] = []  # of the curves that have ended
        self._n_ended = dict.fromkeys(candidates, 0)

    def hopeless(self, found: list[News]) -> list[int]:
        pruner, suspects = self._pruner, set[int]()
        for news in found:
            (candidate, _), record = news.fit, news.record
            if record and (record.pruned or _lacks_score(record, self._job)):
                pruner.curves.pop(candidate, None)  # it cannot win, so it is no measure for others
            elif candidate in pruner.curves:
                curve = self._curve(news)
                if record:
                    self._end(curve, record)
                    is_due = len(self._lengths) % max(len(self._n_ended) // _SWEEPS, 1) == 0
                    suspects.update(pruner.curves if is_due else [candidate])
                elif curve.n_steps >= _LOOK_AGAIN * self._looked_at.get(news.fit, 0):
                    self._looked_at[news.fit] = curve.n_steps
                    suspects.add(candidate)
                if news.n_steps and not self._lengths:
                    pruner.horizon = news.n_steps * curve.n_steps / len(news.history)
        return pruner.hopeless(e for e in suspects if self._n_ended[e] < len(self._job.splits))

    def _curve(self, news: News) -> Curve:
        curves, split = self._pruner.curves[news.fit[0]], news.fit[1]
        history, n_read = self._read.get(news.fit, (None, 0))
        if history is not news.history:  # a new attempt goes back to the last save
            curves[split], n_read, self._looked_at[news.fit] = Curve(), 0, 0
        self._read[news.fit], steps = (news.history, len(news.history)), news.history[n_read:]
        self._metric = self._metric or (self._only_metric(steps[0]) if steps else None)
        curves[split].extend(self._sign * e[self._metric] for e in steps if self._metric in e)
        return curves[split]

    def _only_metric(self, step: dict[str, float]) -> str:
        if len(step) != 1:
            raise ValueError(
                f"The function reports {list(step)}. Name the one to prune by: metric=."
            )
        (name,) = step
        if self._sign > 0 and names_a_loss(name):
            raise ValueError(
                f"The function reports {name!r}, and higher values would count as better. Pass "
                f"metric={name!r} with greater_is_better=False, or report the score itself."
            )
        _log.debug("Settings are pruned by the reported %r.", name)
        return name

    def _end(self, curve: Curve, record: FoldRecord) -> None:
        if not curve.n_steps and not self._lengths:
            names = list(dict.fromkeys(name for step in record.history for name in step))
            raise ValueError(
                f"prune=True compares what the function reports, but fold {record.index} ended and "
                f"had reported {names or 'nothing'}. After each epoch, call "
                f"fold.report({self._metric or 'score'}=...)."
            )
        curve.has_ended = True
        self._n_ended[record.candidate] += 1
        self._lengths.append(curve.n_steps)
        self._pruner.horizon = statistics.median(self._lengths)
