"""Ridge: one Gram matrix for every alpha, by the same arithmetic as scikit-learn's Cholesky."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import validate_data

from foldpar.sklearn_private import check_parameters, check_weights
from foldpar.tasks.sharing.rule import Inputs, Reading, Rule, Spec, is_amount, is_exactly


def is_cholesky_ridge(spec: Spec) -> bool:
    return (
        is_exactly(spec, "sklearn.linear_model", "Ridge", "RidgeClassifier")
        and is_amount(spec.get("alpha"))
        and spec.get("solver") in ("auto", "cholesky")
        and spec.get("positive") is False
        and spec.get("copy_X") is True
        and spec.get("class_weight") is None
    )


class Ridges(Rule):
    varies = frozenset({"alpha"})

    def accepts(self, spec: Spec) -> bool:
        return is_cholesky_ridge(spec)

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        started = time.perf_counter()
        model = specs[0].build()
        check_parameters(model)
        system = _System(model, inputs)
        prepared = time.perf_counter() - started

        @functools.cache
        def checked(part: str) -> np.ndarray:
            return np.asarray(validate_data(model, inputs.queries[part].values, reset=False))

        def respond(coef: np.ndarray, intercept: Any, part: str, method: str) -> Any:
            scores = checked(part) @ coef.T + intercept
            if method != "predict" or not hasattr(model, "classes_"):
                return scores
            return model.classes_[
                (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)
            ]

        for position, spec in enumerate(specs):
            started = time.perf_counter()
            try:
                solution = system.solve(spec.get("alpha"))
            except linalg.LinAlgError:
                continue  # the plain fit falls back on another solver
            seconds = prepared + time.perf_counter() - started
            yield Reading(position, model, seconds, respond=functools.partial(respond, *solution))


class _System:
    """The centred normal equations of one fold; their dual if columns outnumber rows."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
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

    def solve(self, alpha: float) -> tuple[np.ndarray, Any]:
        matrix = self._gram.copy()
        matrix.flat[:: len(matrix) + 1] += matrix.dtype.type(alpha)
        solution = linalg.solve(matrix, self._right, assume_a="pos", overwrite_a=True)
        coef = (solution if self._dual_X is None else self._dual_X.T @ solution).T
        coef = coef.ravel() if len(coef) == 1 else coef
        return coef, self._y_mean - self._X_mean @ coef.T


def _checked(model: Any, inputs: Inputs) -> tuple[np.ndarray, np.ndarray, Any]:
    """Dense floats, as `fit` would have them. Anything else raises, which means the plain fit."""
    classifies = type(model).__name__ == "RidgeClassifier"
    X, y = validate_data(
        model,
        inputs.X.values,
        inputs.y.values,
        dtype=[np.float64, np.float32],
        multi_output=True,
        y_numeric=not classifies,
    )
    if y.shape[1:] == (1,) or (classifies and y.ndim > 1):
        raise ValueError("left to the plain fit")
    if classifies:
        binarizer = LabelBinarizer(pos_label=1, neg_label=-1)
        y, model.classes_ = binarizer.fit_transform(y), binarizer.classes_
    has_weights = classifies or inputs.weights is not None
    weights = check_weights(inputs.weights, X, dtype=X.dtype) if has_weights else None
    return X, y.astype(X.dtype), weights
