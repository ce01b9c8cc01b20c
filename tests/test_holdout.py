"""Hold-out, bootstrap splits and early stopping."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline

import foldpar
from support import library

IDS = np.arange(200)
RARE = (IDS % 10 == 0).astype(int)
GROUPS = IDS // 5


def test_holdout_stratifies():
    ((train, test),) = foldpar.Holdout(0.25, random_state=0).split(IDS, RARE)
    assert (len(test), RARE[test].sum()) == (50, 5)
    assert_array_equal(np.sort(np.r_[train, test]), IDS)


def test_holdout_keeps_groups_whole_and_balanced():
    ((train, test),) = foldpar.Holdout(0.2, random_state=0).split(IDS, RARE, GROUPS)
    assert set(GROUPS[train]).isdisjoint(GROUPS[test])
    assert (len(test), RARE[test].sum()) == (40, 4)


@pytest.mark.parametrize("size", [0, 1.0, 200, -1, "half"])
def test_holdout_refuses_an_empty_side(size):
    with pytest.raises(ValueError, match="Cannot hold out"):
        next(foldpar.Holdout(size).split(IDS))


def test_bootstrap_draws_whole_groups():
    for train, test in foldpar.Bootstrap(5, random_state=0).split(IDS, groups=GROUPS):
        assert len(train) == 200 > len(set(train))
        assert set(GROUPS[test]) == set(GROUPS) - set(GROUPS[train])


def carved(fold):
    X_fit, X_watch, _, y_watch = fold.split_train(0.25)
    fold.keep(fit=X_fit, watch=X_watch, train=fold.train_indices)
    return y_watch.mean()


def test_split_train_stratifies(backend):
    result = foldpar.run_folds(carved, IDS, RARE, executor=backend)
    assert list(result["test_score"]) == [0.1] * 5
    kept = result.folds[0].kept
    assert_array_equal(np.sort(np.r_[kept["fit"], kept["watch"]]), kept["train"])


def test_split_train_follows_groups_time_and_repeats():
    def kept(**options):
        return foldpar.run_folds(carved, IDS, RARE, **options, executor="serial").folds[-1].kept

    grouped, timed = kept(groups=GROUPS), kept(cv=ms.TimeSeriesSplit())
    resampled = kept(cv=foldpar.Bootstrap(2))
    assert set(GROUPS[grouped["fit"]]).isdisjoint(GROUPS[grouped["watch"]])
    assert timed["fit"].max() < timed["watch"].min()
    assert set(resampled["fit"]).isdisjoint(resampled["watch"])


def test_a_test_file_joined_to_rows_sorted_by_class_is_no_time_order():
    y, cv = np.r_[np.sort(RARE[:160]), RARE[160:]], ms.PredefinedSplit([-1] * 160 + [0] * 40)
    assert foldpar.run_folds(carved, IDS, y, cv=cv, executor="serial").mean == 0.1
    assert foldpar.run_folds(carved, IDS, RARE, cv=cv).folds[0].kept["watch"].min() == 120


BOOSTERS = [
    HistGradientBoostingClassifier(max_iter=300, learning_rate=0.3),
    lightgbm.LGBMClassifier(n_estimators=300, learning_rate=0.3, verbose=-1, n_jobs=1),
    xgboost.XGBClassifier(n_estimators=300, enable_categorical=True, n_jobs=1),
]


@pytest.mark.parametrize("booster", BOOSTERS, ids=lambda each: type(each).__name__)
def test_early_stopping_with_categories_and_weights(booster):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "kind": pd.Categorical(generator.choice(list("abcd"), 600)),
            "noise": generator.random(600),
        }
    )
    y = 1 * (X["kind"].isin(["a", "c"]) ^ (generator.random(600) < 0.15))
    model = foldpar.EarlyStoppingEstimator(booster, 0.2, patience=5)
    even, tilted = clone(model).fit(X, y), clone(model).fit(X, y, sample_weight=1 + 9 * y)
    assert 1 <= even.best_iteration_ < 100
    assert even.score(X, y) > 0.8
    assert tilted.predict_proba(X)[:, 1].mean() > even.predict_proba(X)[:, 1].mean() + 0.1
    size = "max_iter" if hasattr(booster, "max_iter") else "n_estimators"
    rows = next(foldpar.Holdout(0.2, random_state=0).split(X, y))[0]
    exact = clone(booster).set_params(**{size: even.best_iteration_}).fit(X.iloc[rows], y[rows])
    assert_allclose(even.predict_proba(X), exact.predict_proba(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("booster", BOOSTERS[:2], ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("names", [[1, 2], [-1, 1], ["bad", "good"], [3, 5, 7]], ids=str)
def test_early_stopping_does_not_depend_on_the_names_of_the_classes(booster, names, iris):
    X, y = iris[0], iris[1] % len(names)
    numbered, named = (
        foldpar.EarlyStoppingEstimator(booster, 0.3).fit(X, each) for each in (y, np.take(names, y))
    )
    assert named.best_iteration_ == numbered.best_iteration_ > 1
    assert_array_equal(named.predict(X), np.take(names, numbered.predict(X)))


@pytest.mark.parametrize("weighting", [{"is_unbalance": True}, {"scale_pos_weight": 15}])
def test_lightgbms_class_weights_do_not_stop_it_at_once(weighting):
    X, y = make_classification(3000, weights=[0.95], flip_y=0.03, class_sep=0.7, random_state=0)
    booster = lightgbm.LGBMClassifier(learning_rate=0.01, verbose=-1, n_jobs=1, **weighting)
    assert foldpar.EarlyStoppingEstimator(booster, 0.3).fit(X, y).best_iteration_ > 30


@pytest.mark.parametrize(
    ("booster", "offset"),
    [
        (lightgbm.LGBMRegressor(verbose=-1, n_jobs=1), "init_score"),
        (xgboost.XGBRegressor(n_jobs=1), "base_margin"),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_offsets_and_weights_are_divided_with_the_rows(booster, offset):
    X, y = IDS[:, None], 1000.0 * IDS + 5
    model = foldpar.EarlyStoppingEstimator(Pipeline([("keep", "passthrough"), ("end", booster)]))
    model.fit(X, y, **{f"end__{offset}": 1000.0 * IDS, "end__sample_weight": 1 + RARE})
    ((losses,),) = (each.values() for each in model.estimator_[-1].evals_result_.values())
    assert losses[-1] <= 25  # what the offsets leave unexplained


def test_early_stopping_says_when_it_cannot_tell_the_groups():
    stopping = foldpar.EarlyStoppingEstimator(HistGradientBoostingClassifier(max_iter=2))
    with pytest.warns(UserWarning, match="cannot tell their groups"):
        foldpar.cross_validate(
            CalibratedClassifierCV(stopping, cv=2), IDS[:, None], RARE, groups=GROUPS, cv=2
        )


class Witness(TransformerMixin, BaseEstimator):
    def fit_transform(self, X, y=None):
        self.fitted_ = X[:, 0]
        return X

    def fit(self, X, y=None):
        raise NotImplementedError

    def transform(self, X):
        self.watched_ = vars(self).get("watched_", X[:, 0])
        return X


@pytest.mark.parametrize("by", ["groups", "time"])
def test_validation_rows_are_carved_from_the_fold_before_preprocessing(backend, by):
    model = foldpar.EarlyStoppingEstimator(
        make_pipeline(Witness(), HistGradientBoostingRegressor(max_iter=3))
    )
    options = {"groups": GROUPS} if by == "groups" else {"cv": ms.TimeSeriesSplit(2)}
    options |= {"return_estimator": True, "return_indices": True, "executor": backend}
    result = foldpar.cross_validate(model, IDS[:, None], IDS / 7, **options)
    for fitted, train in zip(result["estimator"], result["indices"]["train"], strict=True):
        fit, watch = fitted.estimator_[0].fitted_, fitted.estimator_[0].watched_
        assert_array_equal(np.sort(np.r_[fit, watch]), train)
        assert (
            set(GROUPS[fit]).isdisjoint(GROUPS[watch])
            if by == "groups"
            else fit.max() < watch.min()
        )


def test_early_stopping_names_what_it_serves():
    with pytest.raises(TypeError, match="not Ridge"):
        foldpar.EarlyStoppingEstimator(Ridge()).fit(IDS[:, None], IDS)


def test_a_sampler_leaves_the_validation_rows_as_they_are(cancer):
    library("imblearn")
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    class Spy(HistGradientBoostingClassifier):
        def fit(self, X, y, sample_weight=None, **watched):
            self.shares_ = y.mean(), watched["y_val"].mean()
            return super().fit(X, y, sample_weight, **watched)

    model = make_pipeline(SMOTE(random_state=0), "passthrough", Spy(max_iter=5))
    fitted = foldpar.EarlyStoppingEstimator(model).fit(*cancer)
    assert fitted.estimator_[-1].shares_ == pytest.approx((0.5, cancer[1].mean()), abs=0.01)
    assert fitted.score(*cancer) > 0.9
