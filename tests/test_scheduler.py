"""The scheduler's decisions, without any process."""

import heapq
import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldpar.backends.protocol import Capacity, Ended
from foldpar.engine.scheduler import Scheduler


def units_of(dispatch):
    return [
        (each, split) for bundle, splits in dispatch.tasks for split in splits for each in bundle
    ]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    shapes=st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=4), min_size=1, max_size=4),
    n_splits=st.integers(1, 6),
    retries=st.integers(0, 2),
    random=st.randoms(use_true_random=False),
)
def test_every_candidate_and_fold_ends_exactly_once(shapes, n_splits, retries, random):
    scheduler, numbers, ended, running = Scheduler(retries), itertools.count(), Counter(), {}
    for shape in shapes:
        chunks = [[next(numbers) for _ in range(size)] for size in shape]
        scheduler.add(random.choice("ab"), "cost key", chunks, range(n_splits))
    everything = list(itertools.product(range(next(numbers)), range(n_splits)))
    for now in range(5000):
        if scheduler.is_idle:
            break
        is_calm = now > 60
        slots = 3 if is_calm else random.randint(0, 5)
        capacity = Capacity(slots, cores=4, overflow=max(slots - 1, 0))
        running |= {each.id: units_of(each) for each in scheduler.dispatch(capacity, now)}
        if running:
            scheduler.hear(random.choice(sorted(running)), now)
            batch = min(running) if is_calm else random.choice(sorted(running))
            units = running.pop(batch)
            scheduler.hear(batch, now)
            for unit in units if is_calm else 2 * units[: random.randint(0, len(units))]:
                ended[unit] += scheduler.finish(
                    batch, *unit, 1 if is_calm else random.choice([1e-4, 3])
                )
            if not is_calm and random.random() < 0.3:
                scheduler.separate(batch, [units[-1][0]], random.choice([None, units[-1][1]]))
            if not is_calm and random.random() < 0.2:
                unit = random.choice(sorted(everything))
                for job in "ab":
                    scheduler.withdraw(job, {unit})
                ended[unit] = 1
            how = "done" if is_calm else random.choice(["done", "crash", "timeout", "lost"])
            ended.update((each.candidate, each.split) for each in scheduler.end(Ended(batch, how)))
            assert not scheduler.finish(batch, *units[-1], 1)
    assert ended == Counter(everything)


def simulate(bundles, n_splits, seconds, capacity):
    """The time that it all takes, and every dispatch. Each batch has a core to itself."""
    scheduler, now, finishing, dispatches = Scheduler(0), 0.0, [], []
    for chunks in bundles:
        scheduler.add("job", "job", chunks, range(n_splits))
    while not scheduler.is_idle:
        for each in scheduler.dispatch(capacity, now):
            scheduler.hear(each.id, now)
            dispatches.append((now, each))
            end, units = now, []
            for bundle, split in [(bundle, s) for bundle, splits in each.tasks for s in splits]:
                if end - now <= capacity.patience:
                    end += sum(map(seconds, bundle))
                    units += [(candidate, split) for candidate in bundle]
            heapq.heappush(finishing, (end, each.id, units))
        now = min(finishing[0][0], now + 0.5)
        if now == finishing[0][0]:
            _, batch, units = heapq.heappop(finishing)
            for unit in units:
                scheduler.finish(batch, *unit, seconds(unit[0]))
            scheduler.end(Ended(batch, "done"))
    return now, dispatches


def test_a_slow_candidate_does_not_run_alone_at_the_end():
    def seconds(candidate):
        return 20 if candidate == 29 else 1

    took, _ = simulate([[[each]] for each in range(30)], 5, seconds, Capacity(4))
    assert took <= 1.05 * (29 * 5 + 100) / 4


@pytest.mark.parametrize("slots", [2, 4, 8, 64])
def test_one_scaler_before_100_candidates_fills_the_slots(slots):
    took, _ = simulate([[[each] for each in range(100)]], 5, lambda _: 1, Capacity(slots))
    assert took <= 1.2 * 500 / slots


def test_short_tasks_are_batched():
    _, dispatches = simulate([[[0]]], 10_000, lambda _: 0.001, Capacity(2))
    assert len(dispatches) < 150


@pytest.mark.parametrize(
    ("seconds", "overflow", "long", "last_start"),
    [(9, 1, 1, 9), (9, 0, 1, 18), (0.5, 1, 1, 1), (9, 1, 10, 18)],
)
def test_the_remainder_of_long_folds_runs_together(seconds, overflow, long, last_start):
    capacity = Capacity(2, 2, overflow=overflow, long_seconds=long)
    _, dispatches = simulate([[[0]]], 5, lambda _: seconds, capacity)
    assert dispatches[-1][0] == last_start


def test_spare_cores_become_threads():
    _, dispatches = simulate([[[0]]], 5, lambda _: 1, Capacity(16, 16))
    assert [each.threads for _, each in dispatches] == [3] * 5


def test_tasks_batched_behind_a_slow_one_are_taken_back():
    scheduler = Scheduler(0)
    scheduler.costs.learn("job", None, 1e-4)
    scheduler.add("job", "job", [[0]], range(4))
    (first,) = scheduler.dispatch(Capacity(2), 0)
    scheduler.hear(first.id, 0)
    scheduler.finish(first.id, 0, 0, 1e-4)
    assert scheduler.dispatch(Capacity(2), 0.1) == []
    assert [units_of(each) for each in scheduler.dispatch(Capacity(2), 1)] == [[(0, 2), (0, 3)]]


def test_a_lost_node_uses_up_no_retry():
    scheduler = Scheduler(retries=1)
    scheduler.add("job", "job", [[0]], [0])
    verdicts = []
    for how in ("lost", "crash", "lost", "lost", "crash"):
        (dispatch,) = scheduler.dispatch(Capacity(1), 0)
        verdicts.append(len(scheduler.end(Ended(dispatch.id, how))))
    assert verdicts == [0, 0, 0, 0, 1]


def test_a_last_task_that_can_use_threads_gets_them_and_stays_whole():
    scheduler = Scheduler(0)
    scheduler.add("job", "job", [[0], [1], [2], [3]], range(5), most_threads=4)
    batches = scheduler.dispatch(Capacity(16, cores=16), 0)
    assert [(len(each.tasks[0][0]), each.threads) for each in batches] == [(4, 3)] * 5


def test_a_bundle_is_cut_by_what_its_candidates_cost_alone():
    scheduler, capacity, alone = Scheduler(0), Capacity(2), [1, 1, 1, 3]
    scheduler.add("job", "job", [[0], [1], [2], [3]], range(3))
    for batch in scheduler.dispatch(capacity, 0):
        for candidate, split in units_of(batch):  # the first is charged with the shared work
            scheduler.finish(batch.id, candidate, split, 3 * (candidate == 0), alone[candidate])
        scheduler.end(Ended(batch.id, "done"))
    assert sorted(each.tasks[0][0] for each in scheduler.dispatch(capacity, 3)) == [(0, 1, 2), (3,)]
