"""Get each payload to each Dask worker once, and again after a loss."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldpar.backends.dask.cluster import unattended
from foldpar.transport.payload import Manifest, Payload

_INLINE_BYTES = 2**17
_MOST_REMEMBERED = 1000

# Outlives a run, as the workers' copies do. A wrong belief costs one round trip.
_held_by: defaultdict[str, set[str]] = defaultdict(set)


class RemotePayload(Payload):
    """A payload that was packed on the cluster. Its frames are a Dask future."""

    def __init__(self, future: Any, manifest: Manifest, digest: bytes | None) -> None:
        super().__init__(digest, "X")
        self.future, self.manifest, self.token = future, manifest, str(future.key)


class Uploads:
    """Used on the client's event loop only."""

    def __init__(self, client: Any) -> None:
        self._client, self._is_closed = client, False
        self._scattered: dict[str, asyncio.Future[Any]] = {}

    async def deliveries(self, payloads: Sequence[Payload], worker: str) -> dict[str, Any]:
        """What to send along with a batch that this worker will run."""
        lacking = [payload for payload in payloads if payload.token not in _held_by[worker]]
        return {payload.token: await self._frames(payload, worker) for payload in lacking}

    async def _frames(self, payload: Payload, worker: str) -> Any:
        if isinstance(payload, RemotePayload):
            if payload.future.status == "cancelled":
                raise RuntimeError("X was lost from the cluster, and Dask cannot compute it again.")
            return payload.future
        if payload.nbytes <= _INLINE_BYTES:
            return [bytes(frame) for frame in payload.frames]
        sending = self._scattered.get(payload.token)
        if self._is_closed:
            raise ConnectionError("the call has ended")
        if sending is None or _is_lost(sending):
            frames = [np.frombuffer(frame, np.uint8) for frame in payload.frames]
            scatter = self._client.scatter([frames], hash=False, workers=[worker], timeout=2)
            sending = self._scattered[payload.token] = unattended(scatter)
        try:
            return (await asyncio.shield(sending))[0]
        except KeyError as error:  # the scheduler's word for it
            raise ConnectionError(f"the worker left during the upload ({error})") from None

    @staticmethod
    def note(worker: str, payloads: Sequence[Payload], *, arrived: bool) -> None:
        if not arrived or len(_held_by[worker]) > _MOST_REMEMBERED:
            _held_by.pop(worker, None)
        if arrived:
            _held_by[worker].update(payload.token for payload in payloads)

    def forget(self) -> None:
        """What is still on its way is released on arrival: cancelling would strand it there."""
        while self._scattered:
            _, sending = self._scattered.popitem()
            sending.add_done_callback(lambda sent: _is_lost(sent) or sent.result()[0].release())

    def release(self) -> None:
        self._is_closed = True
        self.forget()


def _is_lost(sending: asyncio.Future[Any]) -> bool:
    if not sending.done():
        return False
    failed = sending.cancelled() or sending.exception() is not None
    return failed or sending.result()[0].status != "finished"
