"""Decides what runs next. Events in, instructions out: no I/O, no clock and no estimators."""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from foldpar.backends.protocol import Capacity, Ended
from foldpar.engine.costs import Costs
from foldpar.tasks.recipe import Chunks

_MOST_ON_TRUST = 5  # tasks in a batch whose cost is not known yet
_TOLERATED_EXCESS = 0.2  # of a slot's fair share, before a task gets another slot
_MOST_LOSSES = 5  # then a fit is taken for the reason that its nodes keep vanishing


@dataclass(eq=False)
class _Backlog:
    """Waiting tasks that differ only in their split."""

    job: Any
    cost_key: Hashable
    chunks: Chunks
    splits: deque[int]
    position: int
    most_threads: int  # that a task can use in place of being divided
    in_split_order: bool  # then each task goes alone, and all first splits before any second
    has_started: bool = False

    def __post_init__(self) -> None:
        self.candidates = tuple(itertools.chain.from_iterable(self.chunks))


@dataclass
class ScheduledBatch:
    """Tasks of one job, to be run in order."""

    id: int
    job: Any
    taken: list[tuple[_Backlog, list[int]]]
    threads: int
    n_on_its_node: int  # batches at once
    may_hand_back: bool
    seconds_left: float | None  # estimated, for all the work that is waiting
    pending: set[tuple[int, int]] = field(default_factory=set)
    begun_at: float | None = None
    heard_at: float | None = None
    is_cut_short: bool = False

    @property
    def tasks(self) -> list[tuple[tuple[int, ...], list[int]]]:
        return [(backlog.candidates, splits) for backlog, splits in self.taken]

    def left_of(self, backlog: _Backlog, split: int) -> Chunks:
        kept = (
            tuple(each for each in chunk if (each, split) in self.pending)
            for chunk in backlog.chunks
        )
        return tuple(filter(None, kept))

    def current(self) -> tuple[_Backlog, int] | None:
        """Tasks run in order, so it is the first that is unfinished."""
        tasks = ((backlog, split) for backlog, splits in self.taken for split in splits)
        return next((task for task in tasks if self.left_of(*task)), None) if self.pending else None


class GivenUp(NamedTuple):
    """This fit is given up."""

    job: Any
    candidate: int
    split: int
    kind: Literal["crash", "timeout"]
    message: str


class Scheduler:
    """Each fit that is added ends exactly once: it is finished, given up or withdrawn."""

    def __init__(self, retries: int) -> None:
        self.costs = Costs()
        self._retries = retries
        self._heap: list[tuple[tuple[float, ...], int, _Backlog]] = []
        self._running: dict[int, ScheduledBatch] = {}
        self._ids = itertools.count()
        self._mishaps: Counter[Hashable] = Counter()
        self._apart: set[tuple[Any, int]] = set()  # by job
        self._bundle_of: dict[tuple[Any, int], int] = {}  # of those that share, by job
        self._n_tasks = self._n_chunks = 0  # waiting

    @property
    def is_idle(self) -> bool:
        return not self._heap and not self._running

    def add(
        self,
        job: Any,
        cost_key: Hashable,
        chunks: Iterable[Sequence[int]],
        splits: Sequence[int],
        most_threads: int = 1,
        *,
        in_split_order: bool = False,
    ) -> None:
        """Queue a bundle of candidates. It may be divided between its chunks, and nowhere else."""
        listed = tuple(map(tuple, chunks))
        traits = next(self._ids), most_threads, in_split_order
        backlog = _Backlog(job, cost_key, listed, deque(splits), *traits)
        if len(backlog.candidates) > 1:
            self._bundle_of |= {(job, each): backlog.position for each in backlog.candidates}
        self._count(backlog, len(splits))
        self._push(backlog, (-1 if backlog.in_split_order else 0, backlog.position))

    def dispatch(self, capacity: Capacity, now: float) -> list[ScheduledBatch]:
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

    def finish(
        self, batch: int, candidate: int, split: int, seconds: float, alone: float = 0
    ) -> bool:
        """Note an outcome, with its time had it shared nothing. False if a repeat, or too late."""
        running = self._running.get(batch)
        if running is None or (candidate, split) not in running.pending:
            return False
        running.pending.remove((candidate, split))
        backlog = running.taken[0][0]
        self.costs.learn(backlog.cost_key, candidate, seconds)
        if alone and (bundle := self._bundle_of.get((running.job, candidate))) is not None:
            self.costs.spread(backlog.cost_key, candidate, bundle, seconds, alone)
        return True

    def withdraw(self, job: Any, keys: set[tuple[int, int]]) -> list[int]:
        """Forget these fits. Returns the batches that are now of no use."""
        for backlog in self._take_out(job, {candidate for candidate, _ in keys}):
            left: dict[Chunks, list[int]] = {}
            for split in backlog.splits:
                kept = (tuple(c for c in each if (c, split) not in keys) for each in backlog.chunks)
                left.setdefault(tuple(filter(None, kept)), []).append(split)
            for chunks, splits in left.items():
                if chunks:
                    self._requeue(backlog, chunks, splits)
        hit = [e for e in self._running.values() if e.job is job and not keys.isdisjoint(e.pending)]
        for running in hit:
            running.pending -= keys
        return [each.id for each in hit if not each.pending]

    def separate(self, batch: int, candidates: Sequence[int], split: int | None) -> None:
        """These share no work after all, so each is a chunk. On `split`, they are handed back."""
        running, apart = self._running[batch], set(candidates)

        def separated(chunks: Chunks) -> Chunks:
            together = filter(None, (tuple(c for c in each if c not in apart) for each in chunks))
            return *together, *((c,) for each in chunks for c in each if c in apart)

        if new := {(running.job, each) for each in candidates} - self._apart:
            self._apart |= new
            for backlog in self._take_out(running.job, apart):
                self._requeue(backlog, separated(backlog.chunks), list(backlog.splits))
        for backlog, _ in running.taken:
            if split is not None and apart.issubset(backlog.candidates):
                undone = [each for each in candidates if (each, split) in running.pending]
                running.pending -= {(each, split) for each in undone}
                if undone:
                    self._requeue(backlog, tuple((each,) for each in undone), [split])

    def _take_out(self, job: Any, candidates: set[int]) -> list[_Backlog]:
        waiting = (backlog for *_, backlog in self._heap if backlog.job is job)
        taken = dict.fromkeys(
            each for each in waiting if not candidates.isdisjoint(each.candidates)
        )
        self._heap = [entry for entry in self._heap if entry[2] not in taken]
        heapq.heapify(self._heap)
        for backlog in taken:
            self._count(backlog, -len(backlog.splits))
        return list(taken)

    def pending(self, batch: int) -> set[tuple[int, int]]:
        return self._running[batch].pending

    def current(self, batch: int) -> tuple[int, int] | None:
        """The fit that a batch is at."""
        running = self._running[batch]
        task = running.current()
        return (running.left_of(*task)[0][0], task[1]) if task else None

    def forgive_losses(self, job: Any, candidate: int, split: int) -> None:
        """A fit that gets on may lose any number of workers."""
        del self._mishaps[job, candidate, split, "lost"]

    def end(self, event: Ended) -> list[GivenUp]:
        """Queue again what a batch left undone. Only its current task can be at fault."""
        running = self._running.pop(event.batch)
        current = running.current()
        if current is None:
            return []
        backlog, split = current
        self._take_back_all_but(running, backlog, split)
        if event.how != "done":
            return self._blame(backlog, running.left_of(backlog, split), split, event)
        self._requeue(backlog, running.left_of(backlog, split), [split])
        return []

    def _reclaim(self, running: ScheduledBatch, capacity: Capacity, now: float) -> None:
        """An overdue batch will stop after its current task, so the rest need not wait for that."""
        is_overdue = running.begun_at is not None and now - running.begun_at > 2 * capacity.patience
        if is_overdue and not running.is_cut_short and (current := running.current()):
            self._take_back_all_but(running, *current)
            running.is_cut_short = True

    def _take_back_all_but(
        self, running: ScheduledBatch, current: _Backlog, its_split: int
    ) -> None:
        for backlog, splits in running.taken:
            undone: dict[Chunks, list[int]] = {}
            for split in splits:
                chunks = running.left_of(backlog, split)
                if chunks and (backlog, split) != (current, its_split):
                    undone.setdefault(chunks, []).append(split)
            for chunks, left in undone.items():
                self._requeue(backlog, chunks, left)
        running.taken = [(current, [its_split])]
        running.pending &= {(each, its_split) for each in current.candidates}

    def _blame(self, backlog: _Backlog, chunks: Chunks, split: int, event: Ended) -> list[GivenUp]:
        first = chunks[0][0]
        key = (backlog.job, first, split, event.how)
        if event.how == "lost" and self._mishaps[key] + 1 < _MOST_LOSSES:
            self._mishaps[key] += 1
            self._requeue(backlog, chunks, [split])
        elif len(backlog.candidates) > 1:  # which of them it was shows when each runs alone
            for candidate in itertools.chain.from_iterable(chunks):
                self._requeue(backlog, ((candidate,),), [split])
        elif event.how == "crash" and self._mishaps[key] < self._retries:
            self._mishaps[key] += 1
            self._requeue(backlog, chunks, [split])
        else:
            kind: Literal["crash", "timeout"] = "timeout" if event.how == "timeout" else "crash"
            times = f"lost {_MOST_LOSSES} times; at the last, " * (event.how == "lost")
            return [GivenUp(backlog.job, first, split, kind, times + event.detail)]
        return []

    def _requeue(self, origin: _Backlog, chunks: Chunks, splits: list[int]) -> None:
        backlog = replace(origin, chunks=chunks, splits=deque(splits), has_started=False)
        self._count(backlog, len(splits))
        self._push(backlog, (-1 if backlog.in_split_order else 0, backlog.position, splits[0]))

    def _count(self, backlog: _Backlog, n_splits: int) -> None:
        self._n_tasks += n_splits
        self._n_chunks += n_splits * len(backlog.chunks)

    def _push(self, backlog: _Backlog, rank: tuple[float, ...]) -> None:
        heapq.heappush(self._heap, (rank, next(self._ids), backlog))

    def _rank(self, backlog: _Backlog, capacity: Capacity) -> tuple[float, ...]:
        """Untried candidates first, then those still on their first split, then the longest."""
        if backlog.in_split_order:
            return (0, backlog.splits[0], backlog.position)
        seconds = self.costs.measured(backlog.cost_key, backlog.candidates)
        if capacity.slots == 1 or seconds is None:
            return (capacity.slots > 1 and backlog.has_started, backlog.position, backlog.splits[0])
        return (2, -seconds, backlog.position)

    def _peek(self, capacity: Capacity) -> _Backlog:
        while True:  # ranks go stale as costs are learnt, and are mended as they surface
            stored, tiebreak, backlog = self._heap[0]
            rank = self._rank(backlog, capacity)
            if rank == stored:
                return backlog
            heapq.heapreplace(self._heap, (rank, tiebreak, backlog))

    def _threads_in_use(self) -> int:
        return sum(each.threads for each in self._running.values())

    def _has_room(self, capacity: Capacity) -> bool:
        most_threads = max(capacity.slots, capacity.cores * capacity.nodes)
        return len(self._running) < capacity.slots and self._threads_in_use() < most_threads

    def _ends_together(self, capacity: Capacity, now: float) -> bool:
        """Whether the remainder should share the cores now, and not have a round to itself."""
        if self._n_tasks + len(self._running) > capacity.slots + capacity.overflow:
            return False
        backlog = self._peek(capacity)
        if len(backlog.chunks) > 1 or min(backlog.most_threads, capacity.cores) > 1:
            return False  # it will be divided, or given threads
        if (
            self.costs.measured(backlog.cost_key, backlog.candidates) or math.inf
        ) < capacity.long_seconds:
            return False
        for running in self._running.values():
            backlog = running.taken[0][0]
            seconds = self.costs.measured(backlog.cost_key, backlog.candidates)
            spent = 0 if running.begun_at is None else now - running.begun_at
            is_early = spent > capacity.long_seconds if seconds is None else spent < seconds / 2
            if not is_early or running.threads > 1:
                return False
        return True

    def _next_batch(self, capacity: Capacity, now: float) -> ScheduledBatch:
        while self._divide(self._peek(capacity), capacity, now):
            pass
        at_once = min(self._n_chunks + len(self._running), max(capacity.slots, 1))
        free = capacity.cores * capacity.nodes - self._threads_in_use()
        on_a_node = math.ceil(at_once / capacity.nodes)
        first = self._peek(capacity)
        threads = max(1, min(capacity.cores // on_a_node, free))
        if (most := min(first.most_threads, capacity.cores)) > threads:
            n_due = math.ceil(self._slots_due(first, capacity, now) - _TOLERATED_EXCESS)
            threads = max(threads, min(most, n_due))
        each = self.costs.estimated(first.cost_key, first.candidates)
        seconds_left = each and each * self._n_chunks / len(first.chunks)
        has_idle_slots = self._n_tasks + len(self._running) < capacity.slots
        taken = self._take_tasks(first, capacity)
        may_hand_back = has_idle_slots and any(len(e.chunks) < len(e.candidates) for e, _ in taken)
        batch = ScheduledBatch(
            next(self._ids), first.job, taken, threads, on_a_node, may_hand_back, seconds_left
        )
        for backlog, splits in taken:
            batch.pending.update(itertools.product(backlog.candidates, splits))
        self._running[batch.id] = batch
        return batch

    def _take_tasks(self, first: _Backlog, capacity: Capacity) -> list[tuple[_Backlog, list[int]]]:
        """One task, or several short ones; but an even share, unless that is next to nothing."""
        if first.in_split_order:
            return [(first, self._take_splits(first, 1, capacity))]
        is_unknown = self.costs.estimated(first.cost_key, first.candidates) is None
        is_divisible = len(first.chunks) > 1  # then the tasks that are left over will be divided
        if is_unknown and len(self._heap) == 1 and capacity.batch_seconds and not is_divisible:
            # Folds of one candidate cost alike. If they prove long, the surplus comes back.
            share = math.ceil(self._n_tasks / max(capacity.slots - len(self._running), 1))
            return [(first, self._take_splits(first, min(share, _MOST_ON_TRUST), capacity))]
        tasks: list[tuple[_Backlog, list[int]]] = []
        share = (math.floor if is_divisible else math.ceil)(self._n_tasks / max(capacity.slots, 1))
        spent = 0.0
        while self._heap and (backlog := self._peek(capacity)).job is first.job:
            seconds = self.costs.estimated(backlog.cost_key, backlog.candidates) or math.inf
            affordable = (capacity.batch_seconds - spent) // seconds
            trifling = (capacity.batch_seconds / 20 - spent) // seconds
            count = int(max(min(affordable, share), trifling, 0 if tasks else 1))
            if count == 0:
                break
            splits = self._take_splits(backlog, count, capacity)
            tasks.append((backlog, splits))
            share, spent = share - len(splits), spent + seconds * len(splits)
            if spent >= capacity.batch_seconds:
                break
        return tasks

    def _take_splits(self, backlog: _Backlog, count: int, capacity: Capacity) -> list[int]:
        """From the backlog at the top of the heap."""
        heapq.heappop(self._heap)
        splits = [backlog.splits.popleft() for _ in range(min(count, len(backlog.splits)))]
        self._count(backlog, -len(splits))
        backlog.has_started = True
        if backlog.splits:
            self._push(backlog, self._rank(backlog, capacity))
        return splits

    def _divide(self, backlog: _Backlog, capacity: Capacity, now: float) -> bool:
        """Cut the next task into pieces if, left whole, it would keep other slots idle."""
        if (n_chunks := len(backlog.chunks)) == 1:
            return False
        n_due = self._slots_due(backlog, capacity, now)
        if backlog.most_threads == 1 and self._is_cheap_to_divide(backlog, capacity):
            n_due *= 2  # small pieces make up for costs that vary by split
        n_pieces = math.ceil(n_due - _TOLERATED_EXCESS)
        if n_pieces <= min(backlog.most_threads, capacity.cores):
            return False
        if n_pieces > 2 and self.costs.measured(backlog.cost_key, backlog.candidates) is None:
            # Pieces of unknown cost are uneven. Those left for a second round even out the first.
            n_pieces = round(1.5 * n_due) if 3 * n_due <= n_chunks else n_chunks
        splits = self._take_splits(backlog, 1, capacity)
        weights = [self._seconds(backlog, each) for each in backlog.chunks]
        cuts = _even_cuts(weights, min(n_pieces, n_chunks))
        for start, stop in itertools.pairwise(cuts):
            self._requeue(backlog, backlog.chunks[start:stop], splits)
        return True

    def _is_cheap_to_divide(self, backlog: _Backlog, capacity: Capacity) -> bool:
        is_long = self._seconds(backlog, backlog.candidates) > capacity.batch_seconds
        return is_long and self.costs.share_saved(backlog.cost_key, backlog.candidates[0]) < 0.2

    def _slots_due(self, backlog: _Backlog, capacity: Capacity, now: float) -> float:
        """How many its next task would need, to end with the rest of the work."""
        is_plenty = self._n_chunks >= 2 * capacity.slots * len(backlog.chunks)
        seconds = self._seconds(backlog, backlog.candidates)
        if capacity.slots == 1 or is_plenty or seconds < capacity.batch_seconds / 20:
            return 0
        return seconds * capacity.slots / self._seconds_outstanding(now)

    def _seconds(self, backlog: _Backlog, candidates: Sequence[int]) -> float:
        return self.costs.estimated(backlog.cost_key, candidates) or len(candidates)

    def _seconds_outstanding(self, now: float) -> float:
        total = sum(
            self._seconds(each, each.candidates) * len(each.splits) for *_, each in self._heap
        )
        return total + sum(self._seconds_left(each, now) for each in self._running.values())

    def _seconds_left(self, running: ScheduledBatch, now: float) -> float:
        """Since it was last heard of, or since it began: shared fits report all at once."""
        left = self._seconds(running.taken[0][0], [each for each, _ in running.pending])
        if running.heard_at is None or running.begun_at is None:
            return left
        whole = sum(self._seconds(e, e.candidates) * len(splits) for e, splits in running.taken)
        return max(0, min(left + running.heard_at, whole + running.begun_at) - now)


def _even_cuts(weights: list[float], n_pieces: int) -> list[int]:
    """Where to cut a row of chunks, its ends included. There is at least one cut inside."""
    before = [0.0, *itertools.accumulate(weights)]
    middles = [(a + b) / 2 for a, b in itertools.pairwise(before)]
    inner = (bisect.bisect(middles, before[-1] * n / n_pieces) for n in range(1, n_pieces))
    return sorted({0, len(weights), *(min(max(each, 1), len(weights) - 1) for each in inner)})
