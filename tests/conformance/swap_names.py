"""A pytest plugin that runs scikit-learn's own tests on foldpar's names.

It writes the outcome of each test that reached foldpar to the file named by FOLDPAR_OUTCOMES.
"""

import contextlib
import functools
import json
import os
from pathlib import Path

import joblib
import pytest
from sklearn import model_selection
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

import foldpar

FUNCTIONS = [
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
]
reached = set()
outcomes = {}


def noting_use(function):
    @functools.wraps(function)
    def noted(*args, **kwargs):
        reached.add(os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0])
        return function(*args, **kwargs)

    return noted


for name in FUNCTIONS:
    setattr(model_selection, name, noting_use(getattr(foldpar, name)))
for name in ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"):
    search = getattr(foldpar, name)
    search.fit = noting_use(search.fit)
    setattr(model_selection, name, search)


@pytest.fixture(autouse=True)
def backend():
    is_serial = os.environ["FOLDPAR_CONFORMANCE"] == "serial"
    with joblib.parallel_config("sequential") if is_serial else contextlib.nullcontext():
        yield


def pytest_runtest_logreport(report):
    if report.when == "call" and report.nodeid in reached and not report.skipped:
        outcomes[report.nodeid.partition("::")[2]] = report.passed


def pytest_sessionfinish():
    Path(os.environ["FOLDPAR_OUTCOMES"]).write_text(json.dumps(outcomes))
