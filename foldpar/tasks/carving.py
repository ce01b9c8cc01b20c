"""Set some rows aside, to test on or to stop early by."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from foldpar.internals.sklearn import count_rows, take_rows
from foldpar.splits import Chronology, DistinctRows
from foldpar.tasks.data import FoldData, running_fold
from foldpar.times import Span, count_before, span_of, times_of
from foldpar.types import RandomState

_GROUP_DRAWS = 50  # random draws of whole groups, of which the most balanced is kept


def class_codes(y: Any, *, certain: bool = False) -> np.ndarray | None:
    """The class of each row as 0, 1, ..., or None if y holds anything else.

    Whole numbers count as classes if they repeat as classes do, or if that is `certain`.
    """
    if y is None or sparse.issparse(y):
        return None
    try:
        values = np.asarray(y)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
            values = values.argmax(axis=1)  # one-hot
        if values.ndim != 1 or (values.dtype.kind == "f" and (values != np.floor(values)).any()):
            return None
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    except (TypeError, ValueError):  # ragged, or not comparable
        return None
    few = len(counts) <= (20 if values.dtype.kind in "iuf" else len(values))
    repeats = counts.min() >= 2 or (few and 2 * len(counts) <= len(values))
    return codes if certain or repeats else None


def fold_that_trains_on(X: Any) -> FoldData | None:
    """The running fold, if X can be taken for its training rows."""
    fold = running_fold.get()
    return fold if fold is not None and fold.split.n_train == count_rows(X) else None


def carve_from_fold(
    fold: FoldData, size: float, y: Any, groups: Any, random_state: RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """As `carve` divides a fold's training rows; but true to time, and to a bootstrap's copies."""
    rows = fold.rows("train")
    if fold.chronology is not None and fold.chronology.time_gap is not None:
        return _carve_by_time(times_of(fold.training_groups()), size, fold.chronology.time_gap)
    if fold.chronology is not None:
        return carve_latest(rows, size, groups, fold.chronology)
    distinct = DistinctRows(rows)
    if groups is not None or not distinct.has_copies:
        return carve(len(rows), size, y, groups, random_state)
    y = y if y is None else take_rows(y, distinct.firsts)
    share = _count(size, len(rows)) / len(rows)
    kept, held = carve(len(distinct.firsts), share, y, None, random_state)
    return distinct.with_copies(kept), distinct.with_copies(held)


def carve(
    n_rows: int, size: float, y: Any, groups: Any, random_state: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Rows to keep and about `size` rows to hold out, each in their stored order."""
    wanted, codes = _count(size, n_rows), class_codes(y)
    codes = np.zeros(n_rows, dtype=int) if codes is None else codes
    generator = check_random_state(random_state)
    if groups is None:
        held = np.zeros(n_rows, dtype=bool)
        held[_stratified_rows(codes, wanted, generator)] = True
    else:
        units = group_codes(groups)
        held = np.isin(units, _balanced_groups(units, codes, wanted, generator))
    return np.flatnonzero(~held), np.flatnonzero(held)


def carve_latest(
    rows: np.ndarray, size: float, groups: Any, chronology: Chronology
) -> tuple[np.ndarray, np.ndarray]:
    """Likewise, by position in `rows`, for splits in time order. The splitter's gap is kept."""
    if chronology.gap is None:
        raise ValueError(
            "These splits walk forward in time, so the validation rows must be the latest; but the "
            "rows are not sorted by time, and their times are not known here. Use "
            "cv=foldpar.TimeSplit() with the times as groups=, or sort the data by time."
        )
    held = rows >= np.sort(rows)[-_count(size, len(rows))]
    if groups is not None:
        units = group_codes(groups)
        whole = np.isin(units, units[held])
        # Groups that run through all of time cannot be kept whole; the order matters more.
        held = held if whole.all() else whole
    kept = ~held & (rows < rows[held].min() - chronology.gap) if chronology.gap else ~held
    if not kept.any():
        raise ValueError(
            f"No training rows are left: of {len(rows)}, {held.sum()} are held out, after the "
            f"splitter's gap of {chronology.gap}."
        )
    return np.flatnonzero(kept), np.flatnonzero(held)


def _carve_by_time(times: np.ndarray, size: float, gap: Span) -> tuple[np.ndarray, np.ndarray]:
    distinct, ranks = np.unique(times, return_inverse=True)
    start = max(int(np.sort(ranks)[-_count(size, len(times))]), min(1, len(distinct) - 1))
    if not (stop := count_before(distinct, start, span_of("gap", gap))):
        raise ValueError(
            f"No training rows are left before those held out from {distinct[start]} on, with the "
            f"splitter's gap of {gap}."
        )
    return np.flatnonzero(ranks < stop), np.flatnonzero(ranks >= start)


def _count(size: float, n_rows: int) -> int:
    if isinstance(size, numbers.Real):
        count = int(size) if isinstance(size, numbers.Integral) else math.ceil(size * n_rows)
        if 0 < count < n_rows:
            return count
    raise ValueError(
        f"Cannot hold out {size!r} of {n_rows} rows: give a share between 0 and 1, or a number of "
        "rows, that leaves some on both sides."
    )


def group_codes(groups: Any) -> np.ndarray:
    return np.unique(np.asarray(groups), return_inverse=True)[1].ravel()


def _stratified_rows(codes: np.ndarray, wanted: int, generator: Any) -> np.ndarray:
    """Evenly spaced rows of a list that is sorted by class and shuffled within each."""
    order = generator.permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    alone = np.bincount(codes)[codes[order]] == 1
    if (~alone).sum() > wanted:
        order = order[~alone]  # the only row of a class is needed for training
    chosen: np.ndarray = order[((np.arange(wanted) + 0.5) * len(order) / wanted).astype(int)]
    return chosen


def _balanced_groups(units: np.ndarray, codes: np.ndarray, wanted: int, generator: Any) -> Any:
    sizes = np.bincount(units)
    if len(sizes) < 2:
        raise ValueError("Cannot hold out whole groups: all rows are in one group.")
    counts = sparse.csr_array((np.ones(len(units)), (units, codes)))
    totals = np.bincount(codes)

    def draw() -> np.ndarray:
        order = generator.permutation(len(sizes))
        nearest = np.abs(np.cumsum(sizes[order])[:-1] - wanted).argmin()
        groups: np.ndarray = order[: nearest + 1]
        return groups

    def imbalance(groups: np.ndarray) -> float:
        return float(np.abs(counts[groups].sum(axis=0) / totals - wanted / len(units)).sum())

    return min((draw() for _ in range(_GROUP_DRAWS)), key=imbalance)
