"""Pack data that is already on a cluster, where it is."""

from typing import Any

import numpy as np
from sklearn.utils import indexable

from foldpar.fingerprints.objects import Fingerprinter
from foldpar.internals.sklearn import count_rows
from foldpar.tasks.data import Table
from foldpar.transport.payload import Payload


def pack(X: Any) -> list[np.ndarray]:
    frames = Payload(Table(*indexable(X)), "X", stands_alone=True).frames
    return [np.frombuffer(frame, np.uint8) for frame in frames]


def describe(X: Any, frames: list[np.ndarray], digest: bool) -> tuple[int, bytes, bytes | None]:
    """The number of rows, the payload's manifest and, for a checkpoint, a digest."""
    table = Table(*indexable(X))
    found = Fingerprinter()(table, "features").digest if digest else None
    return count_rows(table.values), frames[0].tobytes(), found
