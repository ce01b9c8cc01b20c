"""Shared work never gives a different answer, and is really shared."""

import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, SelectPercentile, mutual_info_classif
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVC, SVR

import foldpar
from foldpar import machine
from foldpar.records import NoScoreError
from support import note, notes

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES, ROUNDS = {"n_estimators": [1, 3, 6]}, {"max_iter": [1, 3, 6]}
NEIGHBOURS = {"n_neighbors": [1, 2, 5, 12], "weights": ["uniform", "distance"]}
ALPHAS, MACHINES = {"alpha": [1e-3, 1, 100]}, {"C": [0.3, 10], "gamma": ["scale", "auto", 0.5]}
SAMPLED = {
    "subsample": 0.7,
    "subsample_freq": 1,
    "min_child_samples": 3,
    "verbose": -1,
    "n_jobs": 1,
}
CLASSIFIERS = [
    (ensemble.RandomForestClassifier(), SIZES),
    (ensemble.ExtraTreesClassifier(random_state=np.random.RandomState(0)), SIZES),
    (ensemble.BaggingClassifier(max_features=0.7), SIZES),
    (ensemble.AdaBoostClassifier(), SIZES),
    (ensemble.GradientBoostingClassifier(subsample=0.7, n_iter_no_change=1), SIZES),
    (ensemble.HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=1), ROUNDS),
    (lightgbm.LGBMClassifier(**SAMPLED), SIZES),
    (xgboost.XGBClassifier(subsample=0.7, n_jobs=1), SIZES),
    (KNeighborsClassifier(), NEIGHBOURS),
    (KNeighborsClassifier(algorithm="brute"), NEIGHBOURS),
    (KNeighborsClassifier(algorithm="brute", p=1), NEIGHBOURS),
    (RidgeClassifier(), ALPHAS),
    (SVC(), MACHINES),
]
REGRESSORS = [
    (ensemble.RandomForestRegressor(), SIZES),
    (ensemble.ExtraTreesRegressor(), SIZES),
    (ensemble.BaggingRegressor(), SIZES),
    (ensemble.AdaBoostRegressor(), SIZES),
    (ensemble.GradientBoostingRegressor(max_features=1), SIZES),
    (ensemble.HistGradientBoostingRegressor(max_features=0.5, min_samples_leaf=3), ROUNDS),
    (lightgbm.LGBMRegressor(**SAMPLED), SIZES),
    (xgboost.XGBRegressor(colsample_bytree=0.6, n_jobs=1), SIZES),
    (KNeighborsRegressor(), NEIGHBOURS),
    (KNeighborsRegressor(algorithm="brute"), NEIGHBOURS),
    (Ridge(), ALPHAS),
    (Ridge(fit_intercept=False), ALPHAS),
    (KernelRidge(kernel="rbf"), ALPHAS),
    (SVR(), MACHINES),
]


def double_in_place(X):
    X *= 2
    return X


def jitter(X):
    return X * np.random.uniform(0.5, 1.5)


STEPS = [
    (StandardScaler(), {}),
    (StandardScaler(copy=False), {"with_std": [True, False]}),
    (FunctionTransformer(double_in_place), {}),
    (FunctionTransformer(jitter), {}),
    (GaussianRandomProjection(5), {}),
    (SelectKBest(), {"k": [2, 4, 50]}),
    (SelectPercentile(), {"percentile": [40, 80]}),
    (PCA(), {"n_components": [1, 3, 0.9, None]}),
    (PCA(svd_solver="full", whiten=True), {"n_components": [1, 2]}),
    ("passthrough", {}),
]


def data(classifies, quirks=(), seed=0, shape=(90, 6), n_classes=2):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=shape)
    y = X[:, 0] + X[:, 1] * X[:, 2] + generator.normal(size=len(X))
    y = np.argsort(np.argsort(y)) * n_classes // len(y) if classifies else y
    X = np.round(X) if "ties" in quirks else X
    if "constant" in quirks:
        X[:, 3] = 1
    X = X + 1e6 if "offset" in quirks else X
    X = X.astype(np.float32) if "float32" in quirks else X
    X = sparse.csr_array(X) if "sparse" in quirks else pd.DataFrame(X) if "pandas" in quirks else X
    return X, y


def search(model, grid, X, y, share_work, backend="serial", fit_params=None, **options):
    executor = foldpar.Executor(backend, share_work=share_work, random_state=0)
    options = {"cv": 3, "refit": False} | options
    return foldpar.GridSearchCV(model, grid, **options, executor=executor).fit(
        X, y, **fit_params or {}
    )


def fits_saved(*arguments, **options):
    """Check that shared scores equal plain ones, and return how many fits were saved."""
    try:
        plain = search(*arguments, share_work=False, **options)
    except NoScoreError:
        with pytest.raises(NoScoreError):
            search(*arguments, share_work=True, **options)
        return 0
    shared = search(*arguments, share_work=True, **options)
    for key, expected in plain.cv_results_.items():
        if key.startswith("split"):
            assert_allclose(shared.cv_results_[key], expected, rtol=1e-9, atol=1e-9, err_msg=key)
    return shared.result(0).run.n_saved


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    final=st.sampled_from(CLASSIFIERS + REGRESSORS),
    steps=st.lists(st.sampled_from(STEPS), max_size=2),
    quirks=st.sets(
        st.sampled_from(["ties", "constant", "offset", "float32", "sparse", "pandas", "weights"]),
        max_size=3,
    ),
    several=st.booleans(),
    train=st.booleans(),
    seed=st.integers(0, 99),
)
def test_shared_equals_plain(final, steps, quirks, several, train, seed):
    named = {f"step{index}": each for index, each in enumerate(steps)} | {"final": final}
    model = Pipeline([(name, step) for name, (step, _) in named.items()])
    grid = {f"{name}__{key}": v[:3] for name, (_, own) in named.items() for key, v in own.items()}
    classifies = final in CLASSIFIERS
    X, y = data(classifies, quirks, seed, n_classes=2 if several else 2 + seed % 2)
    weights = np.random.default_rng(seed).integers(seed % 2, 4, len(y))
    metrics = ["accuracy", "roc_auc"] if classifies else ["r2", "neg_median_absolute_error"]
    fits_saved(
        model,
        grid,
        X,
        y,
        fit_params={"final__sample_weight": weights} if "weights" in quirks else {},
        scoring=metrics if several else None,
        return_train_score=train,
        cv=2,
    )


@pytest.mark.parametrize(
    ("model", "grid"), CLASSIFIERS + REGRESSORS, ids=lambda v: type(v).__name__
)
def test_every_rule_saves_fits(model, grid):
    classifies = (model, grid) in CLASSIFIERS
    scoring = {"own": "accuracy" if classifies else "r2"}
    scoring |= {"chances": "neg_log_loss"} if hasattr(model, "predict_proba") else {}
    n_candidates = len(ms.ParameterGrid(grid))
    saved = fits_saved(model, grid, *data(classifies, n_classes=3), scoring=scoring)
    assert saved == 3 * (n_candidates - 1)


def test_rules_compose_on_every_backend(backend):
    model = Pipeline(
        [
            ("scale", StandardScaler()),
            ("pick", SelectKBest()),
            ("trees", ensemble.ExtraTreesClassifier()),
        ]
    )
    grid = {"pick__k": [2, 4], "trees__n_estimators": [2, 4, 8]}
    saved = fits_saved(model, grid, *data(True), backend=backend, cv=4)
    assert saved == 4 * (6 * 3 - 4) if backend == "serial" else saved > 4 * 6


class Logged(TransformerMixin, BaseEstimator):
    def __init__(self, log=None, fails=False):
        self.log, self.fails = log, fails

    def fit(self, X, y=None):
        note(self.log, "fit")
        assert not self.fails
        return self

    def transform(self, X):
        note(self.log, "transform")
        return X


def test_a_users_step_is_fitted_and_applied_once_a_fold(tmp_path):
    step = make_column_transformer((Logged(tmp_path / "log"), [0, 1]))
    model = Pipeline([("step", step), ("ridge", Ridge(solver="lsqr"))])
    search(model, {"ridge__alpha": [1, 2, 3, 4]}, *data(False), share_work=True)
    assert notes(tmp_path / "log") == ["fit", "transform", "transform"] * 3


def test_if_a_shared_fit_fails_its_candidates_run_alone(tmp_path):
    model = Pipeline([("step", Logged(tmp_path / "log")), ("near", KNeighborsClassifier())])
    grid = {"step__fails": [False, True], "near__n_neighbors": [3, 5, 1000]}
    assert fits_saved(model, grid, *data(True)) > 0


@pytest.mark.parametrize(
    ("step", "grid", "shape"),
    [
        (TargetEncoder(), {}, (90, 6)),  # fit_transform is not fit and transform
        (SelectKBest(mutual_info_classif), {"k": [1, 3]}, (90, 6)),
        (PCA(), {"n_components": [2, 5, 39]}, (520, 45)),  # the solver depends on the size
        (PCA(svd_solver="randomized", iterated_power=0), {"n_components": [1, 4]}, (90, 30)),
        (PCA().set_output(transform="pandas"), {"n_components": [1, 4]}, (60, 12)),
    ],
    ids=lambda v: type(v).__name__,
)
def test_traps_in_transformers(step, grid, shape):
    model = Pipeline([("step", step), ("trees", ensemble.ExtraTreesClassifier())])
    grid = {f"step__{key}": values for key, values in grid.items()} | {
        "trees__n_estimators": [2, 3]
    }
    assert fits_saved(model, grid, *data(True, ["ties"], shape=shape), scoring="neg_log_loss") > 0


@pytest.mark.parametrize(
    ("model", "grid", "shape"),
    [
        (Ridge(), ALPHAS, (30, 80)),
        (Ridge(), {"alpha": [0, 1]}, (30, 80)),
        (Ridge(solver="sag"), ALPHAS, (90, 6)),
        (Ridge(positive=True), ALPHAS, (90, 6)),
        (ensemble.RandomForestRegressor(), SIZES | {"max_features": [1, 1.0]}, (90, 6)),
        (ensemble.RandomForestRegressor(), {"n_estimators": [0, 2, 3]}, (90, 6)),
        (ensemble.GradientBoostingRegressor(), SIZES | {"learning_rate": [0.1, 1]}, (90, 6)),
        (KNeighborsRegressor(), {"n_neighbors": [2, 29, 30, 60, 61]}, (90, 3)),
        (SVR(), MACHINES, (700, 40)),
    ],
    ids=lambda v: type(v).__name__,
)
def test_traps_in_models(model, grid, shape):
    assert fits_saved(model, grid, *data(False, ["ties"], shape=shape)) >= 0


def test_several_outputs():
    X, y = data(False)
    for model, grid in [(Ridge(), ALPHAS), (KNeighborsRegressor(), NEIGHBOURS), REGRESSORS[0]]:
        assert fits_saved(model, grid, X, np.c_[y, y**2]) > 0


class MyForest(ensemble.RandomForestRegressor):
    pass


@pytest.mark.parametrize(
    "model",
    [
        MyForest(),
        ensemble.IsolationForest(contamination=0.1),
        ensemble.RandomForestRegressor(oob_score=True),
        lightgbm.LGBMRegressor(boosting_type="dart", verbose=-1),
        lightgbm.LGBMRegressor(num_iterations=4, verbose=-1),
        xgboost.XGBRegressor(booster="gblinear", updater="coord_descent"),
    ],
    ids=lambda v: type(v).__name__,
)
def test_the_unknown_gets_the_plain_fit(model):
    assert fits_saved(model, SIZES, *data(False), scoring="neg_mean_squared_error") == 0


def test_an_untested_version_gets_the_plain_fit(monkeypatch):
    monkeypatch.setattr(lightgbm, "__version__", "9.0.0")
    assert fits_saved(lightgbm.LGBMRegressor(verbose=-1), SIZES, *data(False)) == 0
    monkeypatch.setattr(sklearn, "__version__", "1.99.0")
    assert fits_saved(Ridge(), ALPHAS, *data(False)) == 0


def test_a_kernel_that_memory_cannot_hold_is_not_made(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 2**20)
    assert fits_saved(SVC(), {"C": [1, 2]}, *data(True, shape=(2400, 30)), cv=2) == 0


def test_a_scorer_that_inspects_sees_a_plain_fit():
    def inspect(model, X, y):
        scores = {
            "trees": len(model[-1].estimators_) + model[-1].feature_importances_[0],
            "noise": model["pca"].noise_variance_ + model["pca"].components_.size,
            "score": model.score(X, y) + model["scale"].mean_[0],
        }
        model["scale"].mean_[:] = 99
        return scores

    steps = [
        ("scale", StandardScaler()),
        ("pca", PCA()),
        ("trees", ensemble.RandomForestRegressor()),
    ]
    grid = {"pca__n_components": [2, 4], "trees__n_estimators": [1, 3]}
    assert fits_saved(Pipeline(steps), grid, *data(False), scoring=inspect) > 0


def test_fit_time_is_what_a_candidate_would_cost_alone():
    found = search(ensemble.RandomForestRegressor(), {"n_estimators": [2, 8]}, *data(False), True)
    small, large = found.cv_results_["mean_fit_time"]
    assert large == pytest.approx(4 * small)
    assert "Sharing saved 3 fits" in str(found.report())


@pytest.mark.parametrize(
    "model", [Ridge(), Ridge(fit_intercept=False), LinearRegression()], ids=str
)
@pytest.mark.parametrize("quirk", ["none", "outlier", "scale", "collinear", "offset", "rare"])
def test_leave_one_out_in_closed_form(model, quirk):
    X, y = data(False, [quirk], shape=(40, 5))
    X[0, 0] *= 1e9 if quirk == "outlier" else 1
    X[:, 1] *= 1e7 if quirk == "scale" else 1
    X[:, 4] = {"collinear": X[:, 3], "rare": np.arange(40) == 7}.get(quirk, X[:, 4])
    options = {"cv": ms.LeaveOneOut(), "scoring": "neg_mean_squared_error"}
    with warnings.catch_warnings(action="ignore"):
        expected = ms.cross_val_score(model, X, y, **options)
    result = foldpar.cross_validate(model, X, y, **options, n_jobs=1)
    assert_allclose(result["test_score"], expected, rtol=1e-9, atol=1e-9)
    assert result.run.n_saved >= (39 if quirk == "none" else 0)


@pytest.mark.parametrize(
    "model", [Ridge(), Ridge(fit_intercept=False), LinearRegression()], ids=str
)
@pytest.mark.parametrize("quirk", ["none", "outlier", "offset", "constant", "outputs"])
def test_tall_data_is_read_once_for_all_folds(model, quirk):
    X, y = data(False, [quirk], shape=(10_000, 5))
    X[0, 0] *= 1e9 if quirk == "outlier" else 1
    y = np.c_[y, y**2] if quirk == "outputs" else y
    cv = ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    result = foldpar.cross_validate(model, X + 3, y, cv=cv, n_jobs=1)
    assert_allclose(result["test_score"], ms.cross_val_score(model, X + 3, y, cv=cv), rtol=1e-9)
    assert result.run.n_saved >= (5 if quirk in ("none", "outputs") else 0)


def test_leave_one_out_search_and_predictions(backend):
    X, y = data(False)
    options = {"cv": ms.LeaveOneOut(), "scoring": "neg_mean_absolute_error", "backend": backend}
    assert fits_saved(Ridge(), ALPHAS, X, y, **options) >= 240
    found = foldpar.cross_val_predict(Ridge(), X, y, cv=ms.LeaveOneOut(), executor=backend)
    assert_allclose(found, ms.cross_val_predict(Ridge(), X, y, cv=ms.LeaveOneOut()))
