"""Logistic regression by L-BFGS, with scikit-learn's arithmetic and none of its checks.

On a small table, checks take half of each iteration. Each process first tries it on tiny data.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.utils import check_array, compute_sample_weight

from foldpar.internals.sklearn_logistic import LBFGS_OPTIONS, compiled_loss, iterations_of
from foldpar.sharing.candidate import Candidate


class LogisticProblem:
    """A fold, and the settings but for the penalty's strength and when to stop."""

    @classmethod
    def like(cls, fitted: Any, X: Any, y: Any) -> LogisticProblem | None:
        """Of a model that has been fitted on these rows without weights."""
        is_lbfgs = getattr(fitted, "solver_", fitted.solver) == "lbfgs"
        is_penalised = getattr(fitted, "penalty", "l2") is not None and not fitted.l1_ratio
        is_plain = fitted.coef_.dtype == np.float64 and not sparse.issparse(X)
        if not (is_lbfgs and is_penalised and is_plain and _passes_trial(fitted.__class__)):
            return None
        return cls(fitted, X, y)

    def __init__(self, fitted: Any, X: Any, y: Any) -> None:
        self._fitted, y = fitted, np.ravel(y)
        self._X = check_array(X, dtype=np.float64, order="C")
        self._y = np.searchsorted(fitted.classes_, y).astype(float)
        by_class = fitted.class_weight
        self._weights = None if by_class is None else compute_sample_weight(by_class, y)
        self._total = len(y) if self._weights is None else float(np.sum(self._weights))
        self._loss = compiled_loss(len(fitted.classes_))
        n_outputs = () if len(fitted.classes_) == 2 else (len(fitted.classes_),)
        self._losses, self._slopes = np.empty(len(y)), np.empty((len(y), *n_outputs))
        self._shape = *n_outputs, self._X.shape[1] + bool(fitted.fit_intercept)

    def fit(self, model: Any) -> None:
        """From its coefficients, if it has any."""
        n_columns, start = self._X.shape[1], np.zeros(self._shape)
        if hasattr(model, "coef_"):
            start[...] = np.column_stack([model.coef_, model.intercept_])[:, : self._shape[-1]]
        has_alpha = isinstance(model.C, str)  # as from 1.10
        penalty = model.alpha / self._total if has_alpha else 1.0 / (model.C * self._total)
        options = {"maxiter": model.max_iter, "gtol": model.tol, **LBFGS_OPTIONS}
        result = optimize.minimize(
            self._objective, start.ravel("F"), (penalty,), "L-BFGS-B", jac=True, options=options
        )
        found = np.atleast_2d(result.x.reshape(self._shape, order="F"))
        if hasattr(model, "alpha") and model.fit_intercept and len(found) > 1:  # as from 1.10
            found[:, -1] -= found[:, -1].mean()
        learnt = {name: value for name, value in vars(self._fitted).items() if name.endswith("_")}
        vars(model).update(learnt, coef_=found[:, :n_columns])
        model.intercept_ = found[:, -1] if model.fit_intercept else np.zeros(len(found))
        model.n_iter_ = np.array([iterations_of(result, model.max_iter)])

    def _objective(self, flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        X, slopes, n_columns = self._X, self._slopes, self._X.shape[1]
        coef = flat.reshape(self._shape, order="F")
        weights, has_intercept = coef[..., :n_columns], coef.shape[-1] > n_columns
        scores = X @ weights.T + (coef[..., -1] if has_intercept else 0.0)
        self._loss(self._y, scores, self._weights, self._losses, slopes, 1)
        slopes /= self._total
        gradient, listed = np.empty(self._shape, order="F"), weights.ravel("K")
        gradient[..., :n_columns] = (
            X.T @ slopes if coef.ndim == 1 else slopes.T @ X
        ) + penalty * weights
        if has_intercept:
            gradient[..., -1] = slopes.sum(axis=0)
        loss = float(self._losses.sum() / self._total) + float(0.5 * penalty * (listed @ listed))
        return loss, gradient.ravel("F")


@functools.cache
def _passes_trial(kind: Any) -> bool:
    X = np.random.default_rng(0).normal(size=(40, 3))
    candidate = Candidate(kind(solver="lbfgs", class_weight="balanced", tol=1e-7), {})
    with warnings.catch_warnings(action="ignore"):
        for y in (X[:, 0] > X[:, 1] ** 2, np.digitize(X[:, 0], [-0.5, 0.5])):
            plain, model = candidate.build().fit(X, y), candidate.build()
            LogisticProblem(plain, X, y).fit(model)
            if not np.array_equal(model.decision_function(X), plain.decision_function(X)):
                return False
    return True
