"""Nearest neighbours: one query serves every k, both weightings, and both kinds of tree."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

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

_BEYOND = 4  # further neighbours, to see who is tied with the k-th
_CLOSE = 1e-12
_SPELLINGS = {1: "manhattan", "l1": "manhattan", "cityblock": "manhattan", 2: "euclidean"}

_Found = dict[tuple[bool, str], tuple[np.ndarray, np.ndarray]]  # by whether brute, and by part


class NeighboursRule(Rule):
    package, classes = "sklearn.neighbors", ("KNeighborsClassifier", "KNeighborsRegressor")
    varies = frozenset({"n_neighbors", "weights"})
    shares = varies | {"algorithm", "leaf_size"}
    fit_params = frozenset()

    def canonical(self, candidate: Candidate) -> Candidate:
        metric = candidate.get("metric")
        if candidate.get("metric_params") is not None or not isinstance(metric, str):
            return candidate
        metric = _SPELLINGS.get(candidate.get("p") if metric == "minkowski" else metric, metric)
        return candidate if metric == "minkowski" else candidate.without("p").changed(metric=metric)

    def check(self, candidate: Candidate) -> None:
        require(is_count(candidate.get("n_neighbors")), "n_neighbors is no count")
        require_settings(candidate, weights=("uniform", "distance"))
        metric = candidate.get("metric")
        is_named = isinstance(metric, str) and metric not in ("precomputed", "nan_euclidean")
        require(is_named, f"metric={wording.setting(metric)}")

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> tuple[int, _Found]:
        n_rows = count_rows(inputs.X.values)
        sizes = (each.get("n_neighbors") for each in candidates)
        depth = min(n_rows, max((k for k in sizes if k < n_rows // 2), default=0) + _BEYOND)
        require_memory(96 * depth * n_rows, inputs.n_workers)
        return depth, {}

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: tuple[int, _Found]
    ) -> Iterator[SharedFit | Declined]:
        n_rows = count_rows(inputs.X.values)
        # From half the rows on, "auto" switches to an algorithm that rounds differently.
        usable = {i: each for i, each in enumerate(family) if each.get("n_neighbors") < n_rows // 2}
        if len(usable) < len(family):
            yield Declined("n_neighbors is half the rows or more")
        if not usable:
            return
        model = next(iter(usable.values())).build()
        started = time.perf_counter()
        with estimators_code():
            model.fit(inputs.X.values, inputs.y.values)
        seconds = time.perf_counter() - started
        targets = neighbour_index(model)[2]
        require(targets.ndim == 1 or not hasattr(model, "classes_"), "y has several outputs")
        # The order of tied neighbours would show in a sum of so few digits.
        require(targets.dtype.kind != "f" or targets.dtype == np.float64, f"y is {targets.dtype}")
        table = _Table(model, inputs, *prepared)
        for position, each in usable.items():
            respond = functools.partial(table.respond, each.get("n_neighbors"), each.get("weights"))
            yield SharedFit(position, model, seconds, respond=respond)


class _Table:
    """Each row's nearest neighbours. Where ties leave doubt, the model itself is asked."""

    def __init__(self, model: Any, inputs: Inputs, depth: int, found: _Found) -> None:
        self._model, self._queries, self._depth, self._found = model, inputs.queries, depth, found
        self._is_brute = neighbour_index(model)[0] == "brute"

    def respond(self, k: int, weighting: str, part: str, method: str) -> Any:
        distances, targets = self._neighbours(part)
        weights = _weights(distances[:, :k]) if weighting == "distance" else None
        doubtful = _tied_at(k, distances, targets)
        if hasattr(self._model, "classes_"):
            votes = _votes(targets[:, :k], weights, len(self._model.classes_))
            if method == "predict":
                answer = self._model.classes_.take(votes.argmax(axis=1))
                rows = np.flatnonzero(doubtful)
                doubtful[rows] = ~_is_won(
                    k, distances[rows], targets[rows], weighting, votes.shape[1]
                )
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
        rows = np.flatnonzero(doubtful)
        if 2 * len(rows) > len(doubtful) or not self._are_independent(
            take_rows(X, rows), distances[rows]
        ):
            return ask(X)
        answer[rows] = ask(take_rows(X, rows))
        return answer

    def _neighbours(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        if (self._is_brute, part) not in self._found:
            distances, rows = self._model.kneighbors(self._queries[part].values, self._depth)
            self._found[self._is_brute, part] = distances, neighbour_index(self._model)[2][rows]
        return self._found[self._is_brute, part]

    def _are_independent(self, X: Any, distances: np.ndarray) -> bool:
        """Whether a few rows get the responses that they would get among all the others."""
        if not self._is_brute:
            return True
        metric = self._model.effective_metric_
        if metric not in ("euclidean", "manhattan") or openmp_threads() > 1 or sparse.issparse(X):
            return False
        # A matrix product may round differently at another size.
        return metric == "manhattan" or np.array_equal(
            self._model.kneighbors(X, self._depth)[0], distances
        )


def _slack(distances: np.ndarray) -> float:
    return 1e-6 if distances.dtype == np.float32 else _CLOSE


def _is_won(
    k: int, distances: np.ndarray, classes: np.ndarray, weighting: str, n_classes: int
) -> np.ndarray:
    """Rows whose winner leads by more than all the neighbours that are tied with the k-th."""
    near = distances[:, :k]
    weights = _weights(near) if weighting == "distance" else np.ones(near.shape)
    is_sure = near < near[:, -1:] * (1 - 2 * _slack(distances))
    votes = np.sort(_votes(classes[:, :k], weights * is_sure, max(n_classes, 2)), axis=1)
    is_won: np.ndarray = votes[:, -1] > (votes[:, -2] + (weights * ~is_sure).sum(axis=1)) * 1.0001
    return is_won


def _tied_at(k: int, distances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Rows where the choice among equally distant neighbours could change the answer."""
    slack, edge = _slack(distances), distances[:, k - 1 : k]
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
