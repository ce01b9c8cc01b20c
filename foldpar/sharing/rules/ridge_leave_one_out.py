"""Leave-one-out for ridge and least squares, in closed form from one decomposition."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from foldpar.sharing.rule import require_memory
from foldpar.sharing.rules.ridge_problem import FoldFit, Problem
from foldpar.tasks.data import FoldData

_LARGEST_LEVERAGE = 0.99  # the formula divides by one less it


def fit(problem: Problem, folds: Sequence[FoldData]) -> Iterator[FoldFit]:
    X, y = problem.X, problem.y
    require_memory(4 * X.nbytes, problem.n_workers)
    started = time.perf_counter()
    y_mean = y.mean(axis=0) if problem.has_intercept else 0.0
    U, singular, _ = linalg.svd(X - X.mean(axis=0) if problem.has_intercept else X, False)
    seconds = time.perf_counter() - started
    columns = np.column_stack([X, y])
    problem.check_digits(singular**2, columns.mean(axis=0), columns.std(axis=0))
    rows = np.array([fold.rows("test")[0] for fold in folds])
    projection, U = U.T @ (y - y_mean), U[rows]
    is_safe = np.ones(len(rows), dtype=bool)
    predictions = {}
    for candidate, alpha in problem.alphas.items():
        shrunk = U * (singular**2 / (singular**2 + alpha))
        leverage = np.einsum("ij,ij->i", shrunk, U) + problem.has_intercept / len(X)
        is_safe &= leverage < _LARGEST_LEVERAGE
        residuals = y[rows] - y_mean - shrunk @ projection
        predictions[candidate] = y[rows] - (residuals.T / (1 - leverage.clip(max=0.999))).T
    for position in np.flatnonzero(is_safe).tolist():
        for candidate, values in predictions.items():
            own = values[position : position + 1]
            yield problem.fit_of(folds[position], candidate, own, seconds)
