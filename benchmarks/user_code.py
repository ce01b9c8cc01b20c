"""What the user's code and its globals cost, beside scikit-learn's n_jobs=2, at two sizes."""

import contextlib
import functools
import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import foldpar
from common import main, ratio, show, target
from foldpar.bench import sides
from foldpar.bench.timing import measure

LOOKUP = """
TABLE = {{f"word{{number}}": number for number in range({size})}}
def scaled(X):
    return X * TABLE["word7"]
"""
LOADER = """
import functools, time
@functools.lru_cache
def table():
    time.sleep(0.5)
    return {{f"word{{number}}": number for number in range({size})}}
def scaled(X):
    return X * table()["word7"]
"""


def in_a_module(text):
    folder = tempfile.mkdtemp()
    Path(folder, "features.py").write_text(text)
    sys.path.insert(0, folder)
    return importlib.import_module("features").scaled


def in_the_script(text):
    exec(text, vars(sys.modules["__main__"]))
    return sys.modules["__main__"].scaled


def tree_after(function, X, y):
    model = make_pipeline(FunctionTransformer(function), DecisionTreeClassifier(random_state=0))
    return sides.Workload(model, X, y, 10)


def with_globals(home, text):
    rows = functools.partial(make_classification, 2000, random_state=0)
    return lambda size: tree_after(home(text.format(size=size)), *rows())


def column_of_lists(size):
    tokens = np.random.default_rng(0).integers(50, size=(size, 10))

    def lengths(table):
        return np.array([[len(set(row))] for row in table["tokens"]])

    return tree_after(lengths, pd.DataFrame({"tokens": tokens.tolist()}), tokens[:, 0] % 2)


def candidates_with_a_function(size):
    def halved(X):
        return X / 2

    model = make_pipeline(FunctionTransformer(), GaussianNB())
    grid = {"functiontransformer__func": [halved]}
    grid["gaussiannb__var_smoothing"] = list(np.logspace(-9, 0, size))
    return sides.Workload(model, *make_classification(100, random_state=0), 2, grid)


CASES = {
    "a dict in the script": (with_globals(in_the_script, LOOKUP), 200_000),
    "a dict in a module": (with_globals(in_a_module, LOOKUP), 200_000),
    "an lru_cache loader": (with_globals(in_a_module, LOADER), 200_000),
    "a column of lists": (column_of_lists, 200_000),
    "candidates that hold a function": (candidates_with_a_function, 2000),
}


def timed(make, size, library):
    @contextlib.contextmanager
    def side():
        job = make(size)
        if library == "dask":
            with sides.dask_client() as client:
                yield lambda: job(foldpar, executor=client)
        else:
            yield lambda: job(model_selection if library == "sklearn" else foldpar, n_jobs=2)

    return measure(side)


def against_scikit_learn():
    rows = []
    for name, (make, size) in CASES.items():
        theirs, ours, on_dask = (timed(make, size, each) for each in ("sklearn", "local", "dask"))
        growth = ours.warm / timed(make, size // 10, "local").warm
        ratio(theirs, on_dask)  # for its check of the scores
        seconds = (f"{each.warm:.2f}" for each in (theirs, ours, on_dask))
        rows.append(
            [f"{name} ({size:,})", *seconds, f"{ratio(theirs, ours):.2f}x", f"{growth:.1f}x"]
        )
        target(f"{name}, against n_jobs=2", ratio(theirs, ours), at_least=1)
        target(f"{name}, time for ten times the size", growth, at_most=11)
    header = ["", "scikit-learn", "foldpar", "on Dask", "ratio", "over a tenth the size"]
    show("Warm seconds", header, rows)


if __name__ == "__main__":
    main(against_scikit_learn)
