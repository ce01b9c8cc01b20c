"""Train and test rows, stored so that many splits take little memory."""

from __future__ import annotations

import hashlib
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from foldpar.system import system
from foldpar.times import Span

_BYTES_IN_MEMORY = 32 * 2**20


class _OnDisk:
    """Row numbers in a shelf's file. They are read when used, and travel as an array."""

    def __init__(self, shelf: RowShelf, rows: np.ndarray) -> None:
        self._shelf, self._dtype, self._length = shelf, rows.dtype, len(rows)
        self._offset = shelf.file.tell()
        shelf.file.write(rows.data)
        shelf.file.flush()

    def __len__(self) -> int:
        return self._length

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        size = self._length * self._dtype.itemsize
        return np.frombuffer(self._shelf.read(size, self._offset), self._dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)


Indices = range | np.ndarray | _OnDisk


def expand(rows: Indices) -> np.ndarray:
    """Stored rows as a new array of indices."""
    if isinstance(rows, range):
        return np.arange(rows.start, rows.stop)
    return np.asarray(rows).astype(np.intp)


class Split(NamedTuple):
    """One division of `n_rows` rows."""

    n_rows: int
    train: Indices | None  # None: every row that is not tested, in order
    test: Indices
    within: Split | None = None  # the rows are positions in this split's training rows
    y_order: Indices | None = None  # a permutation applied to y first

    @classmethod
    def whole(cls, n_rows: int) -> Split:
        """Train on every row and test on none."""
        return cls(n_rows, range(n_rows), range(0))

    @property
    def n_train(self) -> int:
        return self.n_rows - len(self.test) if self.train is None else len(self.train)

    @property
    def permutation(self) -> Indices | None:
        """Of y in the whole data set."""
        return self.y_order if self.within is None else self.within.permutation

    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Training and test rows of the whole data set."""
        test = expand(self.test)
        train = _others(test, self.n_rows) if self.train is None else expand(self.train)
        if self.within is None:
            return train, test
        outer = self.within.indices()[0]
        return outer[train], outer[test]

    def digest(self) -> bytes:
        """Equal for equal splits."""
        hasher = hashlib.sha256(self.within.digest() if self.within else b"")
        for rows in (self.train, self.test, self.y_order):
            if rows is None or isinstance(rows, range):
                hasher.update(f"{self.n_rows} {rows};".encode())
            else:
                hasher.update(f"{self.n_rows} {len(rows)}:".encode() + np.asarray(rows).tobytes())
        return hasher.digest()


class DistinctRows:
    """Of a bootstrap sample. Divide these, and each row's copies follow it to its side."""

    def __init__(self, rows: np.ndarray) -> None:
        _, self.firsts, self._originals = np.unique(rows, return_index=True, return_inverse=True)
        self.has_copies = len(self.firsts) < len(rows)

    def with_copies(self, chosen: np.ndarray) -> np.ndarray:
        """Positions among `firsts`, which may repeat, as positions in the sample."""
        times = np.bincount(np.arange(len(self.firsts))[chosen], minlength=len(self.firsts))
        return np.repeat(np.arange(len(self._originals)), times[self._originals])


class Chronology(NamedTuple):
    """Of splits that test only on what comes later than their training rows."""

    gap: int | None  # rows left out between the two; None if the rows are not sorted by time
    time_gap: Span | None = None  # the same in time, if the groups are the rows' times


def _others(rows: np.ndarray, n_rows: int) -> np.ndarray:
    left = np.ones(n_rows, dtype=bool)
    left[rows] = False
    return np.flatnonzero(left)


class RowShelf:
    """Makes compact splits of `n_rows` rows. Past 32 MB, their indices go to a nameless file."""

    def __init__(self, n_rows: int) -> None:
        self._n_rows = n_rows
        self._held = 0

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @cached_property
    def read(self) -> Callable[[int, int], bytes]:
        return system.reader_of(self.file)

    def split(self, train: np.ndarray, test: np.ndarray) -> Split:
        is_partition = len(train) + len(test) == self._n_rows
        if is_partition and np.array_equal(train, _others(test, self._n_rows)):
            return Split(self._n_rows, None, self.put(test))
        return Split(self._n_rows, self.put(train), self.put(test))

    def put(self, rows: np.ndarray) -> Indices:
        if rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            return range(int(rows[0]), int(rows[-1]) + 1)
        small = rows.astype(np.min_scalar_type(self._n_rows))
        self._held += small.nbytes
        return small if self._held <= _BYTES_IN_MEMORY else _OnDisk(self, small)
