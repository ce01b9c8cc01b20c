"""`cross_val_predict`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from foldpar.engine.plans import in_order
from foldpar.internals.sklearn import check_arguments
from foldpar.planning.call import Call
from foldpar.planning.data import with_targets
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.nesting import run_jobs
from foldpar.results.predictions import BY_CLASS, join_predictions
from foldpar.splits import expand
from foldpar.types import CV, Estimator, Rows


def cross_val_predict(
    estimator: Estimator,
    X: Rows,
    y: Rows | None = None,
    *,
    groups: Rows | None = None,
    cv: CV = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
    executor: ExecutorLike = None,
) -> np.ndarray | list[np.ndarray]:
    """Predict each row with the model of the fold that tested it.

    Takes the arguments of `sklearn.model_selection.cross_val_predict`, and `executor` as in
    `cross_validate`. For scores too, or for splits that are no partition, use
    `cross_validate(return_predictions=...)`.

    Returns
    -------
    ndarray
        In the order of X.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> cross_val_predict(GaussianNB(), X, y, method="predict_proba").shape
    (150, 3)
    """
    check_arguments("cross_val_predict", arguments := dict(locals()))
    with Call.on(estimator, arguments) as call:
        builder = JobBuilder(
            call,
            "cross_val_predict",
            estimator,
            cv=cv,
            scorer=None,
            params=params,
            error_score="raise",
        )
        splitting = builder.split()
        tested = np.concatenate([expand(each.test) for each in splitting.splits.values()])
        if not np.array_equal(np.sort(tested), np.arange(call.data.n_rows)):
            raise ValueError(
                "cross_val_predict only works for partitions. For other splits, use "
                "cross_validate(return_predictions=...)."
            )
        if method in BY_CLASS and y is not None and not sparse.issparse(call.data.y):
            call.data = with_targets(call.data, _encoded(call.data.y))
        job = builder.job(builder.recipe(predict=method), splitting, call.draws.seed())
        records = in_order(*run_jobs((builder, job)))
    predictions = join_predictions(records, job.splits, method, call.data)
    assert predictions is not None
    return predictions.values


def _encoded(y: Any) -> np.ndarray:
    """scikit-learn fits on class numbers for these methods, and some estimators rely on it."""
    codes = np.apply_along_axis(
        lambda each: np.unique(each, return_inverse=True)[1], 0, np.asarray(y)
    )
    return np.asarray(codes)
