"""Run batches in the caller."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.generators import generators_kept, generators_to_myself
from foldpar.transport.parcel import Cargo, Parcel, Unpacked


class SerialBackend(Backend):
    """Takes one step of a batch at each poll, so that the engine sees each result at once."""

    def __init__(self) -> None:
        self._batch = 0
        self._steps: Any = None

    def describe(self) -> str:
        return "in the caller"

    def prepare(self, cargo: Sequence[Cargo]) -> None:
        _parcels(cargo)

    def capacity(self) -> Capacity:
        return Capacity(slots=1)

    def submit(self, batch: Batch) -> None:
        self._batch, self._steps = batch.id, batch.call(_parcels(batch.cargo))

    def poll(self, timeout: float) -> list[Event]:
        with generators_to_myself(), generators_kept():
            content = next(self._steps, None)
        if content is None:
            return [Ended(self._batch, "done")]
        return [Message(self._batch, "caller", content)]

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()


def _parcels(cargo: Sequence[Cargo]) -> list[Parcel | Unpacked]:
    """The user's code is copied for each fold, as on a worker. All else is used as it is."""
    packed = [_packed(each) for each in cargo]
    if not any(each.fresh for each in cargo) and not any(p and p.label.user_code for p in packed):
        packed = [None] * len(cargo)
    return [
        parcel if parcel and parcel.label.fresh else Unpacked(each.content)
        for each, parcel in zip(cargo, packed, strict=True)
    ]


def _packed(cargo: Cargo) -> Parcel | None:
    try:
        return None if cargo.inert else cargo.parcel
    except pickle.PicklingError:
        if cargo.fresh:
            raise
        cargo.inert = True  # it need not travel, so it is not tried again
        return None
