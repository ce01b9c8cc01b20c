"""The user's own candidates have seeds of their own; libraries' keep the split's."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import Pipeline
from sklearn.random_projection import GaussianRandomProjection

import foldpar
from foldpar.randomness import generators_kept, generators_mark
from support import ROWS, TARGETS

pytestmark = pytest.mark.filterwarnings("ignore:The number of components")


class Drawing(RegressorMixin, TransformerMixin, BaseEstimator):
    """Predicts the number that it might have named its file by."""

    def __init__(self, rate=0, n_jobs=None, verbose=0):
        self.rate, self.n_jobs, self.verbose = rate, n_jobs, verbose

    def fit(self, X, y):
        self.drawn_ = random.random() + np.random.rand()
        return self

    def transform(self, X):
        return X

    def predict(self, X):
        return np.full(len(X), self.drawn_)


def drawn(model, X, y):
    return model.predict(X).mean()


def scores_of(model, grid, backend="serial", share_work=True):
    executor = foldpar.Executor(backend, random_state=0, share_work=share_work)
    search = foldpar.GridSearchCV(model, grid, scoring=drawn, cv=2, executor=executor)
    results = search.fit(ROWS, TARGETS).cv_results_
    return np.c_[results["split0_test_score"], results["split1_test_score"]]


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (Drawing(), {"rate": [1, 2, 3]}),
        (TransformedTargetRegressor(Drawing()), {"regressor__rate": [1, 2, 3]}),
        (Pipeline([("a", GaussianRandomProjection(2)), ("b", Drawing())]), {"b__rate": [1, 2, 3]}),
        (
            Pipeline([("a", GaussianRandomProjection()), ("b", Drawing())]),
            {"a__n_components": [1, 2, 3]},
        ),
    ],
    ids=["bare", "wrapped", "last step", "earlier step"],
)
def test_no_two_fits_of_the_users_estimator_draw_alike(model, grid, backend):
    scores = scores_of(model, grid, backend)
    assert len(set(scores.ravel())) == 6
    assert_array_equal(scores, scores_of(model, grid, share_work=False))


def test_the_seed_goes_by_the_parameters_but_for_n_jobs_and_verbose():
    (expected,) = scores_of(Drawing(), {"rate": [2]})
    executor = foldpar.Executor("serial", random_state=0)
    model = Drawing(rate=2, n_jobs=4, verbose=1)
    alone = foldpar.cross_val_score(model, ROWS, TARGETS, scoring=drawn, cv=2, executor=executor)
    assert_array_equal(alone, expected)


@pytest.mark.parametrize("share_work", [True, False])
def test_a_librarys_estimator_keeps_the_splits_seed_whatever_surrounds_it(share_work):
    def own_seed(fold):
        return drawn(
            ExtraTreesRegressor(2, random_state=fold.seed).fit(fold.X_train, fold.y_train),
            fold.X_test,
            None,
        )

    executor = foldpar.Executor("serial", random_state=0)
    expected = foldpar.run_folds(own_seed, ROWS % 7, TARGETS, cv=2, executor=executor)["test_score"]
    model = Pipeline([("own", Drawing()), ("trees", ExtraTreesRegressor(2))])
    grid = {"own__rate": [1, 2], "trees__min_samples_split": [2, 2]}
    executor = foldpar.Executor("serial", random_state=0, share_work=share_work)
    search = foldpar.GridSearchCV(model, grid, scoring=drawn, cv=2, executor=executor)
    assert_array_equal(search.fit(ROWS % 7, TARGETS).cv_results_["split1_test_score"], expected[1])


def test_a_functions_settings_draw_apart_and_share_the_folds_seed(backend):
    def train(fold):
        return {"drawn": np.random.rand(), "seed": fold.seed}

    executor, grid = foldpar.Executor(backend, random_state=0), {"rate": [1, 2], "verbose": [0, 1]}
    found = foldpar.search_folds(train, grid, ROWS, metric="seed", executor=executor).cv_results_
    assert len(set(found["split0_test_seed"])) == 1
    first, again, second, _ = found["split0_test_drawn"]
    assert first == again != second
    plain = foldpar.run_folds(train, ROWS, executor=executor).folds[0].scores
    assert plain["drawn"] == np.random.RandomState(int(plain["seed"])).rand()


class Whole(foldpar.GridSearchCV):
    """As a subclass, it runs whole inside each fold."""


def test_inner_searches_with_one_seed_draw_apart_whether_flattened_or_not():
    def inner_scores(kind):
        executor = foldpar.Executor("serial", random_state=1)
        search = kind(Drawing(), {"rate": [1, 2]}, scoring=drawn, cv=2, executor=executor)
        result = foldpar.cross_validate(
            search, ROWS, TARGETS, cv=2, return_estimator=True, n_jobs=1
        )
        return [*result["test_score"], *(each.best_score_ for each in result["estimator"])]

    assert inner_scores(foldpar.GridSearchCV) == inner_scores(Whole)
    assert len(set(inner_scores(Whole))) == 4


@pytest.mark.parametrize("kind", [np.random.MT19937, np.random.PCG64])
def test_every_draw_changes_the_mark_of_the_generators(kind):
    with generators_kept():
        np.random.set_bit_generator(kind(0))
        marks = [(generators_mark(), np.random.randint(9))[0] for _ in range(700)]
        assert generators_mark() == generators_mark()
    assert all(first != second for first, second in itertools.pairwise(marks))
