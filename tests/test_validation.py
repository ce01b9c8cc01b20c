"""The same numbers as scikit-learn, on every backend and kind of data."""

import pickle
import re
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import get_scorer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import foldpar
from foldpar import splits
from support import ROWS, TARGETS, Scripted, notes, polars

TREE = DecisionTreeClassifier(random_state=0)


def assert_same_scores(backend, *arguments, **options):
    expected = ms.cross_validate(*arguments, **options)
    result = foldpar.cross_validate(*arguments, **options, executor=backend)
    assert result.keys() == expected.keys()
    for key in expected:
        if key.startswith(("test_", "train_")):
            assert_allclose(result[key], expected[key], rtol=1e-12)
    return result


@pytest.mark.parametrize(
    "cv",
    [
        None,
        ms.ShuffleSplit(3, random_state=0),
        ms.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        ms.LeaveOneOut(),
        [(np.arange(150) % 2 == 0, np.arange(150) % 2 == 1), (list(range(0, 150, 3)), [-1, 4])],
    ],
    ids=["default", "shuffle", "repeated", "loo", "given"],
)
def test_any_splitter(backend, iris, cv):
    assert_same_scores(backend, TREE, *iris, cv=cv, return_train_score=True)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        ["accuracy", "f1", "roc_auc"],
        {"mine": lambda model, X, y: model.predict(X).mean(), "auc": "roc_auc"},
        lambda model, X, y: {"rows": len(y), "accuracy": model.score(X, y)},
    ],
    ids=["name", "list", "dict", "function"],
)
def test_any_scorer(backend, cancer, scoring):
    assert_same_scores(backend, GaussianNB(), *cancer, scoring=scoring)


def test_quick_metrics_equal_sklearn_to_the_bit(diabetes):
    names = [
        "r2",
        *(f"neg_{n}_error" for n in ("mean_squared", "root_mean_squared", "mean_absolute")),
    ]
    expected = ms.cross_validate(Ridge(), *diabetes, scoring=names)
    result = foldpar.cross_validate(Ridge(), *diabetes, scoring=names, n_jobs=1)
    for name in names:
        assert_array_equal(result[f"test_{name}"], expected[f"test_{name}"])


@pytest.mark.parametrize("kind", ["memmap", "strided", "coo", "pandas", "polars", "lists"])
def test_any_container(backend, cancer, tmp_path, kind):
    X, y = cancer
    np.save(tmp_path / "X.npy", X.T.copy())
    X = {
        "memmap": lambda: np.load(tmp_path / "X.npy", mmap_mode="r").T,
        "strided": lambda: X[:, ::2],
        "coo": lambda: sparse.coo_array(X),
        "pandas": lambda: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
        "polars": lambda: polars().DataFrame(X),
        "lists": X.tolist,
    }[kind]()
    assert_same_scores(backend, TREE, X, pd.Series(y).map({0: "no", 1: "yes"}))


def test_pandas_keeps_its_dtypes(backend):
    table = pd.DataFrame(
        {"kind": pd.Categorical(list("abcd") * 10), "size": pd.array(range(40), "Int64")}
    )
    by_dtype = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category"))
    )
    result = assert_same_scores(backend, make_pipeline(by_dtype, TREE), table, [0, 1] * 20)
    assert result.mean == 1


def test_texts_and_file_paths(backend, tmp_path):
    texts, y = ["good fine film", "bad dull film"] * 10, [1, 0] * 10
    paths = [tmp_path / f"{index}.txt" for index in range(20)]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    for X, source in ((texts, "content"), (paths, "filename")):
        model = make_pipeline(TfidfVectorizer(input=source), MultinomialNB())
        assert assert_same_scores(backend, model, X, y).mean == 1


def test_precomputed_kernel(backend, iris):
    X, y = iris
    assert_same_scores(backend, SVC(kernel="precomputed"), X @ X.T, y)


def test_fit_parameters_with_and_without_routing(backend, diabetes):
    params = {"sample_weight": np.random.default_rng(0).random(442)}
    plain = assert_same_scores(backend, Ridge(), *diabetes, params=params)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True)
        scoring = {
            "weighted": get_scorer("r2").set_score_request(sample_weight=True),
            "even": get_scorer("r2").set_score_request(sample_weight=False),
        }
        routed = assert_same_scores(backend, model, *diabetes, params=params, scoring=scoring)
    assert_allclose(routed["test_even"], plain["test_score"])
    assert not np.allclose(routed["test_weighted"], plain["test_score"])


@pytest.mark.parametrize("routing", [False, True])
def test_a_number_of_folds_keeps_groups_apart(iris, routing):
    groups = np.arange(150) % 15
    given = {"params": {"groups": groups}} if routing else {"groups": groups}
    with sklearn.config_context(enable_metadata_routing=routing):
        result = foldpar.cross_validate(TREE, *iris, **given, return_indices=True)
    for train, test in zip(*result["indices"].values(), strict=True):
        assert set(groups[train]).isdisjoint(groups[test])


def test_numpy_seed_gives_sklearns_own_folds(iris):
    scores = []
    for library in (ms, foldpar):
        np.random.seed(0)
        scores.append(library.cross_val_score(TREE, *iris, cv=ms.KFold(5, shuffle=True)))
    assert_array_equal(*scores)


def test_a_class_missing_from_training_is_named_with_its_fix(iris):
    with pytest.warns(UserWarning, match="3 of 3 folds.*StratifiedKFold or shuffle=True"):
        foldpar.cross_validate(TREE, *iris, cv=ms.KFold(3))


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_cross_val_predict(backend, iris, method):
    X, y = iris[0], np.array(["a", "b", "c"])[iris[1]]
    expected = ms.cross_val_predict(GaussianNB(), X, y, method=method)
    found = foldpar.cross_val_predict(GaussianNB(), X, y, method=method, executor=backend)
    assert_array_equal(found, expected)
    result = foldpar.cross_validate(GaussianNB(), X, y, return_predictions=method, executor=backend)
    assert_array_equal(result.predictions, expected)


@pytest.mark.parametrize("cv", [ms.RepeatedKFold(n_splits=2, n_repeats=3), ms.TimeSeriesSplit(3)])
def test_scores_and_predictions_come_from_the_same_fits(backend, tmp_path, cv):
    options = {"return_predictions": "predict", "return_estimator": True, "return_indices": True}
    model = Scripted(log=tmp_path / "log")
    result = foldpar.cross_validate(model, ROWS, TARGETS, cv=cv, **options, executor=backend)
    assert len(notes(tmp_path / "log")) == cv.get_n_splits()
    frame = result.predictions.to_frame()
    for split, rows in frame.groupby("split"):
        assert_array_equal(rows["row"], result["indices"]["test"][split])
        assert (rows["prediction"] == result["estimator"][split].noise_).all()


def test_curves_and_permutations(backend, iris):
    calls = [
        ("learning_curve", TREE, {"shuffle": True, "random_state": 0}),
        ("learning_curve", SGDClassifier(random_state=0), {"exploit_incremental_learning": True}),
        ("validation_curve", SVC(), {"param_name": "C", "param_range": [0.1, 1, 10]}),
        ("permutation_test_score", TREE, {"n_permutations": 5}),
    ]
    for name, model, options in calls:
        expected = getattr(ms, name)(model, *iris, **options)
        found = getattr(foldpar, name)(model, *iris, **options, executor=backend)
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs)


def test_leave_one_out_holds_no_square_of_indices():
    n_rows = 5000
    X, y = np.zeros((n_rows, 1)), np.arange(float(n_rows))
    tracemalloc.start()
    result = foldpar.run_folds(
        lambda fold: fold.y_test[0], X, y, cv=ms.LeaveOneOut(), executor="local"
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(result["test_score"], y)
    assert peak < n_rows**2


def test_indices_past_the_budget_wait_on_disk(backend, iris, monkeypatch):
    monkeypatch.setattr(splits, "_BYTES_IN_MEMORY", 100)
    assert_same_scores(backend, TREE, *iris, cv=ms.ShuffleSplit(4, random_state=0))


def test_the_report():
    result = foldpar.run_folds(
        lambda fold: [0.80, 0.84, 0.78, 0.86, 0.82][fold.index], ROWS, executor="serial"
    )
    assert re.sub(r"\d+\.\d+ s", "T", str(result)).splitlines() == [
        "<lambda>: 5 folds (KFold) of 20 rows",
        "",
        "metric    mean  variance     std      95% interval  folds",
        "------  ------  --------  ------  ----------------  ----------------------------------",
        "score   0.8200     0.001  0.0316  0.7611 to 0.8789  0.8000 0.8400 0.7800 0.8600 0.8200",
        "",
        "Variance and std are of the fold scores (ddof=1). Interval: corrected t.",
        "Ran in the caller: T wall time, T summed fold time.",
    ]
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    assert list(result.to_frame()["test_score"]) == [0.80, 0.84, 0.78, 0.86, 0.82]


def test_with_several_metrics_mean_points_to_summary(iris):
    result = foldpar.cross_validate(TREE, *iris, scoring=["accuracy", "f1_macro"])
    with pytest.raises(ValueError, match=r"summary\('accuracy'\)"):
        _ = result.mean
    assert result.summary("f1_macro").mean == result["test_f1_macro"].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": TARGETS[:5]}, "inconsistent numbers of samples"),
        ({"cv": 21}, "n_splits=21 greater than the number of samples"),
        ({"cv": [(np.arange(20), [])]}, "test part of fold 0 is empty"),
        ({"cv": [([0, 1], [99])]}, "X has 20 rows"),
        ({"scoring": "acuracy"}, "'acuracy'"),
        ({"executor": "spark"}, "backend must be.*'spark'"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"n_jobs": 2, "executor": foldpar.Executor(n_jobs=3)}, "contradicts"),
        ({"return_predictions": "predict_proba"}, "has no 'predict_proba'"),
    ],
)
def test_bad_input_is_named_before_any_fit(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        foldpar.cross_validate(Scripted(log=tmp_path / "log"), ROWS, **({"y": TARGETS} | options))
    assert notes(tmp_path / "log") == []


def test_an_attribute_that_holds_a_lock_is_named(workers):
    class Locked(DummyRegressor):
        guard = threading.Lock()

    with pytest.raises(pickle.PicklingError, match=r"Locked\.guard \(a lock\)"):
        foldpar.cross_validate(Locked(), ROWS, TARGETS, executor=workers)
    assert foldpar.cross_validate(Locked(), ROWS, TARGETS, n_jobs=1).failures == []


def test_a_model_that_cannot_come_back_is_named(workers):
    class Keeper(LogisticRegression):
        def fit(self, X, y):
            self.handle_ = threading.Lock()
            return super().fit(X, y)

    with pytest.raises(pickle.PicklingError, match=r"handle_ \(a lock\)"):
        foldpar.cross_validate(Keeper(), ROWS, [0, 1] * 10, return_estimator=True, executor=workers)
