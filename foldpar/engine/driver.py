"""Drive plans: answer their requests, and keep track of who waits for which fit. No I/O."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from foldpar.engine.plans import (
    Cancel,
    FirstDone,
    Future,
    Listen,
    News,
    Plan,
    Prune,
    Records,
    Request,
    Submit,
)
from foldpar.records import FoldRecord, Key
from foldpar.tasks.job import Job


class Fitter(Protocol):
    """What gets the fits done. Each that it is asked for comes back through `Driver.deliver`."""

    def request(
        self, job: Job, candidates: Sequence[int], splits: Sequence[int], known: set[Key]
    ) -> None:
        """Of these candidates on these splits, the fits that are not `known`."""

    def withdraw(self, job: Job, keys: set[Key]) -> None: ...

    def prune(self, job: Job, keys: set[Key]) -> None:
        """Withdraw them, and deliver a record for each."""


@dataclass(eq=False)
class _Tracked(Future):
    order: float = math.inf  # in which futures were done
    watchers: list[_OfPlan] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class _OfFits(_Tracked):
    job: Job
    missing: set[Key]


@dataclass(eq=False, kw_only=True)
class _OfPlan(_Tracked):
    plan: Plan[Any]
    children: list[_Tracked] = field(default_factory=list)
    awaited: Collection[Any] = ()


@dataclass
class _Ledger:
    """Of one job, so that a fit which several plans want is made once."""

    records: Records = field(default_factory=dict)
    wanted_by: dict[Key, list[_OfFits]] = field(default_factory=dict)
    news: _Tracked | None = None


class Driver:
    """When a plan ends, whatever it had not waited for is cancelled."""

    def __init__(self, plan: Plan[Any], fitter: Fitter) -> None:
        self._fitter, self._order = fitter, itertools.count()
        self._ledgers: defaultdict[Job, _Ledger] = defaultdict(_Ledger)
        self.root = _OfPlan(plan=plan)
        self._ready: deque[tuple[_OfPlan, Any]] = deque([(self.root, None)])

    def advance(self) -> None:
        """Until every plan waits, or has ended."""
        while self._ready:
            owner, answer = self._ready.popleft()
            while not owner.is_done and not owner.awaited:
                try:
                    request = owner.plan.send(answer)
                except StopIteration as stop:
                    owner.result = stop.value
                    self._end(owner)
                else:
                    answer = self._answer(owner, request)

    def close(self) -> None:
        """Let every plan clean up, after an error."""
        plans = [self.root]
        for each in plans:
            plans += (child for child in each.children if isinstance(child, _OfPlan))
            each.plan.close()

    def deliver(self, job: Job, record: FoldRecord) -> None:
        ledger, key = self._ledgers[job], (record.candidate, record.index)
        ledger.records[key] = record
        self.tell(job, News(key, record.history, None, record))
        for future in ledger.wanted_by.pop(key, ()):
            future.result[key] = record
            future.missing.remove(key)
            if not future.missing:
                self._end(future)

    def tell(self, job: Job, news: News) -> None:
        if future := self._ledgers[job].news:
            future.result[news.fit] = news
            if not future.is_done:
                self._end(future)

    def _answer(self, owner: _OfPlan, request: Request) -> Future | None:
        if isinstance(request, FirstDone):
            return self._first_done(owner, request.futures)
        if isinstance(request, Cancel):
            return self._cancel(*request)  # type: ignore[func-returns-value]
        if isinstance(request, Prune):
            wanted = self._ledgers[request.job].wanted_by
            keys = {(request.candidate, split) for split in request.job.splits}
            return self._fitter.prune(request.job, keys & wanted.keys())  # type: ignore[func-returns-value]
        if isinstance(request, Listen):
            news = self._ledgers[request.job].news = _Tracked({})
            return news
        if isinstance(request, Submit):
            owner.children.append(self._submit(*request))
        else:
            owner.children.append(started := _OfPlan(plan=request.plan))
            self._ready.append((started, None))
        return owner.children[-1]

    def _submit(
        self, job: Job, candidates: Sequence[int] | None, splits: Sequence[int] | None
    ) -> _OfFits:
        candidates = range(len(job.candidates)) if candidates is None else candidates
        splits = list(job.splits) if splits is None else splits
        ledger, keys = self._ledgers[job], set(itertools.product(candidates, splits))
        at_hand = {key: ledger.records[key] for key in keys if key in ledger.records}
        future = _OfFits(at_hand, job=job, missing=keys - at_hand.keys())
        known = {key for key in keys if key in at_hand or key in ledger.wanted_by}
        for key in future.missing:
            ledger.wanted_by.setdefault(key, []).append(future)
        if not future.missing:
            self._end(future)
        elif len(known) < len(keys):
            self._fitter.request(job, candidates, splits, known)
        return future

    def _first_done(self, owner: _OfPlan, futures: Collection[Any]) -> Future | None:
        first: _Tracked = min(futures, key=lambda each: each.order)
        if first.is_done:
            return first
        owner.awaited = list(dict.fromkeys(futures))
        for each in owner.awaited:
            each.watchers.append(owner)
        return None

    def _cancel(self, future: Future, candidates: Collection[int] | None = None) -> None:
        if isinstance(future, _OfFits) and not future.is_done:
            given_up = {key for key in future.missing if candidates is None or key[0] in candidates}
            wanted_by = self._ledgers[future.job].wanted_by
            for key in given_up:
                wanted_by[key].remove(future)
            if unwanted := {key for key in given_up if not wanted_by[key]}:
                for key in unwanted:
                    del wanted_by[key]
                self._fitter.withdraw(future.job, unwanted)
            future.missing -= given_up
            future.is_cancelled = candidates is None
            if not future.missing:
                self._end(future)
        elif isinstance(future, _OfPlan) and not future.is_done and candidates is None:
            future.is_cancelled = True
            future.plan.close()
            self._end(future)

    def _end(self, future: _Tracked) -> None:
        future.is_done, future.order = True, next(self._order)
        for owner in future.watchers[:]:
            for each in owner.awaited:
                each.watchers.remove(owner)
            owner.awaited = ()
            self._ready.append((owner, future))
        while isinstance(future, _OfPlan) and future.children:
            self._cancel(future.children.pop())
