"""Nearest neighbours: one query serves every k and both weightings."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from foldpar import wording
from foldpar.internals.sklearn import count_rows, neighbour_index, openmp_threads, take_rows
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_count,
    require,
    require_memory,
    require_settings,
)

_BEYOND = 8  # further neighbours, to see who is tied with the k-th
_CLOSE = 1e-12


class NeighboursRule(Rule):
    package, classes = "sklearn.neighbors", ("KNeighborsClassifier", "KNeighborsRegressor")
    shares = varies = frozenset({"n_neighbors", "weights"})
    fit_params = frozenset()

    def check(self, candidate: Candidate) -> None:
        require(is_count(candidate.get("n_neighbors")), "n_neighbors is no count")
        require_settings(candidate, weights=("uniform", "distance"))
        metric = candidate.get("metric")
        is_named = isinstance(metric, str) and metric not in ("precomputed", "nan_euclidean")
        require(is_named, f"metric={wording.setting(metric)}")

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        n_rows = count_rows(inputs.X.values)
        # From half the rows on, "auto" switches to an algorithm that rounds differently.
        usable = {i: each for i, each in enumerate(family) if each.get("n_neighbors") < n_rows // 2}
        if len(usable) < len(family):
            yield Declined("n_neighbors is half the rows or more")
        if not usable:
            return
        depth = min(n_rows, max(each.get("n_neighbors") for each in usable.values()) + _BEYOND)
        require_memory(48 * depth * n_rows, inputs.n_workers)
        model = next(iter(usable.values())).build()
        started = time.perf_counter()
        with estimators_code():
            model.fit(inputs.X.values, inputs.y.values)
        seconds = time.perf_counter() - started
        targets = neighbour_index(model)[2]
        require(targets.ndim == 1 or not hasattr(model, "classes_"), "y has several outputs")
        # The order of tied neighbours would show in a sum of so few digits.
        require(targets.dtype.kind != "f" or targets.dtype == np.float64, f"y is {targets.dtype}")
        table = _Table(model, inputs, depth)
        for position, each in usable.items():
            respond = functools.partial(table.respond, each.get("n_neighbors"), each.get("weights"))
            yield SharedFit(position, model, seconds, respond=respond)


class _Table:
    """Each row's nearest neighbours. Where ties leave doubt, the model itself is asked."""

    def __init__(self, model: Any, inputs: Inputs, depth: int) -> None:
        self._model, self._queries, self._depth = model, inputs.queries, depth
        self._found: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._exact: dict[str, bool] = {}

    def respond(self, k: int, weighting: str, part: str, method: str) -> Any:
        distances, targets = self._neighbours(part)
        weights = _weights(distances[:, :k]) if weighting == "distance" else None
        doubtful = _tied_at(k, distances, targets)
        if hasattr(self._model, "classes_"):
            votes = _votes(targets[:, :k], weights, len(self._model.classes_))
            if method == "predict":
                answer = self._model.classes_.take(votes.argmax(axis=1))
                if weights is not None:  # rounding decides a vote this close
                    doubtful |= (votes >= votes.max(axis=1)[:, None] * (1 - _CLOSE)).sum(axis=1) > 1
            else:
                answer = votes / votes.sum(axis=1)[:, None]
        elif weights is None:
            answer = targets[:, :k].mean(axis=1)
        else:
            weights = weights.reshape(weights.shape + (1,) * (targets.ndim - 2))
            answer = (targets[:, :k] * weights).sum(axis=1) / weights.sum(axis=1)
        if answer.shape[1:] == (1,) and method == "predict":
            doubtful[:] = True  # whether a lone column stays one is the model's business
        if not doubtful.any():
            return answer
        self._model.n_neighbors, self._model.weights = k, weighting
        ask, X = getattr(self._model, method), self._queries[part].values
        if doubtful.all() or not self._rows_are_independent(part):
            return ask(X)
        answer[doubtful] = ask(take_rows(X, np.flatnonzero(doubtful)))
        return answer

    def _neighbours(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        if part not in self._found:
            distances, rows = self._model.kneighbors(self._queries[part].values, self._depth)
            self._found[part] = distances, neighbour_index(self._model)[2][rows]
        return self._found[part]

    def _rows_are_independent(self, part: str) -> bool:
        """Whether a few rows get the responses that they would get among all the others."""
        algorithm, X_train, _ = neighbour_index(self._model)
        if algorithm != "brute":
            return True
        if part not in self._exact:
            self._exact[part] = (
                self._model.effective_metric_ in ("euclidean", "manhattan")
                and openmp_threads() == 1
                and all(map(_holds_small_integers, (X_train, self._queries[part].values)))
            )
        return self._exact[part]


def _holds_small_integers(X: Any) -> bool:
    """Then distances are exact, however a matrix product is blocked."""
    is_float = isinstance(X, np.ndarray) and X.dtype == np.float64
    return is_float and bool((np.rint(X) == X).all()) and max(X.max(), -X.min()) < 2**16


def _tied_at(k: int, distances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Rows where the choice among equally distant neighbours could change the answer."""
    slack = 1e-6 if distances.dtype == np.float32 else _CLOSE
    edge = distances[:, k - 1 : k]
    doubtful: np.ndarray = ~(distances[:, k] > edge[:, 0] * (1 + slack))
    rows = np.flatnonzero(doubtful)
    tied = np.abs(distances[rows] - edge[rows]) <= edge[rows] * slack
    differs = (targets[rows] != targets[rows, k - 1 : k]).reshape(
        *tied.shape, -1 if len(rows) else 1
    )
    doubtful[rows] = tied[:, -1] | (tied & differs.any(axis=2)).any(axis=1)
    return doubtful


def _weights(distances: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        weights: np.ndarray = 1.0 / distances
    touching = np.isinf(weights)
    rows = touching.any(axis=1)
    weights[rows] = touching[rows]
    return weights


def _votes(classes: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    cells = (np.arange(len(classes))[:, None] * n_classes + classes).ravel()
    flat = None if weights is None else weights.ravel()
    return np.bincount(cells, flat, len(classes) * n_classes).reshape(-1, n_classes).astype(float)
