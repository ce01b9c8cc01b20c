"""Choose a splitter, run it once in the caller, and check what it gives."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection
from sklearn.base import is_classifier

from foldpar.extensions.splitters import TimeSplit
from foldpar.internals.sklearn import count_rows, is_listing_of_splits, take_rows
from foldpar.splits import Chronology, DistinctRows, RowShelf, Split
from foldpar.stats.scheme import Kind, Scheme
from foldpar.tasks.carving import class_codes
from foldpar.times import Span
from foldpar.types import Splitter
from foldpar.wording import counted, listed


class Splitting(NamedTuple):
    splits: dict[int, Split]
    scheme: Scheme
    time_gap: Span | None = None  # if the groups are times

    @property
    def chronology(self) -> Chronology | None:
        return Chronology(self.scheme.gap, self.time_gap) if self.scheme.is_time_ordered else None

    def only(self, folds: Sequence[int]) -> Splitting:
        if unknown := [each for each in folds if each not in self.splits]:
            raise ValueError(
                f"only= names fold {unknown[0]!r}; there are 0 to {len(self.splits) - 1}."
            )
        splits = {index: each for index, each in self.splits.items() if index in folds}
        if len(splits) == len(self.splits):
            return self
        name = f"only {listed(list(map(str, splits)), 6)} of {self.scheme.name}"
        digest = hashlib.sha256(self.scheme.digest + repr(list(splits)).encode()).digest()
        changes = {"name": name, "kind": "some", "n_splits": len(splits), "digest": digest}
        return self._replace(splits=splits, scheme=self.scheme._replace(**changes))  # type: ignore[arg-type]


class OnSomeRows:
    """Splits a sample of the rows, and leaves the others out."""

    def __init__(self, base_cv: Splitter, rows: np.ndarray) -> None:
        self.base_cv, self._rows = base_cv, rows

    def split(self, X: Any, y: Any = None, **params: Any) -> Iterator[tuple[Any, Any]]:
        for train, test in _on_rows(self.base_cv.split, self._rows, X=X, y=y, **params):
            yield self._rows[train], self._rows[test]

    def get_n_splits(self, X: Any, y: Any = None, **params: Any) -> Any:
        return _on_rows(self.base_cv.get_n_splits, self._rows, X=X, y=y, **params)


def _on_rows(method: Any, rows: np.ndarray, **given: Any) -> Any:
    taken = {name: each if each is None else take_rows(each, rows) for name, each in given.items()}
    return method(taken.pop("X"), taken.pop("y"), **taken)


class CopiesTogether:
    """Splits the distinct rows of a bootstrap sample, and lets each row's copies follow it."""

    def __init__(self, splitter: Splitter, distinct: DistinctRows) -> None:
        self._splitter, self._distinct = splitter, distinct

    @classmethod
    def around(cls, splitter: Splitter, rows: np.ndarray) -> Splitter:
        """Splits that were given row by row stand as they are."""
        is_given = (
            is_listing_of_splits(splitter) or type(splitter) is model_selection.PredefinedSplit
        )
        distinct = DistinctRows(rows)
        return cls(splitter, distinct) if distinct.has_copies and not is_given else splitter

    def split(self, X: Any, y: Any = None, **params: Any) -> Iterator[tuple[Any, Any]]:
        for train, test in _on_rows(
            self._splitter.split, self._distinct.firsts, X=X, y=y, **params
        ):
            yield self._distinct.with_copies(train), self._distinct.with_copies(test)

    def get_n_splits(self, X: Any, y: Any = None, **params: Any) -> Any:
        return _on_rows(self._splitter.get_n_splits, self._distinct.firsts, X=X, y=y, **params)


def classes_to_watch(estimator: Any, y: Any) -> np.ndarray | None:
    return class_codes(y, certain=True) if is_classifier(estimator) else None


def split(
    splitter: Any,
    X: Any,
    y: Any,
    params: dict[str, Any],
    classes: np.ndarray | None = None,
    shelf: RowShelf | None = None,
) -> Splitting:
    """With `classes`, warn of a test fold that holds a class which its training fold lacks."""
    n_rows = count_rows(X)
    base = getattr(splitter, "base_cv", splitter)  # inside one that takes a sample
    name = "the given splits" if is_listing_of_splits(base) else type(base).__name__
    classes = classes if base is splitter else None
    if type(splitter) is model_selection.LeaveOneOut and n_rows > 1:
        # Its own `split` would list n - 1 rows n times.
        splits = {row: Split(n_rows, None, range(row, row + 1)) for row in range(n_rows)}
        if classes is not None:
            _warn_of_unseen(np.flatnonzero(np.bincount(classes)[classes] == 1).tolist(), n_rows)
        digest = b"leave one out of %d" % n_rows
        return Splitting(splits, Scheme(name, "leave-one-out", n_rows, n_rows, 0, 1, False, digest))
    checker = _Checker(n_rows, classes, shelf or RowShelf(n_rows))
    checker.add_all(splitter.split(X, y, **params))
    _warn_of_unseen(checker.with_unseen, len(checker.splits))
    scheme = checker.scheme(name, getattr(splitter, "n_repeats", 1))
    if isinstance(base, TimeSplit):
        kind: Kind = "time-ordered" if len(checker.splits) > 1 else "single"
        return Splitting(
            checker.splits, scheme._replace(kind=kind, is_time_ordered=True, gap=None), base.gap
        )
    is_random = type(base).__module__.startswith(("sklearn.", "foldpar.")) and "Shuffle" in name
    if scheme.kind == "resampled" and not is_random and _walks_forward(checker.splits):
        scheme = scheme._replace(kind="time-ordered", is_time_ordered=True, gap=None)
    return Splitting(checker.splits, scheme)


def _walks_forward(numbered: dict[int, Split]) -> bool:
    """Whether they can be ordered so that training moves on, and no row is tested after it."""
    splits = list(numbered.values())
    if sum(each.train is None for each in splits) > 1:  # each trains on the other's test rows
        return False
    by_size = sorted(splits, key=lambda each: each.n_train)
    return any(map(_is_in_time_order, (splits, splits[::-1], by_size)))


def _is_in_time_order(splits: list[Split]) -> bool:
    trained, used = np.zeros((2, splits[0].n_rows), dtype=bool)
    has_moved_on = False
    for position, each in enumerate(splits):
        train, test = each.indices()
        has_moved_on |= position > 0 and bool(used[train].any() and not trained[train].all())
        trained[train] = used[train] = used[test] = True
        if trained[test].any():
            return False
    return has_moved_on


class _Checker:
    def __init__(self, n_rows: int, classes: np.ndarray | None, shelf: RowShelf) -> None:
        self.splits: dict[int, Split] = {}
        self.with_unseen: list[int] = []
        self._n_rows, self._classes = n_rows, classes
        self._shelf = shelf
        self._hasher = hashlib.sha256()
        self._gap, self._repeats_rows = n_rows, False  # negative unless the test rows come last

    def add_all(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for index, (train, test) in enumerate(pairs):
            train = self._checked(train, f"The training part of fold {index}")
            test = self._checked(test, f"The test part of fold {index}")
            stored = self.splits[index] = self._shelf.split(train, test)
            self._hasher.update(stored.digest())
            if self._gap >= 0:
                self._gap = min(self._gap, int(test.min() - train.max()) - 1)
            if stored.train is not None and not self._repeats_rows:
                self._repeats_rows = bool(np.bincount(train).max() > 1)
            if self._classes is not None:
                trained = np.bincount(self._classes[train], minlength=self._classes.max() + 1)
                if not trained[self._classes[test]].all():
                    self.with_unseen.append(index)
        if not self.splits:
            raise ValueError(
                "No fits were performed. Was the CV iterator empty? Were there no candidates?"
            )

    def _checked(self, given: Any, part: str) -> np.ndarray:
        rows = np.asarray(given)
        if rows.dtype == bool and rows.shape == (self._n_rows,):
            rows = np.flatnonzero(rows)
        if rows.size == 0:
            raise ValueError(f"{part} is empty. Use fewer folds, or check the splitter.")
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise ValueError(f"{part} must be row numbers or a mask; got {given!r:.60}.")
        lowest, highest = rows.min(), rows.max()
        if lowest < -self._n_rows or highest >= self._n_rows:
            raise ValueError(
                f"{part} names rows from {lowest} to {highest}, but X has {self._n_rows} rows."
            )
        return (rows % self._n_rows if lowest < 0 else rows).astype(np.intp, copy=False)

    def scheme(self, name: str, n_repeats: int) -> Scheme:
        splits = self.splits.values()
        n_tested = sum(len(each.test) for each in splits)
        kind: Kind = "resampled"
        if len(splits) == 1:
            kind = "single"
        elif self._gap >= 0:
            kind = "time-ordered"
        elif self._repeats_rows or name == "Bootstrap":
            kind = "bootstrap"
        elif n_tested == len(splits) == self._n_rows and all(s.train is None for s in splits):
            kind = "leave-one-out"
        ratio = n_tested / sum(each.n_train for each in splits)
        ordered = self._gap >= 0 and not (kind == "single" and self._is_sorted_by_class())
        digest, gap = self._hasher.digest(), max(self._gap, 0)
        return Scheme(name, kind, len(splits), self._n_rows, ratio, n_repeats, ordered, digest, gap)

    def _is_sorted_by_class(self) -> bool:
        """Then the test rows come last because two files were joined, and not because of time."""
        if self._classes is None:
            return False
        trained = self._classes[self.splits[0].indices()[0]]
        return bool(0 < np.count_nonzero(np.diff(trained)) < len(np.unique(trained)))


def _warn_of_unseen(folds: list[int], n_folds: int) -> None:
    if folds:
        warnings.warn(
            f"In {len(folds)} of {counted(n_folds, 'fold')} (first in fold {folds[0]}), the test "
            "rows hold a class that the training rows lack, so no model can get them right. If "
            "the rows are sorted by class, use StratifiedKFold or shuffle=True; if a class is "
            "very rare, merge or drop it.",
            stacklevel=5,
        )
