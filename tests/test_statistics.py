"""Intervals, comparisons, corrections and the bootstrap, against worked values."""

import math
from fractions import Fraction
from statistics import variance

import numpy as np
import pytest
from scipy import stats
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import foldpar
from foldpar.stats import bootstrap, comparison, selection
from support import ROWS

A, B = [0.80, 0.84, 0.78, 0.86, 0.82], [0.78, 0.83, 0.78, 0.82, 0.79]


def scoring(scores, cv=5, X=ROWS):
    return foldpar.run_folds(lambda fold: scores[fold.index], X, cv=cv, executor="serial")


def test_mean_variance_and_corrected_interval():
    result = scoring(A)
    assert (result.mean, result.variance) == pytest.approx((0.82, 0.001))
    assert result.interval() == pytest.approx((0.82 - 0.0588972948, 0.82 + 0.0588972948))
    assert result.interval(0.5)[1] < result.interval(0.99)[1]


def test_the_reducer_is_stable_far_from_zero():
    scores = 1e9 + np.random.default_rng(0).normal(size=20) / 1000
    exact = float(variance(map(Fraction, scores)))
    assert scoring(scores, cv=20).variance == pytest.approx(exact, rel=1e-12)


def test_repeats_do_not_shrink_the_interval_to_nothing():
    result = scoring(A * 40, cv=ms.RepeatedKFold(n_splits=5, n_repeats=40))
    assert result.standard_error == pytest.approx(result.std * math.sqrt(1 / 200 + 1 / 4))


def test_leave_one_out_gets_the_wald_interval():
    result = scoring(np.arange(20.0), cv=ms.LeaveOneOut())
    assert result.interval()[1] == pytest.approx(9.5 + 1.959964 * np.arange(20).std() / 20**0.5)
    assert "Wald" in str(result)


@pytest.mark.parametrize(
    ("cv", "reason"),
    [
        (ms.TimeSeriesSplit(), "not exchangeable"),
        (list(ms.TimeSeriesSplit().split(ROWS)), "not exchangeable"),
        (foldpar.Holdout(), "one split"),
        (foldpar.Bootstrap(5), "out-of-bag"),
    ],
)
def test_where_no_interval_is_valid_it_says_why(cv, reason):
    result = scoring(A, cv)
    with pytest.raises(ValueError, match=reason):
        result.interval()
    assert math.isnan(result.standard_error)
    assert "95%" not in str(result)


def test_an_interval_stays_within_the_metrics_range(iris):
    search = foldpar.GridSearchCV(KNeighborsClassifier(), {"p": [2]})
    for model in (KNeighborsClassifier(), search):
        assert foldpar.cross_validate(model, *iris).interval(0.999)[1] == 1


def test_comparison_of_finished_results():
    found = foldpar.compare({"b": scoring(B), "a": scoring(A)}, rope=0.01)
    gap = found.differences["a", "b"]
    assert found.ranking == ["a", "b"] == list(found.to_frame().index)
    assert (gap.mean, gap.p_value, gap.p_adjusted) == pytest.approx(
        (0.02, 0.1324189222, 0.1324189222)
    )
    assert gap[-3:] == pytest.approx((0.8004191912, 0.1758704810, 0.0237103278))
    assert "0.13      2%         18%    80%" in str(found)


def test_identical_models_are_even():
    gap = foldpar.compare({"a": scoring(A), "b": scoring(A)}, rope=0).differences["a", "b"]
    assert (gap.p_value, gap.p_better, gap.p_worse) == (1, 0.5, 0.5)


def test_holm():
    assert comparison.holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_results_on_other_splits_are_refused():
    with pytest.raises(ValueError, match="splits of 'b' differ"):
        foldpar.compare({"a": scoring(A), "b": scoring(B, ms.KFold(shuffle=True))})


def test_results_by_other_metrics_are_refused(cancer):
    def result(scoring):
        return foldpar.cross_validate(GaussianNB(), *cancer, scoring=scoring, n_jobs=1)

    assert foldpar.compare({"a": result(None), "b": result("accuracy")}).metric == "score"
    with pytest.raises(ValueError, match="different metrics"):
        foldpar.compare({"a": result(None), "b": result("roc_auc")})
    with pytest.raises(ValueError, match="metric="):
        foldpar.compare(dict.fromkeys("ab", result(["f1", "roc_auc"])), scoring="roc_auc")


def test_compare_runs_every_model_on_the_same_unseeded_splits(backend, iris):
    models = {"one": GaussianNB(), "same": GaussianNB(), "dummy": DummyClassifier()}
    found = foldpar.compare(models, *iris, cv=ms.KFold(shuffle=True), executor=backend)
    assert found.differences["one", "same"][:3] == (0, 0, 0)
    assert found.differences["one", "dummy"].p_adjusted < 0.01
    assert found.results["one"].run.n_fits == 15


def test_the_corrected_score():
    scores = np.array([[80, 84, 78, 86, 82], [78, 83, 78, 82, 79], [84, 80, 82, 81, 80]], float)
    assert selection.corrected_score(scores) == pytest.approx(80.9794231836)
    assert selection.corrected_score(scores / 100) == pytest.approx(0.809794231836)


@pytest.mark.slow
def test_on_pure_noise_the_corrected_score_is_at_chance():
    def search(seed):
        generator = np.random.default_rng(seed)
        X, y = generator.normal(size=(100, 2)), generator.permutation(100) % 2

        def guess(fold):
            guesses = np.random.default_rng([seed, fold.params["n"]]).integers(2, size=100)
            return np.mean(guesses[fold.test_indices] == fold.y_test)

        found = foldpar.search_folds(guess, {"n": range(1, 21)}, X, y, cv=10, executor="serial")
        return found.best_score_, found.corrected_score_

    best, corrected = np.mean([search(seed) for seed in range(12)], axis=0)
    assert best > 0.57
    assert corrected == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("losses", "plain", "plus"),
    [
        ((0.05, 0.2, 0.5), 0.1448, 0.1580547112),
        ((0, 0.5, 0.5), 0.316, 0.5),
        ((0, 0.6, 0.5), 0.3792, 0.5632),
        ((0.2, 0.1, 0.5), 0.1368, 0.1368),
    ],
)
def test_bootstrap_formulas(losses, plain, plus):
    assert bootstrap.point_632(*losses[:2]) == pytest.approx(plain)
    assert bootstrap.point_632_plus(*losses) == pytest.approx(plus)


@pytest.mark.parametrize("metric", [None, "balanced_accuracy"])
def test_one_nearest_neighbour_on_random_labels(backend, metric):
    generator = np.random.default_rng(1)
    data = generator.normal(size=(1000, 5)), generator.permutation(1000) % 2
    options = {"n_resamples": 20, "random_state": 0, "scoring": metric, "executor": backend}
    found = [
        foldpar.bootstrap_score(KNeighborsClassifier(1), *data, method=each, **options)
        for each in ("oob", ".632", ".632+")
    ]
    assert found == pytest.approx([0.5, 0.684, 0.5], abs=0.03)


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("form", [lambda y: y[:, None], lambda y: y.astype(object)])
def test_the_form_of_y_changes_no_estimate(diabetes, form):
    def estimates(X, y):
        options = {"scoring": "neg_mean_squared_error", "n_resamples": 5, "random_state": 0}
        density = foldpar.log_predictive_density(BayesianRidge().fit(X, y), X, y)
        return foldpar.bootstrap_score(Ridge(), X, y, **options, executor="serial"), density

    assert estimates(diabetes[0], form(diabetes[1])) == pytest.approx(estimates(*diabetes))


def test_log_predictive_density_sees_through_a_search_and_refuses_anomaly_scores(diabetes):
    search = foldpar.GridSearchCV(BayesianRidge(), {"tol": [1e-3]}, n_jobs=1).fit(*diabetes)
    density = foldpar.log_predictive_density
    assert density(search, *diabetes) == density(search.best_estimator_, *diabetes)
    with pytest.raises(TypeError, match="no log densities"):
        density(IsolationForest(n_estimators=1).fit(ROWS), ROWS)


def test_bootstrap_of_other_losses_is_near_cross_validation(diabetes, iris):
    cases = [(Ridge(0.1), diabetes, "neg_mean_squared_error"), (GaussianNB(), iris, "neg_log_loss")]
    for model, data, metric in cases:
        found = foldpar.bootstrap_score(
            model, *data, scoring=metric, n_resamples=40, random_state=0
        )
        assert found == pytest.approx(
            ms.cross_val_score(model, *data, scoring=metric).mean(), rel=0.15
        )


class BetaBernoulli(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_, self.chance_ = np.array([0, 1]), (1 + y.sum()) / (2 + len(y))
        return self

    def predict_proba(self, X):
        return np.tile([1 - self.chance_, self.chance_], (len(X), 1))


@pytest.mark.filterwarnings("ignore:In 1 of 10 folds")
def test_the_cross_validation_loss_expects_the_generalisation_loss(backend):
    options = {
        "cv": ms.LeaveOneOut(),
        "scoring": foldpar.log_predictive_density,
        "executor": backend,
    }
    losses = [
        -foldpar.cross_validate(
            BetaBernoulli(), np.zeros((10, 1)), 1 * (np.arange(10) < ones), **options
        ).mean
        for ones in range(11)
    ]
    assert losses[3] == pytest.approx(0.706174481859218, abs=1e-14)
    assert stats.binom.pmf(range(11), 10, 0.3) @ losses == pytest.approx(
        0.651519176801569, abs=1e-14
    )


def test_log_predictive_density_of_regressors_and_density_models(diabetes):
    X, y = diabetes
    regressor, mixture = BayesianRidge().fit(X, y), GaussianMixture().fit(X)
    expected = stats.norm(*regressor.predict(X, return_std=True)).logpdf(y).mean()
    assert foldpar.log_predictive_density(regressor, X, y) == pytest.approx(expected)
    assert foldpar.log_predictive_density(mixture, X, y) == pytest.approx(mixture.score(X))
    with pytest.raises(TypeError, match="Ridge has none of them"):
        foldpar.log_predictive_density(Ridge().fit(X, y), X, y)
