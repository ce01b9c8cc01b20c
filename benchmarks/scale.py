"""Whether sharing still pays on large tables and on many cores."""

import contextlib
import functools
import heapq
import threading
import time

import numpy as np
import psutil
from sklearn import datasets, model_selection
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import foldpar
from common import main, show, target
from foldpar.backends.protocol import Capacity, Ended
from foldpar.bench import sides
from foldpar.bench.timing import in_fresh_process
from foldpar.engine.scheduler import Scheduler
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.tree import SharingTree

LIMITS = {"max_depth": [None, 10, 20, 30], "min_samples_split": [2, 5, 10]}
USUAL_FOREST = {"n_estimators": [5, 10, 20], **LIMITS, "min_samples_leaf": [1, 2, 4]}
SMALL_FOREST = {"n_estimators": [2, 4, 8], "max_depth": [None, 10, 20], "min_samples_split": [2, 5]}
BOOSTING = {"n_estimators": [25, 50, 100], "max_depth": [3, 5, 7], "learning_rate": [0.05, 0.2]}
FOREST, BOOSTER = RandomForestClassifier(random_state=0), XGBClassifier(random_state=0)


def table(n_rows):
    return datasets.make_classification(n_rows, 20, n_informative=8, flip_y=0.05, random_state=3)


@contextlib.contextmanager
def peak_memory():
    """MB of this process and its workers, with pages that they share counted once."""
    peak, is_over = [0.0], threading.Event()

    def watch():
        while not is_over.wait(0.25):
            with contextlib.suppress(psutil.Error):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                peak[0] = max(peak[0], sum(each.memory_full_info().pss for each in family) / 1e6)

    (watcher := threading.Thread(target=watch)).start()
    yield peak
    is_over.set()
    watcher.join()


def warm_run(library, placement, model, grid, n_rows):
    sides.Workload(model, *table(200), 4, grid)(library, **placement)
    job = sides.Workload(model, *table(n_rows), 5, grid)
    with peak_memory() as peak:
        started = time.perf_counter()
        scores = job(library, **placement)
        seconds = time.perf_counter() - started
        time.sleep(0.3)
    return seconds, peak[0], np.array(scores)


def rows():
    ways = [(model_selection, {"n_jobs": -1}), (foldpar, {"executor": "local"})]
    equivalent = foldpar, {"executor": foldpar.Executor("local", share_work="equivalent")}
    found = []
    for name, *search in [("forest", FOREST, SMALL_FOREST), ("XGBoost", BOOSTER, BOOSTING)]:
        for n_rows in (1_000, 10_000, 100_000):
            peer, exact, *others = (
                in_fresh_process(functools.partial(warm_run, *way, *search, n_rows))
                for way in ways + [equivalent] * (name == "forest")
            )
            assert np.abs(peer[2] - exact[2]).max() <= sides.EQUAL
            ratios = [f"{peer[0] / each[0]:.1f}x" for each in (exact, *others)] + [""]
            times = [f"{each[0]:.2f}" for each in (peer, exact)]
            found.append(
                [
                    f"{name}, {n_rows:,} rows",
                    *times,
                    *ratios[:2],
                    f"{peer[1]:.0f}",
                    f"{exact[1]:.0f}",
                ]
            )
            target(f"{name} on {n_rows:,} rows", peer[0] / exact[0], at_least=1)
    header = [
        "",
        "scikit-learn s",
        "foldpar s",
        "ratio",
        "equivalent",
        "scikit-learn MB",
        "foldpar MB",
    ]
    show("Larger tables", header, found)


class Recorder:
    """Runs a task on one core and one split when it is first met, and remembers its records."""

    def __init__(self, model, grid, n_rows):
        self.model, self.rows = model, table(n_rows)
        self.candidates = list(model_selection.ParameterGrid(grid))

    @functools.cache  # noqa: B019
    def __call__(self, chosen):
        grid = [{name: [value] for name, value in self.candidates[each].items()} for each in chosen]
        records, split = [], foldpar.Holdout(0.2, random_state=0)
        executor = foldpar.Executor("serial", on_fold=records.append)
        with threadpool_limits(1):
            foldpar.GridSearchCV(self.model, grid, cv=split, refit=False, executor=executor).fit(
                *self.rows
            )
        return [(chosen[e.candidate], e.elapsed, e.fit_time + e.score_time) for e in records]


def simulate(bundles, recorded, n_slots):
    """foldpar's scheduler on five folds. Returns the time, and the share of it that slots work."""
    scheduler, capacity, now, busy, events = Scheduler(0), Capacity(n_slots), 0.0, 0.0, []
    for chunks in bundles:
        scheduler.add("job", "job", chunks, range(5))
    while not scheduler.is_idle:
        for batch in scheduler.dispatch(capacity, now):
            scheduler.hear(batch.id, end := now)
            for chosen, split in ((c, s) for c, splits in batch.tasks for s in splits):
                for candidate, seconds, alone in (
                    recorded(chosen) if end - now <= capacity.patience else ()
                ):
                    end += seconds
                    heapq.heappush(events, (end, 0, batch.id, (candidate, split, seconds, alone)))
            heapq.heappush(events, (end, 1, batch.id, ()))
            busy += end - now
        now, _, batch, outcome = heapq.heappop(events)
        scheduler.hear(batch, now)
        if outcome:
            scheduler.finish(batch, *outcome)
        else:
            scheduler.end(Ended(batch, "done"))
    return now, busy / (now * n_slots)


def slots():
    found = []
    for name, model, grid in [("forest", FOREST, USUAL_FOREST), ("XGBoost", BOOSTER, BOOSTING)]:
        recorded = Recorder(model, grid, 5000)
        candidates = [Candidate(model, each) for each in recorded.candidates]
        recorded((0, 1))
        shared = SharingTree(candidates, frozenset({("predict",)})).bundles()
        for n_slots in (16, 64):
            seconds, busy = simulate(shared, recorded, n_slots)
            plain, _ = simulate([((each,),) for each in range(len(candidates))], recorded, n_slots)
            found.append([f"{name}, {n_slots} slots", f"{plain / seconds:.2f}x", f"{busy:.0%}"])
            # With slots to spare both wait for the longest fit, which was recorded twice.
            target(f"{name} on {n_slots} slots, over no sharing", plain / seconds, at_least=0.95)
            if name == "forest":
                target(f"share of {n_slots} slots that are busy", busy, at_least=0.8)
    show("Simulated from recorded costs", ["", "against share_work=False", "slots busy"], found)


if __name__ == "__main__":
    main(rows, slots)
