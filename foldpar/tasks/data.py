"""Slice a data set for a fold. A fit only ever sees copies."""

from __future__ import annotations

import copy
import datetime
import numbers
import pickle
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from foldpar.isolation.copying import private_copy
from foldpar.randomness import fold_seed
from foldpar.records import Key
from foldpar.splits import Chronology, Split, expand
from foldpar.tasks.line import Resumption

_IMMUTABLE = (str, bytes, numbers.Number, np.generic, PurePath, datetime.date, type(None))
_TABLE_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow", "scipy", "torch")


class Table:
    """Rows of any container that scikit-learn can index."""

    fingerprint_tag = "Table"

    def __init__(self, values: Any) -> None:
        self.values = values
        self.is_immutable = _is_immutable(values)

    @property
    def dataset(self) -> Any:
        """The values, if they make their rows on demand."""
        return self.values if _subsetter(self.values) else None

    @property
    def nbytes(self) -> int:
        """Roughly, and without the objects that it points to."""
        values = self.values
        if hasattr(type(values), "memory_usage"):  # on the class: a column may have any name
            return int(np.sum(values.memory_usage()))
        if hasattr(type(values), "estimated_size"):
            return int(values.estimated_size())
        if hasattr(type(values), "nnz"):
            return int(values.nnz * (values.dtype.itemsize + 8))
        return int(values.nbytes) if hasattr(type(values), "nbytes") else sys.getsizeof(values)

    def take(self, rows: np.ndarray) -> Any:
        if self.values is None:
            return None
        if not self.is_immutable and (subset := _subsetter(self.values)):
            # Its attributes, such as a transform, are the fold's own. What they hold is shared.
            return subset(copy.copy(self.values), rows.tolist())
        if type(self.values) is np.ndarray:
            taken = self.values[rows, ...]
        elif _library_of(self.values) == "pandas" and hasattr(self.values, "iloc"):
            taken = self.values.take(rows)
        else:
            # Imported here: a function on arrays or pandas need not wait for scikit-learn to load.
            from foldpar.internals.sklearn import take_rows

            taken = take_rows(self.values, rows)
        return taken if self.is_immutable else _deep_copy(taken)

    def copy(self) -> Any:
        if not self.is_immutable:
            return _deep_copy(self.values) if self.dataset is None else copy.copy(self.values)
        return list(self.values) if type(self.values) is list else copy.deepcopy(self.values)

    def equals(self, other: Any) -> bool:
        values = self.values
        if isinstance(values, np.ndarray) and not values.dtype.hasobject:
            return np.array_equal(values, other, equal_nan=values.dtype.kind == "f")
        if hasattr(values, "equals"):
            return bool(values.equals(other))
        if hasattr(values, "nnz"):
            return bool((values != other).nnz == 0)
        try:
            return pickle.dumps(values) == pickle.dumps(other)
        except Exception:
            return False

    def __fingerprint__(self) -> Any:
        return self.values


def _library_of(values: Any) -> str:
    return type(values).__module__.partition(".")[0]


def _subsetter(values: Any) -> Callable[[Any, list[int]], Any] | None:
    torch, hugging_face = sys.modules.get("torch.utils.data"), sys.modules.get("datasets")
    if torch and isinstance(values, torch.Dataset):
        return torch.Subset
    is_theirs = type(values).__module__.startswith("datasets.") and hasattr(values, "select")
    return type(values).select if hugging_face and is_theirs else None


def _is_immutable(values: Any) -> bool:
    """Whether a slice shares nothing with the whole that a fit could change."""
    if isinstance(values, list | tuple):
        return all(issubclass(kind, _IMMUTABLE) for kind in set(map(type, values)))
    if isinstance(values, np.ndarray):
        return not values.dtype.hasobject or _is_immutable(values.ravel().tolist())
    library = _library_of(values)
    if library == "pandas" and hasattr(values, "dtypes"):
        if values.ndim == 1:
            return values.dtype != object or _is_immutable(values.tolist())
        loose = np.flatnonzero([dtype == object for dtype in values.dtypes])  # noqa: E721
        return all(_is_immutable(values.iloc[:, position]) for position in loose)
    return values is None or (library in _TABLE_LIBRARIES and not _subsetter(values))


def _deep_copy(values: Any) -> Any:
    try:
        # Far quicker than deepcopy, and it reaches the objects in a pandas column.
        return pickle.loads(pickle.dumps(values, protocol=4))
    except Exception:
        return private_copy(values)


class Labels(NamedTuple):
    """What is known of each row besides its features."""

    y: Table
    groups: Table


class Metadata:
    """Keyword arguments for `fit` or a scorer. Those with one value a row are sliced."""

    fingerprint_tag = "Metadata"

    def __init__(self, per_row: dict[str, Any], whole: dict[str, Any]) -> None:
        self._per_row = {name: Table(values) for name, values in per_row.items()}
        self._whole = whole

    def __bool__(self) -> bool:
        return bool(self._per_row or self._whole)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._per_row, *self._whole])

    def take(self, rows: np.ndarray) -> dict[str, Any]:
        sliced = {name: table.take(rows) for name, table in self._per_row.items()}
        return sliced | private_copy(self._whole) if self._whole else sliced

    def __fingerprint__(self) -> Any:
        return self._per_row, self._whole


class Room(NamedTuple):
    """What a task has around it."""

    n_workers: int = 1  # that share its machine's memory, with its own
    may_hand_back: bool = False  # candidates that share no work after all, since workers are idle
    n_threads: int = 1


@dataclass
class FoldData:
    """One split of one data set."""

    X: Table
    labels: Labels
    split: Split
    index: int
    run_seed: int
    chronology: Chronology | None
    room: Room = field(default_factory=Room)
    resumptions: dict[Key, Resumption] = field(default_factory=dict)

    @cached_property
    def seed(self) -> int:
        return fold_seed(self.run_seed, self.index)

    def rows(self, part: str) -> np.ndarray:
        """Row numbers of the "train" or the "test" part."""
        if part == "test" and self.split.within is None:
            return expand(self.split.test)  # without the cost of listing all the others
        return self._indices[part == "test"]

    @cached_property
    def _indices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.split.indices()

    def features(self, part: str, *, pairwise: bool = False) -> Any:
        if self._is_everything(part):
            return self.X.copy()
        if not pairwise:
            return self.X.take(self.rows(part))
        check_kernel(self.X.values)
        return self.X.values[np.ix_(self.rows(part), self.rows("train"))]

    def targets(self, part: str) -> Any:
        if self._is_everything(part):
            return self.labels.y.copy()
        order = self.split.permutation
        rows = self.rows(part)
        return self.labels.y.take(rows if order is None else expand(order)[rows])

    def training_groups(self) -> Any:
        return self.labels.groups.take(self.rows("train"))

    def _is_everything(self, part: str) -> bool:
        return part == "train" and len(self.split.test) == 0


def check_kernel(X: Any) -> None:
    """Refuse what cannot be a precomputed kernel or distance matrix."""
    if not hasattr(X, "shape"):
        raise ValueError(
            "Precomputed kernels or affinity matrices have to be passed as arrays or sparse "
            "matrices."
        )
    if len(X.shape) != 2 or X.shape[0] != X.shape[1]:
        raise ValueError(f"X should be a square kernel matrix; its shape is {X.shape}.")


# Set while a fold runs: tells early stopping of groups, and foldpar that it is inside itself.
running_fold: ContextVar[FoldData | None] = ContextVar("running_fold", default=None)
