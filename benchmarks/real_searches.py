"""Searches as people write them, against warm scikit-learn on every core.

A model transcribed the estimators and grids in real_searches.jsonl from public code, which was
found with words that name no estimator. The tables are not the authors', whose sizes are unknown.
"""

import contextlib
import functools
import json
import math
import pydoc
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn import datasets, model_selection
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale

import foldpar
from common import main, show, target
from foldpar.bench import sides
from foldpar.bench.timing import Timing, in_fresh_process

SEARCHES = list(map(json.loads, Path(__file__).with_suffix(".jsonl").read_text().splitlines()))
MOST_TREES, MOST_ROUNDS, MOST_SVM_ROWS, MOST_FOLDS = 40, 100, 500, 5  # to keep the run short
KINDS = {  # with the words in their classes' names, and the target
    "forests": (("Forest", "ExtraTrees"), 6),
    "SVC, SVR": (("svm.SV",), 2),
    "logistic regression, lasso": (("Logistic", "Lasso"), 1.5),
    "XGBoost, LightGBM": (("XGB", "LGBM"), 1.8),
    "neighbours": (("Neighbors",), 3),
    "decision trees": (("DecisionTree",), 3),
    "others": (("",), 1),
}
HAVE_EQUIVALENTS = ("forests", "decision trees", "logistic regression, lasso")


@functools.cache
def tables():
    pixels, digit = datasets.load_digits(return_X_y=True)
    X, y = datasets.make_classification(3000, 14, n_informative=7, flip_y=0.08, random_state=7)
    cancer, diabetes = datasets.load_breast_cancer, datasets.load_diabetes
    return {
        "classification": [
            (X.round(1), y),
            cancer(return_X_y=True),
            (pixels[-1000:], digit[-1000:] // 5),
        ],
        "regression": [
            datasets.make_friedman1(1500, noise=1, random_state=7),
            diabetes(return_X_y=True),
        ],
    }


def kind_of(search):
    last = search["steps"][-1][1]
    return next(kind for kind, (words, _) in KINDS.items() if any(each in last for each in words))


def estimator(path, params):
    model = pydoc.locate(path)(**params)
    quiet = {"n_jobs": 1, "verbose": -1} if "LGBM" in path else {}  # else it takes every core
    return model.set_params(
        **quiet, **{"random_state": 0} if "random_state" in model.get_params() else {}
    )


def model_and_grid(search):
    """Ensembles' sizes are scaled down together."""
    steps = [(name, estimator(*rest)) for name, *rest in search["steps"]]
    model, last = Pipeline(steps) if search["pipeline"] else steps[0][1], steps[-1][1]
    sizes = [v for grid in search["grid"] for k, v in grid.items() if k.endswith("n_estimators")]
    sizes = [n for each in sizes for n in (each["args"] if isinstance(each, dict) else each)]
    own = getattr(last, "n_estimators", None) or 100
    factor = min(
        1, (MOST_TREES if kind_of(search) == "forests" else MOST_ROUNDS) / max(sizes or [own])
    )
    if hasattr(last, "n_estimators"):
        last.n_estimators = math.ceil(own * factor)

    def value(name, given):
        if isinstance(given, dict) and "class" in given:
            return estimator(given["class"], given["params"])
        return math.ceil(given * factor) if name.endswith("n_estimators") else given

    def values(name, given):
        if isinstance(given, dict):
            return getattr(stats, given["dist"])(*(value(name, each) for each in given["args"]))
        return [value(name, each) for each in given]

    return model, [{name: values(name, each) for name, each in e.items()} for e in search["grid"]]


def rows_of(number):
    search = SEARCHES[number]
    X, y = (choice := tables()[search["task"]])[number % len(choice)]
    step = math.ceil(len(y) / MOST_SVM_ROWS) if kind_of(search) == "SVC, SVR" else 1
    return scale(X[::step]), y[::step]


def timed(number, library, placement):
    search, rows = SEARCHES[number], rows_of(number)
    options = {"cv": min(search["cv"], MOST_FOLDS), "scoring": search["scoring"], "refit": False}
    options |= {"n_iter": search["n_iter"], "random_state": 0} if search["n_iter"] else {}
    kind = library.RandomizedSearchCV if search["n_iter"] else library.GridSearchCV
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 0.5:
        run, started = kind(*model_and_grid(search), **options, **placement), time.perf_counter()
        found = run.fit(*rows).cv_results_
        seconds.append(time.perf_counter() - started)
    scores = np.array([found[key] for key in sorted(found) if key.startswith("split")])
    return Timing(seconds[0], statistics.median(seconds), scores)


def side(numbers, library, on_dask=False, share_work=True):
    """In a fresh process. Its workers are started, and import each estimator, before the clock."""
    warnings.simplefilter("ignore")
    with sides.dask_client() if on_dask else contextlib.nullcontext("local") as backend:
        executor = foldpar.Executor(backend, share_work=share_work)
        placement = {"executor": executor} if library is foldpar else {"n_jobs": -1}
        for number in {SEARCHES[each]["steps"][-1][1]: each for each in numbers}.values():
            X, y = rows_of(number)
            model = model_and_grid(SEARCHES[number])[0]
            library.cross_val_score(model, X[::3], y[::3], cv=4, **placement)
        executor = foldpar.Executor(backend if on_dask else "auto", share_work=share_work)
        placement = {"executor": executor} if library is foldpar else placement
        return {number: timed(number, library, placement) for number in numbers}


def searches():
    def measured(numbers, *arguments, **options):
        return in_fresh_process(functools.partial(side, numbers, *arguments, **options))

    def gain(ours, numbers):
        return statistics.geometric_mean(peer[each].warm / ours[each].warm for each in numbers)

    every = list(range(len(SEARCHES)))
    by_kind = {kind: [n for n in every if kind_of(SEARCHES[n]) == kind] for kind in KINDS}
    peer, local = measured(every, model_selection), measured(every, foldpar)
    cut = [number for kind in HAVE_EQUIVALENTS for number in by_kind[kind]]
    equivalent = measured(cut, foldpar, share_work="equivalent")
    on_dask = measured(every, foldpar, on_dask=True)
    for number in every:
        gap = max(each[number].gap_to(peer[number]) for each in (local, on_dask))
        assert gap <= sides.EQUAL, f"the scores of search {number} differ by {gap}"
    rows = []
    for kind, numbers in (by_kind | {"all": every}).items():
        ratios = [peer[each].warm / local[each].warm for each in numbers]
        theirs, ours = (sum(each[n].warm for n in numbers) for each in (peer, local))
        figures = (
            gain(local, numbers),
            min(ratios),
            max(ratios),
            theirs / ours,
            gain(on_dask, numbers),
        )
        more = f"{gain(equivalent, numbers):.1f}x" if kind in HAVE_EQUIVALENTS else ""
        rows.append([kind, str(len(numbers)), *(f"{each:.1f}x" for each in figures), more])
        target(kind, gain(local, numbers), at_least=KINDS[kind][1] if kind in KINDS else 3)
    header = ["", "searches", "foldpar", "least", "most", "summed time", "on Dask", "equivalent"]
    show("Geometric mean of scikit-learn's time over foldpar's", header, rows)
    target("all, by summed time", theirs / ours, at_least=3)
    long = [each for each in every if peer[each].warm > 0.2]
    target("the least of those over 0.2 s", min(gain(local, [each]) for each in long), at_least=1)
    target("forests, equivalent", gain(equivalent, by_kind["forests"]), at_least=10)


if __name__ == "__main__":
    main(searches)
