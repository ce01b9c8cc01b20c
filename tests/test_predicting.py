"""Results that predict, the groups of inner splits, and CatBoost."""

import os

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import foldpar
from foldpar.planning import searching

TREE = DecisionTreeClassifier(max_depth=3, random_state=0)


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"x": generator.normal(size=90), "kind": generator.choice(list("abc"), 90)})
    X.index = [f"id {each}" for each in generator.permutation(90)]
    return X, (X["x"] + (X["kind"] == "a") + generator.normal(0, 0.3, 90) > 0).map(
        {True: "yes", False: "no"}
    )


@pytest.mark.filterwarnings("ignore:In 3 of 3 folds")
def test_classes_are_aligned_when_a_fold_lacked_one(iris):
    X, y = iris[0], np.array(["c", "a", "b"])[iris[1]]
    result = foldpar.cross_validate(GaussianNB(), X, y, cv=ms.KFold(3), return_estimator=True)
    frames = [pd.DataFrame(e.predict_proba(X), columns=e.classes_) for e in result["estimator"]]
    expected = sum(each.reindex(columns=list("abc"), fill_value=0) for each in frames) / 3
    assert_allclose(result.predict_proba(X), expected)
    assert_array_equal(result.predict(X), expected.idxmax(axis=1))
    assert list(result.classes_) == list("abc")


def test_means_and_votes(diabetes, cancer):
    for model, (X, y), join in [
        (Ridge(), diabetes, np.mean),
        (RidgeClassifier(), cancer, np.median),
    ]:
        result = foldpar.cross_validate(model, X, y, return_estimator=True)
        assert_allclose(
            result.predict(X), join([e.predict(X) for e in result["estimator"]], axis=0)
        )
    with pytest.raises(ValueError, match="return_estimator=True"):
        foldpar.cross_validate(model, X, y).predict(X)


def test_importances_go_by_the_names_that_the_model_sees(table):
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["x"]))
    result = foldpar.cross_validate(make_pipeline(columns, TREE), *table, return_estimator=True)
    found = result.feature_importances()
    assert found.index[0] == "standardscaler__x"
    assert (
        found.loc["onehotencoder__kind_a", 2] == result["estimator"][2][-1].feature_importances_[0]
    )


def test_predictions_keep_the_index_and_the_truth(table, backend):
    X, y = table[0][["x"]], table[1]

    def train(fold):
        model = GaussianNB().fit(fold.X_train, fold.y_train)
        fold.keep(predictions=model.predict_proba(fold.X_test))
        return 1

    expected = ms.cross_val_predict(GaussianNB(), X, y, method="predict_proba")
    for made in (
        foldpar.cross_validate(
            GaussianNB(), X, y, return_predictions="predict_proba", executor=backend
        ).predictions,
        foldpar.run_folds(train, X, y, executor=backend).predictions,
        foldpar.search_folds(train, {"a": [1, 2]}, X, y, executor=backend).predictions_,
    ):
        frame = made.to_frame()
        assert frame["true"].equals(y.rename("true"))
        assert_allclose(frame[["no", "yes"]], expected)


def test_kept_predictions_of_another_length_cost_nothing(iris):
    with pytest.warns(UserWarning, match="kept 2 for 30 test rows"):
        result = foldpar.run_folds(
            lambda f: f.keep(predictions=[1, 2]) or 1, *iris, executor="serial"
        )
    assert (result.predictions, result.folds[0].kept) == (None, {"predictions": [1, 2]})


@pytest.mark.parametrize("room", [0, 10**6])
def test_a_search_predicts_with_its_winner(room, cancer, monkeypatch):
    monkeypatch.setattr(searching, "_MOST_PREDICTED_VALUES", room)
    search = foldpar.GridSearchCV(
        TREE, {"max_depth": [1, 2, 4]}, return_predictions="predict_proba"
    )
    search.fit(*cancer)
    expected = ms.cross_val_predict(search.best_estimator_, *cancer, method="predict_proba")
    assert_allclose(search.predictions_, expected)
    assert search.result().predictions is search.predictions_
    assert search.result().run.n_fits == 15


def test_the_pictures_of_predictions(iris, diabetes):
    classes = foldpar.cross_validate(GaussianNB(), *iris, return_predictions="predict_proba")
    numbers = foldpar.cross_validate(Ridge(), *diabetes, return_predictions="predict")
    counts = classes.plot_confusion_matrix().images[0].get_array()
    assert np.trace(counts) / 150 == pytest.approx(classes.mean)
    assert len(classes.plot_roc().lines) == len(classes.plot_calibration().lines) == 4
    residuals = numbers.plot_residuals().collections[0].get_offsets()[:, 1]
    assert_allclose(residuals, diabetes[1] - numbers.predictions.values)
    for wrong in (classes.plot_residuals, numbers.plot_roc, numbers.plot_confusion_matrix):
        with pytest.raises(ValueError, match="need"):
            wrong()
    pyplot.close("all")


LINEAR = LogisticRegression()
SPLITTING = {
    "calibration": lambda cv: CalibratedClassifierCV(TREE, cv=cv),
    "threshold": lambda cv: ms.TunedThresholdClassifierCV(LINEAR, cv=cv),
    "stacking": lambda cv: StackingClassifier([("tree", TREE)], cv=cv),
    "selection": lambda cv: make_pipeline(StandardScaler(), RFECV(TREE, cv=cv), LINEAR),
}


@pytest.mark.parametrize("make", SPLITTING.values(), ids=SPLITTING)
def test_groups_reach_inner_splits(make, backend):
    generator = np.random.default_rng(0)
    groups = np.tile(np.arange(30), 4)
    X, y = generator.normal(size=(30, 4))[groups], generator.integers(2, size=30)[groups]
    options = {"groups": groups, "cv": ms.GroupKFold(2), "executor": backend}
    result = foldpar.cross_validate(make(3), X, y, return_estimator=True, **options)
    for fitted, (train, _) in zip(
        result["estimator"], ms.GroupKFold(2).split(X, y, groups), strict=True
    ):
        inner = list(ms.StratifiedGroupKFold(3).split(X[train], y[train], groups[train]))
        expected = make(inner).fit(X[train], y[train])
        assert_allclose(fitted.predict_proba(X), expected.predict_proba(X))
        assert_array_equal(fitted.predict(X), expected.predict(X))
        assert repr(fitted) == repr(make(3))


@pytest.mark.slow
def test_catboost(table, backend, tmp_path, monkeypatch):
    from catboost import CatBoostClassifier

    monkeypatch.chdir(tmp_path)
    (X, y), settings = table, {"iterations": 30, "cat_features": ["kind"], "verbose": 0}
    model = CatBoostClassifier(**settings)
    search = foldpar.GridSearchCV(
        make_pipeline(model), {"catboostclassifier__depth": [2]}, cv=2, executor=backend
    )
    found = search.fit(X, y).result()["test_score"]
    assert os.listdir() == ["catboost_info"] * (backend == "serial")
    for score, (train, test) in zip(found, ms.StratifiedKFold(2).split(X, y), strict=True):
        own = CatBoostClassifier(**settings, depth=2).fit(X.iloc[train], y.iloc[train])
        assert score == own.score(X.iloc[test], y.iloc[test])

    stopping = foldpar.EarlyStoppingEstimator(model.set_params(learning_rate=1), 0.3, patience=2)
    result = foldpar.cross_validate(stopping, X, y, cv=2, return_estimator=True, executor=backend)
    fitted = result["estimator"][0]
    assert fitted.best_iteration_ == fitted.tree_count_ < 30
    assert list(result.feature_importances().index) == ["x", "kind"]
    threads = fitted.estimator_.get_metadata()["params"]
    assert backend == "serial" or '"thread_count":1' in threads
    assert "accuracy" in repr(result)
    assert (
        foldpar.cross_val_score(stopping, X, y, cv=2, scoring="roc_auc", executor=backend).min()
        > 0.8
    )


def test_catboost_on_a_gpu_is_noticed():
    from catboost import CatBoostRegressor

    from foldpar.recipes.estimator import EstimatorRecipe

    recipe = EstimatorRecipe(CatBoostRegressor(), None)
    assert (recipe.asks_for_gpu([{"task_type": "GPU"}]), recipe.asks_for_gpu([{}])) == (True, False)
