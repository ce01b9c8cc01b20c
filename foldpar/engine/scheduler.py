"""Decides what runs next. Events in, instructions out: no I/O, no clock and no estimators."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from foldpar.backends.protocol import Capacity, Ended
from foldpar.engine.costs import Costs

_MOST_ON_TRUST = 5  # tasks in a batch whose cost is not known yet
_MOST_LOSSES = 5  # then a fit is taken for the reason that its nodes keep vanishing

Parts = tuple[tuple[int, ...], ...]


@dataclass(eq=False)
class _Line:
    """Waiting tasks that differ only in their split."""

    job: Any
    family: Hashable
    parts: Parts
    splits: deque[int]
    position: int
    has_started: bool = False

    def __post_init__(self) -> None:
        self.candidates = tuple(itertools.chain.from_iterable(self.parts))


@dataclass
class _Running:
    tasks: list[tuple[_Line, list[int]]]
    threads: int
    pending: set[tuple[int, int]] = field(default_factory=set)
    begun_at: float | None = None
    heard_at: float | None = None
    is_cut_short: bool = False

    def left_of(self, line: _Line, split: int) -> Parts:
        kept = (
            tuple(each for each in part if (each, split) in self.pending) for part in line.parts
        )
        return tuple(filter(None, kept))

    def current(self) -> tuple[_Line, int] | None:
        """Tasks run in order, so it is the first that is unfinished."""
        tasks = ((line, split) for line, splits in self.tasks for split in splits)
        return next((task for task in tasks if self.left_of(*task)), None) if self.pending else None


class Dispatch(NamedTuple):
    """Run these candidates of a job on these splits, in order."""

    id: int
    job: Any
    tasks: list[tuple[tuple[int, ...], list[int]]]
    threads: int
    seconds_left: float | None


class Verdict(NamedTuple):
    """This fit is given up."""

    job: Any
    candidate: int
    split: int
    kind: Literal["crash", "timeout"]
    message: str


class Scheduler:
    """Each candidate and split that is added ends exactly once: by `finish`, or in a verdict."""

    def __init__(self, retries: int) -> None:
        self.costs = Costs()
        self._retries = retries
        self._heap: list[tuple[tuple[float, ...], int, _Line]] = []
        self._running: dict[int, _Running] = {}
        self._ids = itertools.count()
        self._mishaps: Counter[Hashable] = Counter()
        self._n_tasks = self._n_parts = 0  # waiting

    @property
    def is_idle(self) -> bool:
        return not self._heap and not self._running

    def add(
        self, job: Any, family: Hashable, parts: Iterable[Sequence[int]], splits: Sequence[int]
    ) -> None:
        """Queue a group of candidates. It may be divided between its parts, and nowhere else."""
        line = _Line(job, family, tuple(map(tuple, parts)), deque(splits), next(self._ids))
        self._count(line, len(splits))
        self._push(line, (0, line.position))

    def dispatch(self, capacity: Capacity, now: float) -> list[Dispatch]:
        for running in self._running.values():
            self._reclaim(running, capacity, now)
        batches = []
        while self._heap and (self._has_room(capacity) or self._ends_together(capacity, now)):
            batches.append(self._next_batch(capacity, now))
        return batches

    def hear(self, batch: int, now: float) -> None:
        """A batch has begun a fit, or finished one."""
        if (running := self._running.get(batch)) is not None:
            running.begun_at = now if running.begun_at is None else running.begun_at
            running.heard_at = now

    def finish(self, batch: int, candidate: int, split: int, seconds: float) -> bool:
        """Note an outcome. False if it is a repeat, or came too late."""
        running = self._running.get(batch)
        if running is None or (candidate, split) not in running.pending:
            return False
        running.pending.remove((candidate, split))
        self.costs.learn(running.tasks[0][0].family, candidate, seconds)
        return True

    def end(self, event: Ended) -> list[Verdict]:
        """Queue again what a batch left undone. Only its current task can be at fault."""
        running = self._running.pop(event.batch)
        current = running.current()
        if current is None:
            return []
        line, split = current
        self._take_back_all_but(running, line, split)
        if event.how != "done":
            return self._blame(line, running.left_of(line, split), split, event)
        self._requeue(line, running.left_of(line, split), [split])
        return []

    def _reclaim(self, running: _Running, capacity: Capacity, now: float) -> None:
        """An overdue batch will stop after its current task, so the rest need not wait for that."""
        is_overdue = running.begun_at is not None and now - running.begun_at > 2 * capacity.patience
        if is_overdue and not running.is_cut_short and (current := running.current()):
            self._take_back_all_but(running, *current)
            running.is_cut_short = True

    def _take_back_all_but(self, running: _Running, current: _Line, its_split: int) -> None:
        for line, splits in running.tasks:
            undone: dict[Parts, list[int]] = {}
            for split in splits:
                parts = running.left_of(line, split)
                if parts and (line, split) != (current, its_split):
                    undone.setdefault(parts, []).append(split)
            for parts, left in undone.items():
                self._requeue(line, parts, left)
        running.tasks = [(current, [its_split])]
        running.pending &= {(each, its_split) for each in current.candidates}

    def _blame(self, line: _Line, parts: Parts, split: int, event: Ended) -> list[Verdict]:
        first = parts[0][0]
        key = (line.job, first, split, event.how)
        if event.how == "lost" and self._mishaps[key] + 1 < _MOST_LOSSES:
            self._mishaps[key] += 1
            self._requeue(line, parts, [split])
        elif len(line.candidates) > 1:  # which of them it was shows when each runs alone
            for candidate in itertools.chain.from_iterable(parts):
                self._requeue(line, ((candidate,),), [split])
        elif event.how == "crash" and self._mishaps[key] < self._retries:
            self._mishaps[key] += 1
            self._requeue(line, parts, [split])
        else:
            kind: Literal["crash", "timeout"] = "timeout" if event.how == "timeout" else "crash"
            times = f"lost {_MOST_LOSSES} times; at the last, " * (event.how == "lost")
            return [Verdict(line.job, first, split, kind, times + event.detail)]
        return []

    def _requeue(self, origin: _Line, parts: Parts, splits: list[int]) -> None:
        line = _Line(origin.job, origin.family, parts, deque(splits), origin.position)
        self._count(line, len(splits))
        self._push(line, (0, line.position, splits[0]))

    def _count(self, line: _Line, n_splits: int) -> None:
        self._n_tasks += n_splits
        self._n_parts += n_splits * len(line.parts)

    def _push(self, line: _Line, rank: tuple[float, ...]) -> None:
        heapq.heappush(self._heap, (rank, next(self._ids), line))

    def _rank(self, line: _Line, capacity: Capacity) -> tuple[float, ...]:
        """Untried candidates first, then those still on their first split, then the longest."""
        seconds = self.costs.measured(line.family, line.candidates)
        if capacity.slots == 1 or seconds is None:
            return (capacity.slots > 1 and line.has_started, line.position, line.splits[0])
        return (2, -seconds, line.position)

    def _peek(self, capacity: Capacity) -> _Line:
        while True:  # ranks go stale as costs are learnt, and are mended as they surface
            stored, tiebreak, line = self._heap[0]
            rank = self._rank(line, capacity)
            if rank == stored:
                return line
            heapq.heapreplace(self._heap, (rank, tiebreak, line))

    def _threads_in_use(self) -> int:
        return sum(each.threads for each in self._running.values())

    def _has_room(self, capacity: Capacity) -> bool:
        most_threads = max(capacity.slots, capacity.cores * capacity.nodes)
        return len(self._running) < capacity.slots and self._threads_in_use() < most_threads

    def _ends_together(self, capacity: Capacity, now: float) -> bool:
        """Whether the remainder should share the cores now, and not have a round to itself."""
        if self._n_tasks + len(self._running) > capacity.slots + capacity.overflow:
            return False
        line = self._peek(capacity)
        if (self.costs.measured(line.family, line.candidates) or math.inf) < capacity.long_seconds:
            return False
        for running in self._running.values():
            line = running.tasks[0][0]
            seconds = self.costs.measured(line.family, line.candidates)
            spent = 0 if running.begun_at is None else now - running.begun_at
            is_early = spent > capacity.long_seconds if seconds is None else spent < seconds / 2
            if not is_early or running.threads > 1:
                return False
        return True

    def _next_batch(self, capacity: Capacity, now: float) -> Dispatch:
        while self._divide(self._peek(capacity), capacity, now):
            pass
        at_once = min(self._n_parts + len(self._running), max(capacity.slots, 1))
        free = capacity.cores * capacity.nodes - self._threads_in_use()
        threads = max(1, min(capacity.cores // math.ceil(at_once / capacity.nodes), free))
        first = self._peek(capacity)
        each = self.costs.estimated(first.family, first.candidates)
        seconds_left = each and each * self._n_parts / len(first.parts)
        running = _Running(self._take_tasks(first, capacity), threads)
        for line, splits in running.tasks:
            running.pending.update(itertools.product(line.candidates, splits))
        batch = next(self._ids)
        self._running[batch] = running
        tasks = [(line.candidates, splits) for line, splits in running.tasks]
        return Dispatch(batch, first.job, tasks, threads, seconds_left)

    def _take_tasks(self, first: _Line, capacity: Capacity) -> list[tuple[_Line, list[int]]]:
        """One task, or several short ones; but an even share, unless that is next to nothing."""
        is_unknown = self.costs.estimated(first.family, first.candidates) is None
        if is_unknown and len(self._heap) == 1 and capacity.batch_seconds:
            # Folds of one candidate cost alike. If they prove long, the surplus comes back.
            share = math.ceil(self._n_tasks / max(capacity.slots - len(self._running), 1))
            return [(first, self._take_splits(first, min(share, _MOST_ON_TRUST), capacity))]
        tasks: list[tuple[_Line, list[int]]] = []
        share = math.ceil(self._n_tasks / max(capacity.slots, 1))
        spent = 0.0
        while self._heap and (line := self._peek(capacity)).job is first.job:
            seconds = self.costs.estimated(line.family, line.candidates) or math.inf
            affordable = (capacity.batch_seconds - spent) // seconds
            trifling = (capacity.batch_seconds / 20 - spent) // seconds
            count = int(max(min(affordable, share), trifling, 0 if tasks else 1))
            if count == 0:
                break
            splits = self._take_splits(line, count, capacity)
            tasks.append((line, splits))
            share, spent = share - len(splits), spent + seconds * len(splits)
            if spent >= capacity.batch_seconds:
                break
        return tasks

    def _take_splits(self, line: _Line, count: int, capacity: Capacity) -> list[int]:
        """From the line at the top of the heap."""
        heapq.heappop(self._heap)
        splits = [line.splits.popleft() for _ in range(min(count, len(line.splits)))]
        self._count(line, -len(splits))
        line.has_started = True
        if line.splits:
            self._push(line, self._rank(line, capacity))
        return splits

    def _divide(self, line: _Line, capacity: Capacity, now: float) -> bool:
        """Cut the next task into pieces if, left whole, it would keep other slots idle."""
        is_plenty = self._n_parts >= 2 * capacity.slots * len(line.parts)
        if len(line.parts) == 1 or capacity.slots == 1 or is_plenty:
            return False
        seconds = self._seconds(line, line.candidates)
        fair_share = self._seconds_outstanding(now) / capacity.slots
        n_pieces = min(len(line.parts), math.ceil(seconds / fair_share - 0.2))
        if n_pieces < 2 or seconds < capacity.batch_seconds / 5:
            return False
        splits = self._take_splits(line, 1, capacity)
        cuts = [len(line.parts) * piece // n_pieces for piece in range(n_pieces + 1)]
        for start, stop in itertools.pairwise(cuts):
            self._requeue(line, line.parts[start:stop], splits)
        return True

    def _seconds(self, line: _Line, candidates: Sequence[int]) -> float:
        return self.costs.estimated(line.family, candidates) or len(candidates)

    def _seconds_outstanding(self, now: float) -> float:
        total = sum(
            self._seconds(each, each.candidates) * len(each.splits) for *_, each in self._heap
        )
        for running in self._running.values():
            left = self._seconds(running.tasks[0][0], [each for each, _ in running.pending])
            total += max(0, left - (0 if running.heard_at is None else now - running.heard_at))
        return total
