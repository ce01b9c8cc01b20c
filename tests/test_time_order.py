"""Splits that walk forward in time are recognised, whatever the order of the rows."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

import foldpar

WEEK = np.tile(np.arange(50), 4)  # a panel, stored shop by shop
X, Y = WEEK[:, None] * 1.0, np.random.default_rng(0).normal(size=200)


def walking(window=50, gap=2, starts=(30, 35, 40, 45)):
    since = [WEEK - start for start in starts]
    return [((-window <= each) & (each < -gap), (each >= 0) & (each < 5)) for each in since]


@pytest.mark.parametrize(
    "cv",
    [walking(), walking(window=20), walking(window=20)[::-1], walking(starts=(40, 30, 45), gap=0)],
    ids=["expanding", "sliding", "latest first", "in no order"],
)
def test_unsorted_rows_get_no_interval_and_no_guessed_validation_set(cv, backend):
    search = foldpar.GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=cv, executor=backend).fit(X, Y)
    assert np.isnan([search.corrected_score_, search.result().standard_error]).all()
    options = {"cv": cv, "executor": backend, "error_score": "raise"}
    with pytest.raises(ValueError, match="not sorted by time"):
        foldpar.run_folds(lambda fold: fold.split_train(), X, Y, **options)
    stopping = foldpar.EarlyStoppingEstimator(HistGradientBoostingRegressor())
    with pytest.raises(ValueError, match="not sorted by time"):
        foldpar.cross_validate(stopping, X, Y, **options)


@pytest.mark.parametrize(
    "cv",
    [
        ms.KFold(2),
        ms.ShuffleSplit(2, train_size=20, test_size=2, random_state=0),
        list(ms.ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0).split(X)),
        ms.PredefinedSplit(np.maximum(WEEK // 10 - 3, -1)),
    ],
    ids=["folds", "small samples", "given samples", "predefined"],
)
def test_other_splits_keep_their_interval(cv):
    assert foldpar.cross_validate(Ridge(), X, Y, cv=cv, n_jobs=1).standard_error > 0


@pytest.mark.parametrize("gap", [0, 3])
def test_early_stopping_takes_the_latest_rows_and_keeps_the_gap(gap, backend):
    def edges(fold):
        fit, watched, _, _ = fold.split_train(5)
        return {"gap": watched.min() - fit.max() - 1, "last": fold.X_train.max() - watched.max()}

    rows, generator = np.arange(60), np.random.default_rng(0)
    shuffled = [
        (generator.permutation(a), b) for a, b in ms.TimeSeriesSplit(3, gap=gap).split(rows)
    ]
    result = foldpar.run_folds(edges, rows, cv=shuffled, executor=backend)
    assert [fold.scores for fold in result.folds] == [{"gap": gap, "last": 0}] * 3
