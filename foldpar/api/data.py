"""Check a call's data, and make it ready to travel. Data that is on a cluster stays there."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import indexable

from foldpar.sklearn_private import count_rows
from foldpar.tasks.data import Labels, Metadata, Table
from foldpar.tasks.job import Dataset
from foldpar.transport.parcel import Cargo

_NEVER_SLICED = ("X_val", "y_val", "sample_weight_val")


class Data(NamedTuple):
    """X has no columns if the real one is on a cluster; splitters only count its rows."""

    X: Any
    y: Any
    groups: Any
    n_rows: int
    shipped: Dataset

    def metadata(self, params: dict[str, Any]) -> Metadata:
        """Tell the arguments that have a value for each row from the rest."""
        per_row = {
            name: indexable(value)[0]
            for name, value in params.items()
            if name not in _NEVER_SLICED and _length(value) == self.n_rows
        }
        return Metadata(per_row, {k: v for k, v in params.items() if k not in per_row})


def _length(value: Any) -> int | None:
    try:
        return None if isinstance(value, str | dict) else int(count_rows(value))
    except TypeError:
        return None


def gather(X: Any, y: Any, groups: Any, packed_X: Cargo | None = None) -> Data:
    if X is None:
        raise ValueError("X is None; give the rows to split.")
    X, y, groups = indexable(X, y, groups)
    features, labels = _table(X), Labels(_table(y), _table(groups))
    shipped = Dataset(
        packed_X or Cargo(features, "X"),
        Cargo(labels, "y"),
    )
    return Data(X, y, groups, count_rows(X), shipped)


def with_targets(data: Data, y: Any) -> Data:
    return gather(data.X, y, data.groups, data.shipped.X)


def _table(values: Any) -> Table:
    if type(values) in (np.ndarray, np.memmap):
        values = np.asarray(values)
        if not values.flags.forc:  # only contiguous memory can be shared between workers
            values = values.copy(order="K")
    return Table(values)


def dask_home(*values: Any) -> Any:
    """The client of the first Dask future; else "dask" for a collection; else None."""
    distributed, dask = sys.modules.get("distributed"), sys.modules.get("dask")
    for value in values:
        if distributed and isinstance(value, distributed.Future):
            return value.client
    return "dask" if dask and any(map(dask.is_dask_collection, values)) else None


def gather_on_cluster(backend: Any, X: Any, y: Any, groups: Any, *, digest: bool) -> Data:
    """y and groups come to the caller, which splits by them. X never does."""
    y, groups = (each if dask_home(each) is None else backend.fetch(each) for each in (y, groups))
    if dask_home(X) is None:
        return gather(X, y, groups)
    values = backend.computed(X)
    frames = backend.cluster.submit("foldpar.tasks.remote:pack", values)
    described = backend.cluster.submit("foldpar.tasks.remote:describe", values, frames, digest)
    n_rows, label, found = backend.fetch(described)
    cargo = Cargo(found, "X")
    cargo.parcel = backend.parcel_of(frames, label)
    return gather(np.empty((n_rows, 0)), y, groups, cargo)
