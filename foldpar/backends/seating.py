"""Find a slot for an order, with a process and a GPU of its own if it needs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from foldpar.backends.gpus import Claim
from foldpar.backends.parcel_file import ParcelFile
from foldpar.backends.pool import pool
from foldpar.backends.slot import Order, Slot


class Seat(NamedTuple):
    slot: Slot
    claim: Claim | None

    def leave(self) -> None:
        """Stops the batch if it is still running."""
        pool.give_back(self.slot)
        if self.claim:
            self.claim.release()


def seat(
    order: Order,
    files: Sequence[ParcelFile],
    inherited: Any,
    *,
    fresh: bool,
    gpus: Sequence[str] | None,
    variables: dict[str, str] | None = None,
) -> Seat | None:
    """Begin the order, or return None if its GPUs are all taken. An empty list hides them."""
    claim = Claim.any_of(gpus) if gpus else None
    if gpus and claim is None:
        return None
    variables = dict(variables or {})
    if gpus is not None:
        variables["CUDA_VISIBLE_DEVICES"] = claim.gpu if claim else ""
    # Only the end of a process is sure to free a GPU's memory.
    slot = pool.take(order.threads, variables, None if fresh or claim else (inherited, variables))
    slot.begin(order, files)
    return Seat(slot, claim)
