"""`share_work="equivalent"`: as good as another seed, and the same however the work is divided."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import foldpar
from foldpar import machine
from foldpar.sharing.rules import trees
from oracle import data, search

pytestmark = pytest.mark.filterwarnings("ignore")

LIMITS = {"n_estimators": [3, 6], "max_depth": [2, 4, None], "min_samples_split": [2, 0.2]}
PENALTY = "alpha" if "alpha" in LogisticRegression().get_params() else "C"
SEARCHES = [
    (RandomForestClassifier(), LIMITS),
    (LogisticRegression(solver="saga", max_iter=900), {PENALTY: np.logspace(1, -2, 7)}),
]


def scores(model, grid, rows, share_work, **options):
    found = search(model, grid, *rows, share_work=share_work, **options).cv_results_
    return np.array([found[key] for key in sorted(found) if key.startswith("split")])


def test_a_tree_that_is_cut_back_is_the_plain_tree_where_no_split_ties():
    X, y = data(False, shape=(300, 3))
    grid = {
        "max_depth": [1, 3, 7, None],
        "min_samples_split": [2, 9, 0.3],
        "min_samples_leaf": [1, 4],
    }
    arguments = DecisionTreeRegressor(), grid, (X[:, :1], y)
    assert_allclose(scores(*arguments, "equivalent"), scores(*arguments, False), rtol=1e-9)


def test_the_loosest_forest_and_those_that_cannot_be_cut_back_are_exact():
    grid = [LIMITS, {"n_estimators": [3], "max_depth": [2, 3], "max_leaf_nodes": [5]}]
    arguments = RandomForestRegressor(max_features=2), grid, data(False)
    is_equal = (scores(*arguments, "equivalent") == scores(*arguments, False)).all(axis=0)
    assert list(np.flatnonzero(is_equal)) == [8, 9, 12, 13]


@pytest.mark.parametrize("model", [Lasso(), LogisticRegression()], ids=str)
def test_warm_starts_stay_within_the_tolerance(model):
    classifies = isinstance(model, LogisticRegression)
    arguments = model, {PENALTY if classifies else "alpha": np.logspace(-3, 0, 8)}, data(classifies)
    scoring = "neg_log_loss" if classifies else "r2"
    warm, cold = (scores(*arguments, each, scoring=scoring) for each in ("equivalent", False))
    assert 0 < np.abs(warm - cold).max() < 2e-3


def test_a_warm_start_gets_no_further_than_max_iter_allows():
    arguments = LogisticRegression(max_iter=2), {PENALTY: [0.1, 1, 10]}, data(True)
    assert_array_equal(
        *(scores(*arguments, e, scoring="neg_log_loss") for e in ("equivalent", False))
    )


@pytest.mark.parametrize(("model", "grid"), SEARCHES, ids=["forest", "path"])
def test_the_scores_are_the_same_on_every_backend(model, grid, workers):
    arguments = model, grid, data(True), "equivalent"
    options = {"scoring": "neg_log_loss", "cv": foldpar.Holdout(random_state=0)}
    assert_array_equal(
        scores(*arguments, **options, backend=workers), scores(*arguments, **options)
    )


@pytest.mark.parametrize(("model", "grid"), SEARCHES, ids=["forest", "path"])
def test_the_scores_are_the_same_if_each_candidate_runs_alone(model, grid, monkeypatch):
    arguments = model, grid, data(True), "equivalent"
    together = scores(*arguments, scoring="neg_log_loss")
    monkeypatch.setattr("foldpar.sharing.rule._TRIFLING_BYTES", 1)
    monkeypatch.setattr(machine, "free_memory", lambda: 1)
    assert_array_equal(scores(*arguments, scoring="neg_log_loss"), together)


def test_a_checkpoint_keeps_the_two_kinds_apart(tmp_path):
    def n_reused(share_work, grid=LIMITS):
        executor = foldpar.Executor("serial", checkpoint=tmp_path, share_work=share_work)
        found = foldpar.GridSearchCV(
            RandomForestClassifier(random_state=0), grid, cv=2, executor=executor
        )
        return found.fit(*data(True)).result().run.n_reused

    assert [n_reused(each) for each in (True, "equivalent", "equivalent", False)] == [0, 0, 24, 24]
    assert n_reused("equivalent", LIMITS | {"max_depth": [2, 3, None]}) == 16
    assert n_reused("equivalent", LIMITS | {"max_depth": [2, 4]}) == 0  # cut from other trees


def test_the_refitted_model_is_a_plain_fit():
    X, y = data(True)
    model = RandomForestClassifier(random_state=0)
    found = search(model, LIMITS, X, y, share_work="equivalent", refit=True)
    plain = model.set_params(**found.best_params_).fit(X, y)
    assert_array_equal(found.predict_proba(X), plain.predict_proba(X))


def test_an_exact_search_says_when_it_would_save_much(monkeypatch):
    def is_advised(depths, share_work=True):
        grid = {"max_depth": depths, "n_estimators": [3]}
        found = search(RandomForestRegressor(), grid, *data(False), share_work=share_work)
        return 'share_work="equivalent"' in str(found.report())

    assert not is_advised([2, 3, 4, 5])
    monkeypatch.setattr(trees, "_WORTH_A_REMARK", 100)
    assert is_advised([2, 3, 4, 5])
    assert not is_advised([2, 3, 4, 5], "equivalent")
    assert not is_advised([50, 60, None])


def test_another_word_is_refused():
    with pytest.raises(ValueError, match='share_work must be True, False or "equivalent"'):
        foldpar.Executor(share_work="approximate")
