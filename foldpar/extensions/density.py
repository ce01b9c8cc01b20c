"""The scorer behind the Bayesian cross-validation loss."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import is_outlier_detector
from sklearn.utils import column_or_1d

from foldpar.stored_names import stored
from foldpar.types import Estimator, Rows


@stored
def log_predictive_density(
    estimator: Estimator, X: Rows, y: Rows | None = None, sample_weight: ArrayLike | None = None
) -> float:
    """Score a model by the mean log density that it gives the test rows.

    Pass it as `scoring=`. Under leave-one-out, its negated mean is the cross-validation loss C_n,
    whose expectation is the generalisation loss of a model fitted on n - 1 rows.

    Parameters
    ----------
    estimator : fitted estimator
        A classifier with `predict_proba`, a regressor with `predict(return_std=True)`, or a
        density model with `score_samples`.
    X, y : array-like
        The test rows. A density model ignores y.
    sample_weight : array-like, optional

    Returns
    -------
    float
        Minus infinity if the model rules out a row that occurred. Nothing is clipped.

    Examples
    --------
    >>> from foldpar import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> scores = cross_val_score(GaussianNB(), X, y, scoring=log_predictive_density)
    >>> round(float(scores.mean()), 1)
    -0.1
    """
    weights = None if sample_weight is None else np.asarray(sample_weight)
    return float(np.average(_log_densities(estimator, X, y), weights=weights))


def _log_densities(estimator: Any, X: Any, y: Any) -> Any:
    estimator = getattr(estimator, "best_estimator_", estimator)  # a search hides return_std
    if is_outlier_detector(estimator):
        raise TypeError(f"The scores of {type(estimator).__name__} are no log densities.")
    # A Gaussian mixture has predict_proba too, but no classes.
    if y is not None and hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_"):
        is_truth = column_or_1d(y)[:, None] == np.asarray(estimator.classes_)
        with np.errstate(divide="ignore"):
            return np.log((estimator.predict_proba(X) * is_truth).sum(axis=1))
    if hasattr(estimator, "score_samples"):
        return estimator.score_samples(X)
    try:
        mean, std = estimator.predict(X, return_std=True)
    except (TypeError, AttributeError) as error:
        raise TypeError(
            "log_predictive_density needs predict_proba, predict(return_std=True) or "
            f"score_samples, and {type(estimator).__name__} has none of them."
        ) from error
    densities = stats.norm.logpdf(np.reshape(np.asarray(y, dtype=float), np.shape(mean)), mean, std)
    return densities.reshape(len(densities), -1).sum(axis=1)
