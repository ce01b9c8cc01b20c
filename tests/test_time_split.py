"""`TimeSplit`."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import foldpar
from support import polars

DAYS = np.random.default_rng(0).permutation(np.repeat(np.arange(60), 3))
DATES = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta(DAYS, "D"))
KINDS = {
    "numbers": DAYS * 2.5,
    "dates": DATES,
    "zoned": DATES.dt.tz_localize("Asia/Tokyo"),
    "objects": list(DATES.dt.date),
    "zoned objects": list(DATES.dt.tz_localize("Asia/Tokyo")),
    "periods": DATES.dt.to_period("D"),
    "polars": None,
    "ordered": pd.Series(pd.Categorical(59 - DAYS, range(60)[::-1], ordered=True)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_divides_times_as_scikit_learn_divides_rows(kind):
    spans = [(4, 10)] + [("4D", "10 days"), (datetime.timedelta(4), 10), (4, "240h")] * (
        kind not in ("numbers", "ordered")
    )
    times = polars().Series(KINDS["objects"]) if kind == "polars" else KINDS[kind]
    expected = list(ms.TimeSeriesSplit(3, gap=4, max_train_size=10).split(range(60)))
    for gap, window in spans:
        found = foldpar.TimeSplit(3, gap=gap, window=window).split(DAYS, groups=times)
        for rows, days in zip(found, expected, strict=True):
            for part in (0, 1):
                assert_array_equal(rows[part], np.flatnonzero(np.isin(DAYS, days[part])))


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (None, {}, "pass them as groups"),
        (DATES.mask(DAYS == 3), {}, "missing for 3 of the rows"),
        ([None, *DATES[1:]], {}, "first for row 0"),
        (DATES.astype(str), {}, "no order in time"),
        (DATES.astype("category"), {}, "no order"),
        (DAYS > 3, {}, "bool"),
        (DAYS % 3, {}, "more than 3 distinct times"),
        (DAYS, {"gap": "2D"}, "needs dates"),
        (DATES, {"gap": "1M"}, "duration such as"),
        (DATES, {"gap": -1}, "duration such as"),
        (DATES, {"gap": "30D"}, "No training rows"),
    ],
)
def test_bad_times(times, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        list(foldpar.TimeSplit(**options).split(DAYS, groups=times))


def test_early_stopping_keeps_the_order_and_the_gap(backend):
    def train(fold):
        fit, watch, _, _ = fold.split_train(0.2)
        assert {*fold.X_train} - {*fit} - {*watch} == set(range(fit.max() + 1, watch.min()))
        assert len(watch) % 3 == 0
        return {"inner": watch.min() - fit.max(), "outer": fold.X_test.min() - watch.max()}

    options = {"cv": foldpar.TimeSplit(3, gap="2D"), "groups": DATES, "error_score": "raise"}
    result = foldpar.run_folds(train, DAYS, **options, executor=backend)
    assert {*result["test_inner"], *result["test_outer"]} == {3}
    assert "No interval: time-ordered" in repr(result)


@pytest.mark.parametrize("is_flat", [True, False])
def test_a_nested_search_keeps_them_too(is_flat, backend, diabetes):
    X, y, splitter = diabetes[0][:180], diabetes[1][:180], foldpar.TimeSplit(2, gap="3D")
    search = foldpar.GridSearchCV(Ridge(), {"alpha": [0.01, 1]}, cv=2)
    model = search if is_flat else make_pipeline(search)
    options = {"cv": splitter, "groups": DATES, "return_estimator": True, "executor": backend}
    nested = foldpar.cross_validate(model, X, y, **options)
    for fitted, (train, _) in zip(
        nested["estimator"], splitter.split(X, groups=DATES), strict=True
    ):
        expected = ms.GridSearchCV(Ridge(), search.param_grid, cv=splitter)
        expected.fit(X[train], y[train], groups=DATES[train])
        found = (fitted if is_flat else fitted[-1]).cv_results_
        assert_allclose(found["mean_test_score"], expected.cv_results_["mean_test_score"])
