"""Ridge: one Gram matrix for every alpha, by the same arithmetic as scikit-learn's Cholesky."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import validate_data

from foldpar.internals.sklearn import check_parameters, check_weights
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_amount,
    require,
    require_settings,
)
from foldpar.sharing.rules.linear_responses import LinearResponses


class RidgeRule(Rule):
    package, classes = "sklearn.linear_model", ("Ridge", "RidgeClassifier")
    shares, varies = frozenset({"alpha"}), frozenset()

    def check(self, candidate: Candidate) -> None:
        require(is_amount(candidate.get("alpha")), "alpha is not one number")
        require_settings(candidate, solver=("auto", "cholesky"), positive=(False,))
        require_settings(candidate, copy_X=(True,), class_weight=(None,))

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> _System:
        return _System(candidates[0].build(), inputs)

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: _System
    ) -> Iterator[SharedFit | Declined]:
        started = time.perf_counter()
        try:
            solution = prepared.solve(family[0].get("alpha"))
        except linalg.LinAlgError:  # the plain fit falls back on another solver
            raise Declined("the equations are singular") from None
        respond = functools.partial(prepared.respond, prepared.model, *solution)
        seconds = prepared.seconds + time.perf_counter() - started
        yield SharedFit(0, prepared.model, seconds, respond=respond)


class _System:
    """The centred normal equations of one fold; their dual if columns outnumber rows."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        started = time.perf_counter()
        self.model, self.respond = model, LinearResponses(inputs.queries)
        with estimators_code():
            X, y, weights = _checked(model, inputs)
        self._X_mean, self._y_mean = np.zeros(X.shape[1], X.dtype), np.zeros(y.shape[1:], X.dtype)
        if model.fit_intercept:
            self._X_mean = np.average(X, axis=0, weights=weights).astype(X.dtype, copy=False)
            self._y_mean = np.average(y, axis=0, weights=weights)
            X, y = X - self._X_mean, y - self._y_mean
        y = y.reshape(len(y), -1)
        if weights is not None:
            roots = np.sqrt(weights)[:, None]
            X, y = X * roots, y * roots
        self._dual_X = X if X.shape[1] > X.shape[0] else None
        self._gram, self._right = (X.T @ X, X.T @ y) if self._dual_X is None else (X @ X.T, y)
        self.seconds = time.perf_counter() - started

    def solve(self, alpha: float) -> tuple[np.ndarray, Any]:
        matrix = self._gram.copy()
        matrix.flat[:: len(matrix) + 1] += matrix.dtype.type(alpha)
        require(np.isfinite(matrix).all(), "the equations overflow")
        solution = linalg.solve(matrix, self._right, assume_a="pos", overwrite_a=True)
        coef = (solution if self._dual_X is None else self._dual_X.T @ solution).T
        coef = coef.ravel() if len(coef) == 1 else coef
        return coef, self._y_mean - self._X_mean @ coef.T


def require_usual_floats(X: Any, *usual: type) -> None:
    """Others are solved or rounded in ways of their own."""
    dtypes = set(np.ravel(getattr(X, "dtypes", getattr(X, "dtype", ()))).tolist())
    for each in dtypes:
        require(getattr(each, "kind", "") != "f" or each in usual, f"X is {each}")


def _checked(model: Any, inputs: Inputs) -> tuple[np.ndarray, np.ndarray, Any]:
    """Dense floats, as `fit` would have them."""
    check_parameters(model)
    require(not sparse.issparse(inputs.X.values), "X is sparse")
    require_usual_floats(inputs.X.values, np.float64, np.float32)
    classifies = type(model).__name__ == "RidgeClassifier"
    X, y = validate_data(
        model,
        inputs.X.values,
        inputs.y.values,
        dtype=[np.float64, np.float32],
        multi_output=True,
        y_numeric=not classifies,
    )
    require(y.ndim == 1 or (y.shape[1] > 1 and not classifies), "y is a column, or several labels")
    if classifies:
        binarizer = LabelBinarizer(pos_label=1, neg_label=-1)
        y, model.classes_ = binarizer.fit_transform(y), binarizer.classes_
    has_weights = classifies or inputs.weights is not None
    weights = check_weights(inputs.weights, X, dtype=X.dtype) if has_weights else None
    return X, y.astype(X.dtype), weights
