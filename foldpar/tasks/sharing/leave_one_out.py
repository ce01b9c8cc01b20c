"""Leave-one-out for ridge and least squares, in closed form from one decomposition."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils.validation import validate_data

from foldpar.sklearn_private import check_parameters
from foldpar.tasks.data import FoldData
from foldpar.tasks.scoring import Answers
from foldpar.tasks.sharing.ridge import is_cholesky_ridge
from foldpar.tasks.sharing.rule import Spec, fits_in_memory, is_exactly

# Past these limits, rounding in the plain fit or in the formula could reach 1e-9 of a score.
_LARGEST_CONDITION = 1e5  # of the normal equations
_LARGEST_OFFSET = 1e3  # of a mean, in standard deviations
_LARGEST_LEVERAGE = 0.99


def accepts(spec: Spec) -> bool:
    if is_exactly(spec, "sklearn.linear_model", "LinearRegression"):
        return spec.get("positive") is False and spec.get("tol") <= 1e-6
    return is_cholesky_ridge(spec) and type(spec.base).__name__ == "Ridge"


def answer(
    folds: Sequence[FoldData], specs: dict[int, Spec]
) -> Iterator[tuple[FoldData, int, Answers, float]]:
    """For each fold that allows it: each candidate's prediction, and the cost of one plain fit."""
    folds = [fold for fold in folds if _leaves_one_out(fold)]
    models = {candidate: spec.build() for candidate, spec in specs.items()}
    first = next(iter(models.values()))
    X, y = validate_data(first, folds[0].X.values, folds[0].labels.y.values, multi_output=True)
    if X.dtype == np.float32 or y.shape[1:] == (1,) or not fits_in_memory(32 * X.size):
        return
    X, y = X.astype(float), y.astype(float)
    if first.fit_intercept and not (_is_near_zero(X) and _is_near_zero(y)):
        return
    started = time.perf_counter()
    y_mean = y.mean(axis=0) if first.fit_intercept else 0.0
    U, singular, _ = linalg.svd(X - X.mean(axis=0) if first.fit_intercept else X, False)
    seconds = time.perf_counter() - started
    rows = np.array([fold.rows("test")[0] for fold in folds])
    projection, U = U.T @ (y - y_mean), U[rows]
    is_safe = np.ones(len(rows), dtype=bool)
    predictions = {}
    for candidate, model in models.items():
        check_parameters(model)
        spectrum = singular**2 + getattr(model, "alpha", 0.0)
        if not spectrum[0] < _LARGEST_CONDITION * spectrum[-1]:
            return
        shrunk = U * (singular**2 / spectrum)
        leverage = np.einsum("ij,ij->i", shrunk, U) + first.fit_intercept / len(X)
        is_safe &= leverage < _LARGEST_LEVERAGE
        residuals = y[rows] - y_mean - shrunk @ projection
        predictions[candidate] = y[rows] - (residuals.T / (1 - leverage.clip(max=0.999))).T
    for position in np.flatnonzero(is_safe).tolist():
        for candidate, model in models.items():
            respond = {"predict": predictions[candidate][position : position + 1]}.__getitem__
            yield folds[position], candidate, Answers(model, None, respond), seconds


def _leaves_one_out(fold: FoldData) -> bool:
    split = fold.split
    return len(split.test) == 1 and split.train is split.within is split.y_order is None


def _is_near_zero(values: Any) -> bool:
    spread = values.std(axis=0)
    return bool(np.all((np.abs(values.mean(axis=0)) <= _LARGEST_OFFSET * spread) | (spread == 0)))
