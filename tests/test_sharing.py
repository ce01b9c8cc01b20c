"""Shared work gives scikit-learn's scores, and is really shared.

For a long run of the property test: FOLDPAR_SHARING_CASES=3000 pytest -k drawn --timeout 0
"""

import functools
import os
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from hypothesis import Phase, event, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import SelectKBest, SelectPercentile, mutual_info_classif
from sklearn.impute import IterativeImputer
from sklearn.linear_model import (
    ElasticNet,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.metrics import make_scorer, max_error
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor
from threadpoolctl import threadpool_limits

import foldpar
from foldpar import machine
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rules.boosters import LightGBMRule
from foldpar.sharing.rules.logistic import LogisticProblem
from foldpar.sharing.rules.ridge import RidgeRule
from foldpar.sharing.tree import STRICT_VARIABLE, SharingTree
from foldpar.tasks.data import Table
from oracle import QUIRKS, data, fits_saved, search, shared_run, why_not_shared
from support import note, notes, polars, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """On tables this small, threads take several times as long."""
    with threadpool_limits(1):
        yield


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
    (IterativeImputer(sample_posterior=True, max_iter=1, random_state=0), {}),
    (SelectKBest(), {"k": [2, 4, 50]}),
    (SelectPercentile(), {"percentile": [40, 80]}),
    (PCA(), {"n_components": [1, 3, 0.9, None]}),
    (PCA(svd_solver="full", whiten=True), {"n_components": [1, 2]}),
    (make_pipeline(StandardScaler(), PCA()), {"pca__n_components": [3, 4]}),
    (make_union(PCA(2), GaussianRandomProjection(2), SelectKBest()), {"selectkbest__k": [1, 2]}),
    (
        make_column_transformer((StandardScaler(), [0, 1]), (PCA(), [2]), remainder="passthrough"),
        {"standardscaler__with_std": [True, False]},
    ),
    ("passthrough", {}),
]


# Each is drawn for the estimators that have it. Some values are refused, by scikit-learn too.
ODD_PARAMETERS = {
    "random_state": [None, 3, np.random.RandomState(1)],
    "class_weight": [None, "balanced", "balanced_subsample", {0: 0.3, 1: 2}],
    "criterion": ["entropy", "log_loss", "absolute_error", "poisson"],
    "max_leaf_nodes": [None, 6],
    "min_weight_fraction_leaf": [0.0, 0.1],
    "min_impurity_decrease": [0.0, 0.02],
    "oob_score": [False, True],
    "splitter": ["best", "random"],
    "degree": [0, 2, 5],
    "tree_method": ["hist", "approx", "exact"],
    "colsample_bynode": [0.5, 1.0],
    "selection": ["cyclic", "random"],
    "max_depth": [1, 3],
    "max_features": [1, 0.5, 1.0],
    "max_samples": [0.5, 20],
    "bootstrap": [True, False],
    "ccp_alpha": [0.0, 0.05],
    "min_samples_leaf": [1, 40],
    "learning_rate": [0.01, 1.0],
    "n_iter_no_change": [1, 2],
    "subsample": [0.5, 1.0],
    "colsample_bytree": [0.2, 1.0],
    "reg_alpha": [0.0, 15.0],
    "min_split_gain": [0.0, 5.0],
    "num_parallel_tree": [1, 2],
    "estimator": [None, GaussianNB(), Ridge(), DecisionTreeRegressor(splitter="random")],
    "fit_intercept": [True, False],
    "solver": ["auto", "cholesky", "svd"],
    "algorithm": ["auto", "kd_tree", "ball_tree", "brute"],
    "metric": ["minkowski", "manhattan", "chebyshev", "cosine"],
    "shrinking": [True, False],
    "decision_function_shape": ["ovo", "ovr"],
    "kernel": ["rbf", "rbf", "sigmoid"],
    "tol": [1e-3, 0.1],
}


LIMITS = {"max_depth": [2, 5, None], "min_samples_split": [2, 0.2, 6]}
FORESTS = {"n_estimators": [2, 4], "max_depth": [3, 6, None], "min_samples_split": [2, 5]}
RATES = {"learning_rate": [0.1, 0.5], "max_depth": [2, 4]}
KERNELS = {"kernel": ["linear", "poly", "sigmoid"], "C": [0.1, 3], "coef0": [0, -1.5]}
STEPS_TAKEN = {"max_iter": [3, 200, 400]}
# Not every candidate of these is read off one fit.
OTHERS = [
    (DecisionTreeClassifier(), LIMITS | {"ccp_alpha": [0.0, 0.02]}),
    (DecisionTreeRegressor(), LIMITS | {"min_samples_leaf": [1, 3]}),
    (ExtraTreeRegressor(), LIMITS),
    (ensemble.RandomForestClassifier(), FORESTS),
    (
        ensemble.RandomForestClassifier(),
        LIMITS | {"n_estimators": [3], "max_features": ["sqrt", "log2"]},
    ),
    (ensemble.RandomForestRegressor(), FORESTS),
    (ensemble.ExtraTreesClassifier(), FORESTS),
    (
        ensemble.GradientBoostingRegressor(),
        {"n_estimators": [2, 3], "max_features": ["sqrt", "log2"]},
    ),
    (ensemble.HistGradientBoostingRegressor(min_samples_leaf=3), RATES | {"max_iter": [2, 4]}),
    (lightgbm.LGBMClassifier(**SAMPLED), RATES | {"n_estimators": [2, 4]}),
    (lightgbm.LGBMRegressor(**SAMPLED), RATES | {"n_estimators": [3, 4]}),
    (xgboost.XGBClassifier(n_jobs=1), RATES | {"n_estimators": [2, 4]}),
    (
        xgboost.XGBRegressor(n_jobs=1),
        {"eta": [0.1, 1], "subsample": [0.6, 1], "n_estimators": [2, 3]},
    ),
    (SVC(max_iter=5000), KERNELS),
    (SVR(max_iter=5000), KERNELS),
    (
        KNeighborsClassifier(),
        {"n_neighbors": [2, 7], "algorithm": ["kd_tree", "ball_tree", "brute"]},
    ),
    (KNeighborsClassifier(), {"n_neighbors": [3, 4], "metric": ["minkowski", "l1"], "p": [1, 2]}),
    (LogisticRegression(), STEPS_TAKEN | {"solver": ["lbfgs", "liblinear", "saga"]}),
    (LinearSVC(), STEPS_TAKEN),
    (SGDClassifier(), STEPS_TAKEN | {"l1_ratio": [0.1, 0.5]}),
    (ElasticNet(), STEPS_TAKEN | {"alpha": [0.01, 0.1]}),
    (OneVsRestClassifier(SVC()), {"estimator__C": [1, 5], "estimator__gamma": [0.1, 1]}),
    (
        TransformedTargetRegressor(ensemble.RandomForestRegressor(), transformer=StandardScaler()),
        {f"regressor__{name}": values for name, values in FORESTS.items()},
    ),
]


@st.composite
def odd(draw, pairs):
    model, grid = draw(st.sampled_from(pairs))
    searched = {name.partition("__")[0] for name in grid}
    names = sorted(ODD_PARAMETERS.keys() & model.get_params(deep=False).keys() - searched)
    chosen = draw(st.sets(st.sampled_from(names), max_size=3)) if names else ()
    settings = {name: draw(st.sampled_from(ODD_PARAMETERS[name])) for name in sorted(chosen)}
    # XGBoost draws a seed from a generator whenever it is cloned. Both sides must get one draw.
    return clone(clone(model).set_params(**settings)), grid


@settings(
    max_examples=int(os.environ.get("FOLDPAR_SHARING_CASES", "60")),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
)
@given(
    final=odd(CLASSIFIERS + REGRESSORS + OTHERS),
    steps=st.lists(st.sampled_from(STEPS), max_size=2),
    quirks=st.sets(st.sampled_from([*QUIRKS, "weights"]), max_size=3),
    several=st.booleans(),
    train=st.booleans(),
    seed=st.integers(0, 99),
)
@pytest.mark.slow
def test_drawn_searches_equal_scikit_learns(final, steps, quirks, several, train, seed):
    named = {f"step{index}": each for index, each in enumerate(steps)} | {"final": final}
    model = Pipeline([(name, step) for name, (step, _) in named.items()])
    grid = {f"{name}__{key}": v[:2] for name, (_, own) in named.items() for key, v in own.items()}
    grid |= {f"final__{key}": values[-2 if steps else -3 :] for key, values in final[1].items()}
    classifies = is_classifier(final[0])
    X, y = data(classifies, quirks, seed, n_classes=2 if several else 2 + seed % 2)
    weights = np.random.default_rng(seed).integers(seed % 2, 4, len(y))
    metrics = ["f1_weighted", "roc_auc"] if classifies else ["r2", "neg_median_absolute_error"]
    run = shared_run(
        model,
        grid,
        X,
        y,
        fit_params={"final__sample_weight": weights} if "weights" in quirks else {},
        scoring=metrics if several else None,
        return_train_score=train,
        cv=2,
    )
    event("no score" if run is None else "shared" if run.n_saved > 0 else "declined")
    may_not_converge = "max_iter" in final[1]
    assert run is None or run.n_saved > 0 or run.not_shared or may_not_converge


@pytest.mark.parametrize(("model", "grid"), OTHERS, ids=lambda v: type(v).__name__)
def test_the_other_rules_give_scikit_learns_scores(model, grid):
    classifies = is_classifier(model)
    scoring = ["accuracy", "roc_auc"] if classifies else ["r2"]
    run = shared_run(model, grid, *data(classifies, ["ties"]), scoring=scoring, cv=2)
    assert run.n_saved > 0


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
    run = shared_run(model, grid, *data(False, ["ties"], shape=shape))
    assert run.n_saved > 0 or run.not_shared


def test_a_lightgbm_round_without_a_split_still_counts():
    X = (np.random.RandomState(0).rand(400, 20) < 0.3) * 1.0
    model = lightgbm.LGBMRegressor(colsample_bytree=0.3, reg_alpha=30, verbose=-1, n_jobs=1)
    assert fits_saved(model, {"n_estimators": [20, 50, 200]}, X, X[:, :2] @ [3, 2]) == 6


@pytest.mark.parametrize("owner", [ensemble.RandomForestRegressor, RegressorMixin, Pipeline])
def test_a_wrapped_score_is_called_on_the_candidates_own_model(owner, monkeypatch):
    plain = owner.score
    wrapped = functools.wraps(plain)(lambda *given, **more: plain(*given, **more) + 10)
    monkeypatch.setattr(owner, "score", wrapped)
    model = Pipeline([("trees", ensemble.RandomForestRegressor())])
    assert why_not_shared(model, {"trees__n_estimators": [1, 3]}, *data(False))


def test_validation_rows_go_through_a_pipeline_as_in_scikit_learn():
    booster = ensemble.HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=2)
    (X, y), (X_val, y_val) = (
        data(True, ["offset"], seed, (n, 6)) for seed, n in [(0, 200), (1, 50)]
    )
    model = Pipeline([("scale", StandardScaler()), ("boost", booster)])
    options = {
        "fit_params": {"boost__X_val": X_val, "boost__y_val": y_val},
        "scoring": "neg_log_loss",
    }
    assert "X_val" in why_not_shared(model, {"boost__max_depth": [2, 3]}, X, y, **options)


def test_a_metric_may_write_into_what_it_is_given():
    def in_cents(truth, predicted):
        truth *= 100
        predicted *= 100
        return np.abs(truth - predicted).mean()

    (X, y), scorer = data(False), make_scorer(in_cents)
    booster = ensemble.HistGradientBoostingRegressor(early_stopping=True, n_iter_no_change=1)
    assert fits_saved(booster, {"max_iter": [100, 200, 400]}, X, y, scoring=scorer) == 6
    options = {"scoring": {"cents": scorer, "r2": "r2"}, "return_predictions": "predict"}
    result = foldpar.cross_validate(Ridge(), X, y, **options, n_jobs=1)
    assert_allclose(result.predictions, ms.cross_val_predict(Ridge(), X, y))
    assert_allclose(result["test_r2"], ms.cross_val_score(Ridge(), X, y))


def test_a_step_with_a_generator_of_its_own_draws_anew_for_each_prediction():
    X, y = data(True)
    X[np.random.RandomState(0).rand(*X.shape) < 0.2] = np.nan
    imputer = IterativeImputer(sample_posterior=True, random_state=0, max_iter=1)
    model = Pipeline([("fill", imputer), ("linear", LogisticRegression())])
    metrics = ["accuracy", "neg_log_loss"]
    assert "draws" in why_not_shared(model, {"linear__tol": [1e-4, 1]}, X, y, scoring=metrics)


def test_bagging_members_that_draw_globally():
    member = Pipeline([("pick", SelectKBest(mutual_info_classif, k=3)), ("last", GaussianNB())])
    bagging, rows = ensemble.BaggingClassifier(member), data(True, ["ties"])
    assert "members" in why_not_shared(bagging, SIZES, *rows, scoring="roc_auc")


@pytest.mark.parametrize("cv", [3, ms.LeaveOneOut()], ids=["folds", "leave-one-out"])
def test_half_precision_gets_the_plain_fit(cv):
    rows, options = data(False, ["float16"], shape=(30, 4)), {"scoring": "neg_max_error", "cv": cv}
    assert "float16" in why_not_shared(Ridge(), ALPHAS, *rows, **options)


def test_candidates_that_are_one_model_are_fitted_once():
    grid = {"kernel": ["linear", "rbf"], "C": [1, 2], "gamma": [0.1, 1, -1], "degree": [2, 3]}
    assert fits_saved(SVC(), grid, *data(True)) >= 3 * (2 * 3 + 7)


def test_the_tree_shows_the_three_stages():
    model = Pipeline([("pick", SelectKBest()), ("svm", SVC())])
    grid = {"pick__k": [2, 4], "svm__C": [1, 2], "svm__degree": [2, 3], "svm__gamma": [0.1, 1]}
    candidates = [Candidate(model, each) for each in ms.ParameterGrid(grid)]
    assert str(SharingTree(candidates, frozenset())).splitlines() == [
        "pick (SelectKBest), by SelectorRule",
        "- svm (SVC), by SVMRule: 0=2 4=6 | 1=3 5=7",
        "- svm (SVC), by SVMRule: 8=10 12=14 | 9=11 13=15",
    ]


def test_a_fault_in_a_rule_is_logged_and_is_raised_under_test(monkeypatch, caplog):
    monkeypatch.setattr(RidgeRule, "prepare", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        search(Ridge(), ALPHAS, *data(False), share_work=True)
    monkeypatch.delenv(STRICT_VARIABLE)
    with caplog.at_level("INFO", "foldpar"):
        assert "ZeroDivisionError" in why_not_shared(Ridge(), ALPHAS, *data(False))
    assert "1 / 0" in caplog.text


def test_candidates_that_a_rule_declines_spread_over_the_workers(workers, tmp_path):
    def meet(truth, predicted):
        note(tmp_path / "log", os.getpid())
        wait_until(lambda: len(set(notes(tmp_path / "log"))) == 2)
        return 0

    executor, cv = foldpar.Executor(workers, n_jobs=2), foldpar.Holdout()
    options = {"scoring": make_scorer(meet), "refit": False, "error_score": "raise"}
    found = foldpar.GridSearchCV(Ridge(), ALPHAS, cv=cv, executor=executor, **options)
    assert "Not shared: Ridge: X is sparse." in str(found.fit(*data(False, ["sparse"])).report())


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame(np.ones((1000, 2)), columns=["nbytes", "nnz"]),
        {"nbytes": np.ones(2000)},  # for polars
        sparse.csr_array(np.ones((1000, 1))),
    ],
    ids=lambda X: type(X).__module__.partition(".")[0],
)
def test_tables_and_sparse_matrices_are_measured(X):
    X = polars().DataFrame(X) if isinstance(X, dict) else X
    assert Table(X).nbytes == pytest.approx(16_000, rel=0.01)


def test_memory_is_budgeted_for_the_workers_in_use(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 2**27)
    monkeypatch.setattr(machine, "cores", lambda: 96)
    assert fits_saved(SVC(), {"C": [1, 2]}, *data(True, shape=(2200, 100)), cv=2) == 2


def test_several_outputs():
    X, y = data(False)
    for model, grid in [(Ridge(), ALPHAS), (KNeighborsRegressor(), NEIGHBOURS), REGRESSORS[0]]:
        assert fits_saved(model, grid, X, np.c_[y, y**2]) > 0


class MyForest(ensemble.RandomForestRegressor):
    pass


@pytest.mark.parametrize(
    "model",
    [
        MyForest(random_state=0),
        ensemble.IsolationForest(contamination=0.1),
        ensemble.RandomForestRegressor(oob_score=max_error),
        lightgbm.LGBMRegressor(boosting_type="dart", verbose=-1),
        lightgbm.LGBMRegressor(num_iterations=4, verbose=-1),
        xgboost.XGBRegressor(booster="gblinear", updater="coord_descent"),
    ],
    ids=lambda v: type(v).__name__,
)
def test_the_unknown_gets_the_plain_fit(model):
    assert type(model).__name__ in why_not_shared(
        model, SIZES, *data(False), scoring="neg_max_error"
    )


def test_a_new_booster_is_tried_on_a_tiny_table(monkeypatch):
    arguments = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1), SIZES, *data(False)
    monkeypatch.setattr(lightgbm, "__version__", "9.0.0")
    assert fits_saved(*arguments) == 6
    boost = LightGBMRule._boost
    monkeypatch.setattr(lightgbm, "__version__", "9.1.0")
    monkeypatch.setattr(
        LightGBMRule,
        "_boost",
        lambda s, b, params, *rest: boost(s, b, params | {"seed": 5, "random_state": 5}, *rest),
    )
    assert "9.1.0" in why_not_shared(*arguments)


def test_an_untested_scikit_learn_gets_the_plain_fit(monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", "1.99.0")
    assert "1.99.0" in why_not_shared(Ridge(), ALPHAS, *data(False))


def test_a_kernel_that_memory_cannot_hold_is_not_made(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 2**20)
    assert "memory" in why_not_shared(SVC(), {"C": [1, 2]}, *data(True, shape=(2400, 30)), cv=2)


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


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_logistic_regression_without_its_checks_is_the_same_to_the_bit(n_classes, fit_intercept):
    X, y = data(True, ["pandas"], n_classes=n_classes)
    plain = LogisticRegression(fit_intercept=fit_intercept, class_weight={0: 3}).fit(X, y)
    LogisticProblem.like(plain, X, y).fit(model := clone(plain))
    assert np.array_equal(model.predict_proba(X), plain.predict_proba(X))
    with pytest.warns(ConvergenceWarning):
        LogisticProblem.like(plain, X, y).fit(clone(plain).set_params(max_iter=1))
