"""Hold-out and bootstrap splitters, and the division of a training fold for early stopping."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from foldpar.sklearn_private import count_rows
from foldpar.splits import Chronology
from foldpar.tasks.data import FoldData, running_fold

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
        units = _group_codes(groups)
        held = np.isin(units, _balanced_groups(units, codes, wanted, generator))
    return np.flatnonzero(~held), np.flatnonzero(held)


def carve_latest(
    rows: np.ndarray, size: float, groups: Any, chronology: Chronology
) -> tuple[np.ndarray, np.ndarray]:
    """Likewise, by position in `rows`, for splits in time order. The splitter's gap is kept."""
    if chronology.gap is None:
        raise ValueError(
            "These splits walk forward in time, so the validation rows must be the latest; but the "
            "rows are not sorted by time, and foldpar has not been told their times. Sort the "
            "data by time, or choose the rows by their times from fold.train_indices."
        )
    held = rows >= np.sort(rows)[-_count(size, len(rows))]
    if groups is not None:
        units = _group_codes(groups)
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


def _count(size: float, n_rows: int) -> int:
    if isinstance(size, numbers.Real):
        count = int(size) if isinstance(size, numbers.Integral) else math.ceil(size * n_rows)
        if 0 < count < n_rows:
            return count
    raise ValueError(
        f"Cannot hold out {size!r} of {n_rows} rows: give a share between 0 and 1, or a number of "
        "rows, that leaves some on both sides."
    )


def _group_codes(groups: Any) -> np.ndarray:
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


class Holdout(BaseCrossValidator):
    """One shuffled split, stratified when y holds classes, that keeps groups whole.

    Parameters
    ----------
    test_size : float or int, default=0.2
        A share of the rows, or a number of them. Whole groups meet it as nearly as they can.
    random_state : int, RandomState or None, default=None
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, test_size: float = 0.2, random_state: Any = None) -> None:
        self.test_size = test_size
        self.random_state = random_state

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        """Yield the training and the test rows."""
        yield carve(count_rows(X), self.test_size, y, groups, self.random_state)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return 1."""
        return 1


class Bootstrap(BaseCrossValidator):
    """Train on rows drawn with replacement, and test on those never drawn.

    With `groups`, whole groups are drawn.

    Parameters
    ----------
    n_resamples : int, default=200
    random_state : int, RandomState or None, default=None
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, n_resamples: int = 200, random_state: Any = None) -> None:
        self.n_resamples = n_resamples
        self.random_state = random_state

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        """Yield the drawn rows, with repeats, and the out-of-bag rows."""
        rows = np.arange(count_rows(X))
        units = rows if groups is None else _group_codes(groups)
        n_units = int(units.max(initial=0)) + 1
        if n_units < 2:
            raise ValueError("The bootstrap needs at least two rows, or two groups.")
        generator = check_random_state(self.random_state)
        for _ in range(self.get_n_splits()):
            times = np.ones(n_units, dtype=int)
            while times.all():  # nothing would be left to test on
                times = np.bincount(generator.randint(n_units, size=n_units), minlength=n_units)
            # Shuffled: repeats side by side would fill a mini-batch with one row.
            yield generator.permutation(np.repeat(rows, times[units])), rows[times[units] == 0]

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return `n_resamples`."""
        if not isinstance(self.n_resamples, numbers.Integral) or self.n_resamples < 1:
            raise ValueError(f"n_resamples must be a positive integer, not {self.n_resamples!r}.")
        return self.n_resamples
