"""The commonest metrics without scikit-learn's input checks, which cost more than a small fit.

Each gives the same float as scikit-learn, or None where the input is anything but plain.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn import metrics

Quick = Callable[..., float | None]  # of the truth, the response, and the metric's keywords


def _are_labels(truth: np.ndarray, guess: np.ndarray) -> bool:
    kinds = {truth.dtype.kind, guess.dtype.kind}
    if kinds == {"f"}:
        return _is_whole(truth) and _is_whole(guess)
    if "O" in kinds:
        return {*map(type, truth.tolist()), *map(type, guess.tolist())} == {str}
    return kinds <= set("biu") or kinds == {"U"}


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values == np.floor(values)).all())


def _accuracy(truth: np.ndarray, guess: np.ndarray) -> float | None:
    return int(np.count_nonzero(truth == guess)) / len(truth) if _are_labels(truth, guess) else None


def _hits_over(
    of_true: int,
    of_predicted: int,
    truth: np.ndarray,
    guess: np.ndarray,
    *,
    average: str = "binary",
    pos_label: object = 1,
) -> float | None:
    """Precision, recall or F1: each class's hits over its true rows, its predicted ones or both."""
    if not _are_labels(truth, guess) or (pos_label is None) == (average == "binary"):
        return None
    labels, codes = np.unique(np.concatenate([truth, guess]), return_inverse=True)
    true, predicted = codes.reshape(2, -1)
    counts = (
        np.bincount(e, minlength=len(labels)) for e in (true[true == predicted], true, predicted)
    )
    hits, n_true, n_predicted = counts
    totals = of_true * n_true + of_predicted * n_predicted
    if not totals.all() or 2 * len(labels) > len(truth):  # scikit-learn warns of these
        return None
    values = (of_true + of_predicted) * hits / totals
    if average == "binary":
        listed = labels.tolist()
        is_plain = len(listed) == 2 and pos_label in listed
        return float(values[listed.index(pos_label)]) if is_plain else None
    if average in ("macro", "weighted"):
        return float(np.average(values, weights=n_true if average == "weighted" else None))
    return None


def _balanced_accuracy(truth: np.ndarray, guess: np.ndarray) -> float | None:
    is_plain = _are_labels(truth, guess) and (truth != truth[0]).any()
    return _hits_over(1, 0, truth, guess, average="macro", pos_label=None) if is_plain else None


def _is_positive(truth: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    if not _are_labels(truth, truth) or scores.dtype.kind != "f" or not np.isfinite(scores).all():
        return None
    labels = np.unique(truth)
    return truth == labels[1] if len(labels) == 2 else None


def _roc_auc(truth: np.ndarray, scores: np.ndarray) -> float | None:
    if (positive := _is_positive(truth, scores)) is None:
        return None
    order = np.argsort(scores)[::-1]
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits = np.cumsum(positive[order], dtype=float)[ends]
    misses = 1 + ends - hits
    bends = np.ones(len(ends), bool)
    bends[1:-1] = np.logical_or(np.diff(hits, 2), np.diff(misses, 2))
    y, x = (np.append(0.0, each[bends]) / each[-1] for each in (hits, misses))
    return float(np.trapezoid(y, x))


def _log_loss(truth: np.ndarray, chances: np.ndarray) -> float | None:
    positive = _is_positive(truth, chances)
    if positive is None or chances.dtype != float or not 0 <= chances.min() <= chances.max() <= 1:
        return None
    least = np.finfo(float).eps
    return float(
        np.mean(-xlogy(1, np.where(positive, chances, 1 - chances).clip(least, 1 - least)))
    )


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


_BY_CLASS: dict[Any, Quick] = {
    metrics.recall_score: functools.partial(_hits_over, 1, 0),
    metrics.precision_score: functools.partial(_hits_over, 0, 1),
    metrics.f1_score: functools.partial(_hits_over, 1, 1),
}
_QUICK: dict[Any, Quick] = {
    **_BY_CLASS,
    metrics.accuracy_score: _accuracy,
    metrics.balanced_accuracy_score: _balanced_accuracy,
    metrics.roc_auc_score: _roc_auc,
    metrics.log_loss: _log_loss,
    metrics.mean_squared_error: _on_residuals(_mean_square),
    metrics.root_mean_squared_error: _on_residuals(lambda y, r: math.sqrt(_mean_square(y, r))),
    metrics.mean_absolute_error: _on_residuals(lambda _, r: np.add.reduce(np.abs(r)) / len(r)),
    metrics.r2_score: _on_residuals(_r2),
}


def has_quick_form(metric: Any, keywords: dict[str, Any]) -> bool:
    if not hasattr(metric, "__name__") or metric not in _QUICK:
        return False
    is_usual = keywords.keys() <= {"average", "pos_label"} and keywords.get("pos_label") is None
    return not keywords or (is_usual and metric in _BY_CLASS)


def quickly(metric: Any, truth: Any, guess: Any, keywords: dict[str, Any]) -> float | None:
    if type(truth).__name__ == "Series" or type(truth) is list:
        truth = np.asarray(truth)
    if type(truth) is not np.ndarray or type(guess) is not np.ndarray:
        return None
    is_plain = truth.ndim == 1 and truth.shape == guess.shape
    return _QUICK[metric](truth, guess, **keywords) if is_plain else None
