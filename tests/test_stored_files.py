"""What users stored with a release opens whole."""

import contextlib
import io
import json
import os
import pathlib
import pickle
import runpy
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy
import sklearn
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.linear_model import Ridge

import foldpar
from foldpar.checkpoint import format_1
from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.pickles import load_stored
from foldpar.stored_names import FORMAT_1
from support import as_in_a_new_process

RELEASE = Path(__file__).with_name("data") / "release-0.1.0"
CALLS = runpy.run_path(str(RELEASE / "stored_calls.py"))
X, TARGETS = CALLS["X"], CALLS["TARGETS"]
STORED_CODE_RUNS = sys.version_info[:2] == (3, 11)  # it is bytecode

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def folder(tmp_path):
    shutil.copy(RELEASE / "checkpoint.sqlite", tmp_path)
    return tmp_path


@pytest.fixture
def saved(monkeypatch):
    if os.name == "nt":  # an executor in there holds a path of Linux
        monkeypatch.setattr(pathlib, "PosixPath", pathlib.PurePosixPath)
    for name in ("Epoch", "hundred"):  # of the script that wrote the files
        monkeypatch.setattr(sys.modules["__main__"], name, CALLS[name], raising=False)
    return pickle.loads((RELEASE / "saved.pickle").read_bytes())


def test_a_saved_search_predicts_and_reports(saved):
    expected = model_selection.GridSearchCV(Ridge(), {"alpha": [0.1, 10, 1000]}, cv=3)
    expected.fit(X, TARGETS)
    for search in (saved["search"], joblib.load(RELEASE / "search.joblib")):
        assert_allclose(search.predict(X), expected.predict(X))
        assert search.result().mean == pytest.approx(expected.best_score_)
        assert search.corrected_score_ <= search.best_score_
        assert "3 candidates" in str(search.report())
        assert list(search.to_frame()["rank_test_score"]) == [1, 2, 3]


def test_saved_results_keep_all_that_they_held(saved):
    result = saved["estimator"]
    low, high = result.summary("accuracy").interval()
    assert low < result["test_accuracy"].mean() < high
    assert_allclose(result.predictions[:1], result["estimator"][0].predict_proba(X[:1]))
    assert "roc_auc" in str(result)
    nested = saved["nested"]
    assert [each.best_params_ for each in nested["estimator"]] == [f.params for f in nested.folds]
    tuned = saved["function_search"]
    assert (tuned.best_params_, tuned.best_score_) == ({"rate": 2}, 3)
    assert list(tuned.result().folds[1].kept["weights"]) == [1, 2, 3]
    assert tuned.result(0).failures[0].message == "ArithmeticError: no progress"
    assert "no progress" in str(tuned)


def test_a_saved_comparison_and_executor(saved):
    comparison = saved["comparison"]
    means = {name: each.mean for name, each in comparison.results.items()}
    assert comparison.best == max(means, key=means.get)
    gap = comparison.differences["linear", "bayes"]
    assert gap.mean == pytest.approx(means["linear"] - means["bayes"])
    assert "bayes" in str(comparison)
    assert saved["executor"].retries == 3
    assert not STORED_CODE_RUNS or saved["executor"].on_fold(1) == 101
    assert "retries=3" in repr(saved["executor"])


@pytest.mark.skipif(
    (sys.version_info[:2], sklearn.__version__[:4]) != ((3, 11), "1.9."),
    reason="a result is reused only with the Python and the scikit-learn that stored it",
)
@pytest.mark.parametrize("name", ["estimator", "unseeded", "search", "nested", "comparison"])
def test_a_stored_run_of_library_estimators_resumes(name, folder, saved, monkeypatch):
    for library, version in [(np, "2.4.6"), (scipy, "1.17.1"), (sklearn, "1.9.1")]:
        monkeypatch.setattr(library, "__version__", version)
    as_in_a_new_process()
    found, expected = CALLS[name](folder), saved[name]
    if name in ("search", "comparison"):
        found, expected = (
            each.result() if name == "search" else each.results["linear"]
            for each in (found, expected)
        )
    assert found.run.n_reused == found.run.n_fits > 0
    assert [each.scores for each in found.folds] == [each.scores for each in expected.folds]


def test_every_stored_result_opens_with_what_it_kept(folder, saved):
    with contextlib.closing(CheckpointFile(folder)) as file:
        rows = file.read("results")
    assert len(rows) == 45
    kept = [(json.loads(text), load_stored(extras)) for *_, text, extras in rows if extras]
    trained = [(r["test"]["gain"], e["kept"]) for r, e in kept if "epoch" in e.get("kept", ())]
    assert len(trained) == 3
    for index, things in trained:
        assert things["epoch"] == CALLS["Epoch"](index / 2)
        if STORED_CODE_RUNS:
            assert (things["local"].value(), things["double"](4)) == (index + 101, 8)


def modules_named_in(pickled):
    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    named = set()
    Noting(io.BytesIO(pickled)).load()
    return {each for each in named if each.startswith("foldpar")}


@pytest.mark.filterwarnings("ignore")
def test_new_pickles_name_no_inner_module(saved, tmp_path):
    calls = ("estimator", "search", "nested", "comparison", "function_search")
    made = [CALLS[name](tmp_path) for name in calls]
    more = [made[0].summary("accuracy"), made[1].report(), foldpar.log_predictive_density]
    more += [
        foldpar.Bootstrap(),
        foldpar.EarlyStoppingEstimator(Ridge()),
        foldpar.CheckpointError(),
    ]
    assert modules_named_in(pickle.dumps([made, more, saved])) == {"foldpar"}
    CALLS["function"](tmp_path)
    with contextlib.closing(CheckpointFile(tmp_path)) as file:
        kept = [extras for *_, extras in file.read("results") if extras]
    assert set().union(*map(modules_named_in, kept)) == {"foldpar"}


def test_every_name_of_format_1_is_served():
    for module, names in FORMAT_1.items():
        for old, _, new in (each.partition("=") for each in names):
            pickled = f"c{module}\n{old}\n.".encode()
            assert callable(load_stored(pickled))
            assert new or pickle.loads(pickled) is getattr(foldpar, old)


def test_stored_scores_that_a_fix_changes_are_not_reused(folder, monkeypatch):
    monkeypatch.setattr(format_1, "_SHARED_WRONGLY", ("Ridge",))
    assert CALLS["search"](folder).result().run.n_reused == 0


def test_the_runs_of_format_1_can_be_loaded(folder, saved, monkeypatch):
    for name in ("Epoch", "hundred"):
        monkeypatch.delattr(sys.modules["__main__"], name)
    before, runs = (folder / "checkpoint.sqlite").read_bytes(), foldpar.load(folder)
    assert sum(len(each.to_frame()) for each in runs) >= 40
    search = next(each for each in runs if each.title == "Ridge" and len(each.params) == 3)
    assert search.result().mean == saved["search"].best_score_
    assert search.result().folds[0].params == saved["search"].best_params_
    assert "No interval" in repr(search.result())
    tuned = next(each for each in runs if each.params[-1] == {"rate": 2})
    assert list(tuned.result().folds[1].kept["weights"]) == [1, 2, 3]
    assert (folder / "checkpoint.sqlite").read_bytes() == before
