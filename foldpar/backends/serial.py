"""Run batches in the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.generators import generators_kept
from foldpar.isolation.turns import folds_turn
from foldpar.transport.parcel import Cargo, Unpacked


class SerialBackend(Backend):
    """Takes one step of a batch at each poll, so that the engine sees each result at once."""

    def __init__(self) -> None:
        self._batch = 0
        self._steps: Any = None

    def describe(self) -> str:
        return "in the caller"

    def prepare(self, cargo: Sequence[Cargo]) -> None:
        pass

    def capacity(self) -> Capacity:
        return Capacity(slots=1)

    def submit(self, batch: Batch) -> None:
        at_hand = [Unpacked(each.content) for each in batch.cargo]
        self._batch, self._steps = batch.id, batch.call(at_hand)

    def poll(self, timeout: float) -> list[Event]:
        with folds_turn(), generators_kept():
            content = next(self._steps, None)
        if content is None:
            return [Ended(self._batch, "done")]
        return [Message(self._batch, "caller", content)]

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()
