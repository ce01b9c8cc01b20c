"""Each public function on three sizes, beside its counterpart at the better of its `n_jobs`."""

import contextlib
import functools
import time
import tracemalloc
import warnings

import numpy as np
from sklearn import datasets, model_selection
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import foldpar
from common import main, show, target
from foldpar.bench import sides
from foldpar.bench.timing import measure

SIZES = (150, 3000, 30_000)
ROUNDS = 3  # the sides take turns, and each keeps its best
TREE = DecisionTreeClassifier(max_depth=4, max_features=0.3, random_state=0)
GRID = {"min_samples_leaf": [1, 5, 10, 20]}


def fit_tree(fold):
    model = clone(TREE).set_params(**fold.params)
    return model.fit(fold.X_train, fold.y_train).score(fold.X_test, fold.y_test)


def calls(library, X, y, **where):
    """By name, a call that returns numbers. scikit-learn does its nearest equivalent."""

    def score(model=TREE, **options):
        return library.cross_val_score(model, X, y, **options, **where)

    def search(kind, **options):
        return kind(TREE, GRID, **options, **where).fit(X, y).cv_results_["mean_test_score"]

    sizes = {"param_name": "min_samples_leaf", "param_range": GRID["min_samples_leaf"]}
    resamples = {"n_resamples": 20, "random_state": 0}
    both = {
        "cross_validate": lambda: library.cross_validate(TREE, X, y, **where)["test_score"],
        "cross_val_score": score,
        "cross_val_predict": lambda: library.cross_val_predict(TREE, X, y, **where),
        "GridSearchCV": lambda: search(library.GridSearchCV),
        "RandomizedSearchCV": lambda: search(library.RandomizedSearchCV, n_iter=3, random_state=0),
        "learning_curve": lambda: library.learning_curve(TREE, X, y, **where)[2],
        "validation_curve": lambda: library.validation_curve(TREE, X, y, **sizes, **where),
        "permutation_test_score": lambda: library.permutation_test_score(
            TREE, X, y, n_permutations=6, **where
        )[1],
    }
    if library is model_selection:
        return both | {
            "run_folds": score,
            "search_folds": lambda: search(library.GridSearchCV, refit=False),
            "compare": lambda: [score(TREE), score(GaussianNB())],
            "bootstrap_score": lambda: score(
                cv=foldpar.Bootstrap(**resamples), scoring="balanced_accuracy"
            ).mean(),
        }
    return both | {
        "run_folds": lambda: foldpar.run_folds(fit_tree, X, y, **where)["test_score"],
        "search_folds": lambda: foldpar.search_folds(fit_tree, GRID, X, y, **where).cv_results_[
            "mean_test_score"
        ],
        "compare": lambda: [
            each["test_score"]
            for each in foldpar.compare(
                {"a": TREE, "b": GaussianNB()}, X, y, **where
            ).results.values()
        ],
        "bootstrap_score": lambda: foldpar.bootstrap_score(
            TREE, X, y, method="oob", scoring="balanced_accuracy", **resamples, **where
        ),
    }


NAMES = list(calls(foldpar, None, None))


def table(n_rows):
    warnings.simplefilter("ignore")
    return datasets.make_classification(n_rows, 20, n_informative=8, random_state=0)


def sweep(library, **where):
    """For each size and function: the best warm seconds, and a checksum of its numbers."""
    for call in calls(library, *table(SIZES[1]), **where).values():
        call()  # starts the workers, and makes their imports
    found = []
    for n_rows in SIZES:
        for call in calls(library, *table(n_rows), **where).values():
            seconds = []
            while len(seconds) < 3 or sum(seconds) < 0.3:
                started = time.perf_counter()
                numbers = np.ravel(call())
                seconds.append(time.perf_counter() - started)
            found.append([np.median(seconds[1:]), numbers @ np.arange(1, len(numbers) + 1)])
    return np.reshape(found, (len(SIZES), -1, 2))


def once(side):
    """`measure` would repeat the job, which here does its own timing."""

    @contextlib.contextmanager
    def cached():
        with side() as job:
            yield functools.cache(job)

    return measure(cached).scores


def every_side(call):
    """scikit-learn serially and on all cores, then foldpar locally and on Dask."""
    peers = [sides.with_sklearn(call, n_jobs) for n_jobs in (1, -1)]
    return [once(s) for s in (*peers, sides.with_foldpar(call), sides.with_foldpar_on_dask(call))]


def warm():
    rounds = np.array([every_side(sweep) for _ in range(ROUNDS)])
    for each in rounds[0]:
        np.testing.assert_allclose(each[..., 1], rounds[0, 0, ..., 1], rtol=1e-9)
    serial, parallel, local, on_dask = rounds[..., 0].min(axis=0)
    best = np.minimum(serial, parallel)
    rows = [
        [
            name,
            *(
                f"{1000 * b:.0f}, {t / b:.2f}, {d / b:.2f}"
                for b, t, d in zip(*columns, strict=True)
            ),
        ]
        for name, *columns in zip(NAMES, best.T, local.T, on_dask.T, strict=True)
    ]
    title = "Warm: scikit-learn's ms, then foldpar's time over that, locally and on Dask"
    show(title, ["", *(f"{each:,} rows" for each in SIZES)], rows)
    for size, here, there in zip(SIZES, local - best, on_dask - best, strict=True):
        target(f"most ms added locally, {size:,} rows", 1000 * here.max(), at_most=15)
        target(f"most ms added on Dask, {size:,} rows", 1000 * there.max(), at_most=50)


def cold():
    def first_call(name, library, **where):
        call = calls(library, *table(SIZES[1]), **where)[name]
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    rows = [
        [name, *(f"{each:.2f}" for each in every_side(functools.partial(first_call, name)))]
        for name in NAMES
    ]
    header = ["", "n_jobs=1", "n_jobs=-1", "foldpar", "on Dask"]
    show(f"Cold: seconds of a process's first call, {SIZES[1]:,} rows", header, rows)


def memory():
    def peaks(n_rows, library, **where):
        found = []
        for call in calls(library, *table(n_rows), **where).values():
            call()  # for its imports
            tracemalloc.start()
            call()
            found.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        return found

    # On the serial backend, one process holds both the caller's share and a worker's.
    usual, large = (
        once(sides.with_foldpar(functools.partial(peaks, size), "serial")) for size in SIZES[1:]
    )
    theirs = once(sides.with_sklearn(functools.partial(peaks, SIZES[2]), 1))
    rows = [
        [name, *(f"{each:.1f}" for each in sizes)]
        for name, *sizes in zip(NAMES, usual, large, theirs, strict=True)
    ]
    header = ["", *(f"{each:,} rows" for each in SIZES[1:]), "scikit-learn, the latter"]
    show("Peak MB allocated", header, rows)
    target("worst growth in memory for ten times the rows", (large / usual).max(), at_most=10)


if __name__ == "__main__":
    main(warm, cold, memory)
