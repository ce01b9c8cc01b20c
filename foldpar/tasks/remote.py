"""Pack data that is already on a cluster, where it is."""

from typing import Any

import numpy as np
from sklearn.utils import indexable

from foldpar.fingerprints.objects import Fingerprinter
from foldpar.sklearn_private import count_rows
from foldpar.tasks.data import Table
from foldpar.transport.parcel import Cargo


def pack(X: Any) -> list[np.ndarray]:
    frames = Cargo(Table(*indexable(X)), "X", stands_alone=True).parcel.frames
    return [np.frombuffer(frame, np.uint8) for frame in frames]


def describe(X: Any, frames: list[np.ndarray], digest: bool) -> tuple[int, bytes, bytes | None]:
    """The number of rows, the parcel's label and, for a checkpoint, a digest."""
    table = Table(*indexable(X))
    found = Fingerprinter()(table, "features").digest if digest else None
    return count_rows(table.values), frames[0].tobytes(), found
