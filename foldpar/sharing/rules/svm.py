"""RBF `SVC` and `SVR`: one matrix of distances for every C and gamma.

libsvm keeps kernel values as float32, so it follows the same path as long as each rounds the same
way. The few that lie too near a rounding boundary are computed again as libsvm computes them.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import ddot
from sklearn import config_context
from sklearn.utils.validation import validate_data

from foldpar.internals.sklearn import with_rbf_kernel
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_amount,
    require,
    require_memory,
    require_settings,
)

_EPSILON = float(np.finfo(float).eps)
_LARGEST_ERROR = 1e-12  # of a kernel value; huge offsets pass it, and get the plain fit
_DOUBT = 1e-9  # decision values this close to zero or to each other are left to libsvm
_BLOCK_CELLS = 2**15  # stays in the cache
_PROBE_ROWS = 200
_UNUSED = {
    "linear": ("gamma", "degree", "coef0"),
    "rbf": ("degree", "coef0"),
    "sigmoid": ("degree",),
}


class SVMRule(Rule):
    package, classes = "sklearn.svm", ("SVC", "SVR")
    varies = frozenset({"C", "epsilon", "class_weight"})
    shares = varies | {"gamma"}
    divisible = True

    def canonical(self, candidate: Candidate) -> Candidate:
        kernel = candidate.get("kernel")
        return candidate.without(*_UNUSED.get(kernel, ()) if isinstance(kernel, str) else ())

    def check(self, candidate: Candidate) -> None:
        require_settings(candidate, kernel=("rbf",), break_ties=(False, None))
        require_settings(candidate, probability=("deprecated", False, None))
        if not is_amount(candidate.get("gamma")):
            require_settings(candidate, gamma=("scale", "auto"))

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> _Distances:
        require(not sparse.issparse(inputs.X.values), "X is sparse")
        check = functools.partial(validate_data, candidates[0].build(), dtype=np.float64, order="C")
        with estimators_code():
            X = check(inputs.X.values)
            # libsvm drops rows without weight, and then misnumbers a precomputed kernel.
            has_weight = inputs.weights is None or np.all(np.asarray(inputs.weights) > 0)
            require(has_weight, "some rows have no weight")
            require_memory(32 * len(X) ** 2, inputs.n_workers)
            n_gammas = len({each.get("gamma") for each in candidates})
            require(_pays(candidates, n_gammas, X, inputs), "so few support vectors need no kernel")
            queries = {
                part: check(rows.values, reset=False) for part, rows in inputs.queries.items()
            }
        return _Distances(X, queries)

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: _Distances
    ) -> Iterator[SharedFit | Declined]:
        X = prepared.X
        gamma = _gamma(family[0].get("gamma"), X)
        require(prepared.error(gamma) <= _LARGEST_ERROR, "the features' offsets would cost digits")
        training, others = prepared.kernels(gamma)
        is_finite = np.isfinite(_numbers(inputs.y.values)).all()
        for position, candidate in enumerate(family):
            started = time.perf_counter()
            model = candidate.build(kernel="precomputed")
            with estimators_code(), config_context(assume_finite=is_finite):
                model.fit(training, inputs.y.copy(), **inputs.fit_params)
            spared = len(model.support_) * len(X) * _libsvm_cost(X.shape[1]) / 1e9
            respond = functools.partial(_respond, model, gamma, X, prepared.rows, others)
            yield SharedFit(
                position, model, time.perf_counter() - started + spared, respond=respond
            )


def _numbers(y: Any) -> np.ndarray:
    y = np.asarray(y)
    return y if y.dtype.kind in "biuf" else np.zeros(1)


def _gamma(gamma: Any, X: np.ndarray) -> float:
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1.0 / int(X.shape[1])
    variance = float(X.var())
    return 1.0 / (int(X.shape[1]) * variance) if variance else 1.0


def _libsvm_cost(n_columns: int) -> float:
    """Rough nanoseconds for one value of the kernel."""
    return 8 + 0.1 * n_columns


def _pays(candidates: list[Candidate], n_gammas: int, X: np.ndarray, inputs: Inputs) -> bool:
    """libsvm computes only the rows of its support vectors, which may be few.

    Costs are in rough nanoseconds for each cell of the kernel matrix.
    """
    n_rows, n_columns = X.shape
    if n_rows <= 2 * _PROBE_ROWS:
        return True
    rows = np.random.default_rng(0).choice(n_rows, _PROBE_ROWS, replace=False)
    probe = candidates[len(candidates) // 2].build().fit(X[rows], np.asarray(inputs.y.values)[rows])
    share = len(probe.support_) / _PROBE_ROWS
    if share < 0.3:  # an easy problem: the share goes on falling as rows are added
        share *= math.sqrt(_PROBE_ROWS / n_rows)
    saved = len(candidates) * share * _libsvm_cost(n_columns)
    return bool(saved > 4 + 0.02 * n_columns + 7 * n_gammas)


class _Distances:
    """Squared distances of the training rows to themselves and to each query."""

    def __init__(self, X: np.ndarray, queries: dict[str, np.ndarray]) -> None:
        self.X, self.rows = X, queries
        norms = {part: np.einsum("ij,ij->i", rows, rows) for part, rows in queries.items()}
        self._norms = np.einsum("ij,ij->i", X, X)
        self._largest_norm = max(each.max() for each in (self._norms, *norms.values()))
        self._training = self._squared(X, self._norms)
        np.fill_diagonal(self._training, 0)
        self._queries = {part: self._squared(rows, norms[part]) for part, rows in queries.items()}
        self._kernel = np.empty_like(self._training)

    def _squared(self, rows: np.ndarray, norms: np.ndarray) -> np.ndarray:
        squared: np.ndarray = rows @ self.X.T
        squared *= -2
        squared += norms[:, None]
        squared += self._norms
        return squared

    def error(self, gamma: float) -> float:
        """A bound in practice on the relative error of a kernel value."""
        rounding = 4 * self._largest_norm * (2 + math.sqrt(self.X.shape[1]))
        return float(_EPSILON * (4 + gamma * rounding))

    def kernels(self, gamma: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The training kernel, which overwrites the last one, and those of the queries."""
        error = self.error(gamma)
        step = max(1, _BLOCK_CELLS // len(self.X))
        for start in range(0, len(self.X), step):
            block = self._kernel[start : start + step]
            np.exp(np.multiply(self._training[start : start + step], -gamma, out=block), out=block)
            low, high = ((block * each).astype(np.float32) for each in (1 - error, 1 + error))
            if (doubtful := low != high).any():
                for row, column in np.argwhere(doubtful):
                    block[row, column] = self._as_libsvm(start + row, column, gamma)
        return self._kernel, {part: np.exp(-gamma * each) for part, each in self._queries.items()}

    def _as_libsvm(self, row: int, column: int, gamma: float) -> float:
        a, b = self.X[row], self.X[column]
        return math.exp(-gamma * (ddot(a, a) + ddot(b, b) - 2 * ddot(a, b)))


def _respond(
    model: Any,
    gamma: float,
    X: np.ndarray,
    queries: dict[str, np.ndarray],
    kernels: dict[str, np.ndarray],
    part: str,
    method: str,
) -> Any:
    if not hasattr(model, "classes_"):
        return model.predict(kernels[part])
    margins = kernels[part] @ _duel_weights(model) + model.intercept_
    doubtful = (np.abs(margins) < _DOUBT).any(axis=1)
    if method == "predict":
        answer = _winners(model.classes_, margins)
    else:  # ties between rows matter to a ranking metric
        is_binary = len(model.classes_) == 2
        answer = margins[:, 0].copy() if is_binary else model.decision_function(kernels[part])
        order = np.argsort(margins[:, 0])
        close = np.flatnonzero(np.diff(margins[order, 0]) < _DOUBT)
        doubtful[order[close]] = doubtful[order[close + 1]] = True
    if doubtful.any():
        true_model = with_rbf_kernel(model, X, gamma)
        answer[doubtful] = getattr(true_model, method)(queries[part][doubtful])
    return answer


def _duel_weights(model: Any) -> np.ndarray:
    """The weight of each training row in each pair of classes."""
    first, second = np.triu_indices(len(model.classes_), 1)
    owner = np.repeat(np.arange(len(model.classes_)), model.n_support_)[:, None]
    dual = model.dual_coef_.T
    weights = np.zeros((model.shape_fit_[0], len(first)))
    weights[model.support_] = dual[:, second - 1] * (owner == first) + dual[:, first] * (
        owner == second
    )
    return weights


def _winners(classes: np.ndarray, margins: np.ndarray) -> Any:
    if len(classes) == 2:
        return classes[(margins[:, 0] > 0).astype(int)]
    first, second = np.triu_indices(len(classes), 1)
    winners = np.where(margins > 0, first, second)
    votes = [(winners == each).sum(axis=1) for each in range(len(classes))]
    return classes[np.argmax(votes, axis=0)]
