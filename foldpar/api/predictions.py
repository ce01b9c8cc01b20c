"""`cross_val_predict`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from foldpar.api import nested, out_of_fold
from foldpar.api.data import with_targets
from foldpar.api.fits import Fits, title_of
from foldpar.api.routing import groups_of
from foldpar.api.run import Run
from foldpar.sklearn_private import check_arguments
from foldpar.splits import expand


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    method: str = "predict",
    executor: Any = None,
) -> Any:
    """Predict each row with the model of the fold that tested it.

    Takes the arguments of `sklearn.model_selection.cross_val_predict`, and `executor` as in
    `cross_validate`. For scores too, or for splits that are no partition, use
    `cross_validate(return_predictions=...)`.

    Returns
    -------
    ndarray
        In the order of X.
    """
    check_arguments("cross_val_predict", locals())
    executor, groups = nested.executor_of(estimator, executor), groups_of(groups, params)
    with Run(title_of(estimator), executor, n_jobs, X, y, groups, dict(locals())) as run:
        options = {"cv": cv, "scorer": None, "params": params, "error_score": "raise"}
        fits = Fits(run, "cross_val_predict", estimator, **options)
        splitting = fits.split()
        tested = np.concatenate([expand(each.test) for each in splitting.splits.values()])
        if not np.array_equal(np.sort(tested), np.arange(run.data.n_rows)):
            raise ValueError(
                "cross_val_predict only works for partitions. For other splits, use "
                "cross_validate(return_predictions=...)."
            )
        if method in out_of_fold.BY_CLASS and y is not None and not sparse.issparse(run.data.y):
            run.data = with_targets(run.data, _encoded(run.data.y))
        job = fits.job(fits.recipe(predict=method), splitting, run.draws.seed())
        (records,) = nested.run_jobs(run, [(fits, job)])
    predictions = out_of_fold.join(records, job.splits, method, run.data.y)
    assert predictions is not None
    return predictions.values


def _encoded(y: Any) -> np.ndarray:
    """scikit-learn fits on class numbers for these methods, and some estimators rely on it."""
    codes = np.apply_along_axis(
        lambda each: np.unique(each, return_inverse=True)[1], 0, np.asarray(y)
    )
    return np.asarray(codes)
