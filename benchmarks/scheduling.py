"""Searches where nothing is shared: uneven costs, many tiny fits, wide clusters, nesting."""

import contextlib
import functools
import tempfile
import time
import tracemalloc

import numpy as np
from sklearn import datasets
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.tree import DecisionTreeClassifier

import foldpar
from common import main, ratio, show, target
from foldpar import machine
from foldpar.bench import sides
from foldpar.bench.timing import measure

X, y = np.zeros((100, 1)), np.arange(100.0)


class Opaque(BaseEstimator):
    """Uses `work` seconds of a core, and sleeps for `rest`."""

    def __init__(self, work=0.0, rest=0.0, setting=0):
        self.work, self.rest, self.setting = work, rest, setting

    def fit(self, X, y):
        until = time.process_time() + self.work
        while time.process_time() < until:
            sum(range(1000))
        time.sleep(self.rest)
        return self

    def score(self, X, y):
        return self.work + self.setting


def uneven():
    costs = [0.02, 0.05, 0.02, 0.1, 0.05, 0.2, 0.02, 0.1, 0.05, 1.0]
    job = sides.Workload(Opaque(), X, y, 5, {"work": costs})
    theirs, ours = measure(sides.with_sklearn(job, -1)), measure(sides.with_foldpar(job))
    target("uneven costs, against scikit-learn", ratio(theirs, ours), at_least=1)
    target("uneven costs, efficiency", 5 * sum(costs) / machine.cores() / ours.warm, at_least=0.9)


def tiny_fits():
    def job(n_fits):
        grid = {"constant": list(range(n_fits // 5))}
        return sides.Workload(DummyRegressor(strategy="constant"), X, y, 5, grid)

    def callers_share(n_fits):
        started = time.process_time()
        job(n_fits)(foldpar, executor="local")
        seconds = time.process_time() - started
        tracemalloc.start()
        job(n_fits)(foldpar, executor="local")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak / 1e6

    few, many = (
        measure(lambda n=n: contextlib.nullcontext(functools.partial(callers_share, n))).scores
        for n in (1000, 10_000)
    )
    rows = [[f"{n:,}", *(f"{v:.2f}" for v in each)] for n, each in ((1000, few), (10_000, many))]
    show("The caller's own cost", ["fits", "CPU seconds", "MB"], rows)
    target("caller's time for 10 times the fits", many[0] / few[0], at_most=15)
    target("caller's memory for 10 times the fits", many[1] / few[1], at_most=15)
    # Serial is scikit-learn's best here: for workers, it pickles the whole grid with every task.
    theirs, ours = (
        measure(sides.with_sklearn(job(10_000), 1)),
        measure(sides.with_foldpar(job(10_000))),
    )
    target("10,000 tiny fits, against scikit-learn", ratio(theirs, ours), at_least=1)


def wide_cluster():
    seconds = 5
    job = sides.Workload(Opaque(rest=seconds), X, y, 5, {"setting": range(10)})
    found = measure(sides.with_foldpar_on_dask(job, n_workers=2, threads_per_worker=25))
    print(f"Starting 50 slots on this machine took {found.cold - found.warm:.0f} s.\n")
    target(
        "simulated: 50 sleeping fits on 50 slots, over one fit", found.warm / seconds, at_most=1.15
    )


def nested():
    def job(library, inner=None, **outer):
        tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": range(3, 13)}
        search = library.GridSearchCV(tree, grid, n_jobs=inner)
        return library.cross_val_score(search, *datasets.load_digits(return_X_y=True), **outer)

    placements = [
        sides.with_sklearn(job, -1),
        sides.with_sklearn(functools.partial(job, inner=-1), 1),
    ]
    theirs = min(map(measure, placements), key=lambda each: each.warm)
    target(
        "nested, against the better placement",
        ratio(theirs, measure(sides.with_foldpar(job))),
        at_least=1,
    )


def checkpoint():
    job = sides.Workload(Opaque(work=0.01), X, y, 5, {"setting": range(100)})

    def stored(library, **_):
        with tempfile.TemporaryDirectory() as folder:
            return job(library, executor=foldpar.Executor(checkpoint=folder))

    cost = ratio(measure(sides.with_foldpar(stored)), measure(sides.with_foldpar(job))) - 1
    target("a checkpoint's cost on 10 ms fits, %", 100 * cost, at_most=5)


if __name__ == "__main__":
    main(uneven, tiny_fits, wide_cluster, nested, checkpoint)
