"""Check a call's data, and make it ready to travel. Data that is on a cluster stays there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import indexable

from foldpar.backends.protocol import Backend
from foldpar.tasks.data import Labels, Table
from foldpar.tasks.job import Data
from foldpar.transport.payload import Payload


def gather(X: Any, y: Any, groups: Any) -> Data:
    if X is None:
        raise ValueError("X is None; give the rows to split.")
    X, y, groups = indexable(X, y, groups)
    return Data(X, y, groups, Payload(_table(X), "X"), _labels(y, groups))


def gather_through(backend: Backend, X: Any, y: Any, groups: Any, *, digest: bool) -> Data:
    """y and groups come to the caller, which splits by them. X never does."""
    y, groups = backend.fetch(y), backend.fetch(groups)
    if (adopted := backend.adopt(X, digest=digest)) is None:
        return gather(X, y, groups)
    payload, n_rows = adopted
    return replace(gather(np.empty((n_rows, 0)), y, groups), X_payload=payload, is_remote=True)


def with_targets(data: Data, y: Any) -> Data:
    return replace(data, y=y, labels_payload=_labels(y, data.groups))


def _labels(y: Any, groups: Any) -> Payload:
    return Payload(Labels(_table(y), _table(groups)), "y")


def _table(values: Any) -> Table:
    if type(values) in (np.ndarray, np.memmap):
        values = np.asarray(values)
        if not values.flags.forc:  # only contiguous memory can be shared between workers
            values = values.copy(order="K")
    return Table(values)
