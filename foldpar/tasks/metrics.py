"""The commonest metrics without scikit-learn's input checks, which cost more than a small fit.

Each gives the same float as scikit-learn, or None where the input is anything but plain.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics

Quick = Callable[[np.ndarray, np.ndarray], float | None]


def _accuracy(truth: np.ndarray, guess: np.ndarray) -> float | None:
    kinds = {truth.dtype.kind, guess.dtype.kind}
    if kinds == {"f"}:
        if not (_is_whole(truth) and _is_whole(guess)):
            return None
    elif "O" in kinds:
        if {*map(type, truth.tolist()), *map(type, guess.tolist())} != {str}:
            return None
    elif not (kinds <= set("biu") or kinds == {"U"}):
        return None
    return int(np.count_nonzero(truth == guess)) / len(truth)


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values == np.floor(values)).all())


def _on_residuals(reduce: Callable[[np.ndarray, np.ndarray], float]) -> Quick:
    def metric(truth: np.ndarray, guess: np.ndarray) -> float | None:
        if guess.dtype != np.float64 or truth.dtype not in (np.float64, np.int64):
            return None
        value = float(reduce(truth, truth - guess))
        return value if math.isfinite(value) else None

    return metric


def _mean_square(_: np.ndarray, residuals: np.ndarray) -> float:
    return float(np.add.reduce(residuals**2)) / len(residuals)


def _r2(truth: np.ndarray, residuals: np.ndarray) -> float:
    truth = truth.astype(np.float64, copy=False)
    spread = np.add.reduce((truth - truth.mean()) ** 2)
    return float(1 - np.add.reduce(residuals**2) / spread) if spread else math.nan


QUICK: dict[Any, Quick] = {
    metrics.accuracy_score: _accuracy,
    metrics.mean_squared_error: _on_residuals(_mean_square),
    metrics.root_mean_squared_error: _on_residuals(lambda y, r: math.sqrt(_mean_square(y, r))),
    metrics.mean_absolute_error: _on_residuals(lambda _, r: np.add.reduce(np.abs(r)) / len(r)),
    metrics.r2_score: _on_residuals(_r2),
}


def quickly(quick: Quick, truth: Any, guess: Any) -> float | None:
    if type(truth).__name__ == "Series" or type(truth) is list:
        truth = np.asarray(truth)
    if type(truth) is not np.ndarray or type(guess) is not np.ndarray:
        return None
    return quick(truth, guess) if truth.ndim == 1 and truth.shape == guess.shape else None
