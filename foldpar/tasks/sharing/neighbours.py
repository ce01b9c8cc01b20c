"""Nearest neighbours: one query serves every k and both weightings."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from foldpar.sklearn_private import count_rows, neighbour_index, openmp_threads, take_rows
from foldpar.tasks.sharing.rule import (
    Inputs,
    Reading,
    Rule,
    Spec,
    fits_in_memory,
    is_count,
    is_exactly,
)

_BEYOND = 8  # further neighbours, to see who is tied with the k-th
_CLOSE = 1e-12


class Neighbours(Rule):
    varies = frozenset({"n_neighbors", "weights"})
    fit_params = frozenset()

    def accepts(self, spec: Spec) -> bool:
        return (
            is_exactly(spec, "sklearn.neighbors", "KNeighborsClassifier", "KNeighborsRegressor")
            and is_count(spec.get("n_neighbors"))
            and spec.get("weights") in ("uniform", "distance")
            and isinstance(spec.get("metric"), str)
            and spec.get("metric") not in ("precomputed", "nan_euclidean")
        )

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        n_rows = count_rows(inputs.X.values)
        # From half the rows on, "auto" switches to an algorithm that rounds differently.
        usable = {i: spec for i, spec in enumerate(specs) if spec.get("n_neighbors") < n_rows // 2}
        depth = min(n_rows, max(spec.get("n_neighbors") for spec in usable.values()) + _BEYOND)
        if not fits_in_memory(48 * depth * n_rows):
            return
        started = time.perf_counter()
        model = next(iter(usable.values())).build().fit(inputs.X.values, inputs.y.values)
        seconds = time.perf_counter() - started
        targets = neighbour_index(model)[2]
        if targets.ndim > 1 and hasattr(model, "classes_"):
            return
        if targets.dtype.kind == "f" and targets.dtype != np.float64:
            return  # the order of tied neighbours would show in a sum of so few digits
        table = _Table(model, inputs, depth)
        for position, spec in usable.items():
            respond = functools.partial(table.respond, spec.get("n_neighbors"), spec.get("weights"))
            yield Reading(position, model, seconds, respond=respond)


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
        """Whether a few rows get the answers that they would get among all the others."""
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
