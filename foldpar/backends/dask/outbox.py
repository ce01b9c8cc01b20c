"""On a Dask worker: what its batches have sent, kept for the caller to fetch, and its answers."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from typing import Any

from distributed.protocol import to_serialize

from foldpar.backends.process.pieces import PIECE_BYTES, TOLD
from foldpar.internals.dask import add_handler

NEWS, ANSWER = "foldpar_news", "foldpar_answer"
_MOST_HELD_BYTES = 8 * PIECE_BYTES  # for one batch; then its process waits for the caller
_GLANCE_SECONDS = 0.005

outboxes: dict[str, Outbox] = {}


class Outbox:
    """A batch's pieces, numbered. Each is kept until the caller says that it has it."""

    def __init__(self) -> None:
        self.process = 0
        self.has_room = threading.Event()
        self.has_room.set()
        self.answers: deque[bytes | None] = deque()  # None cancels the batch
        self.n_answers = 0
        self.last_told = -1  # the position of the latest piece from the batch's line
        self._pieces: list[bytes] = []
        self._first = self._handed_out = self._n_bytes = 0
        self._lock = threading.Lock()

    def add(self, pieces: list[bytes]) -> None:
        with self._lock:
            self._pieces += pieces
            self._n_bytes += sum(map(len, pieces))
            if self._n_bytes >= _MOST_HELD_BYTES:
                self.has_room.clear()
            if not self.has_room.is_set() or any(each[:1] == TOLD for each in pieces):
                self.last_told = self._first + len(self._pieces) - 1

    def release(self, start: int) -> None:
        """The caller has the pieces before this one."""
        with self._lock:
            if start > self._first:
                self._n_bytes -= sum(map(len, self._pieces[: start - self._first]))
                del self._pieces[: start - self._first]
                self._first = start
                self.has_room.set()

    def news(self, start: int | None = None) -> dict[str, Any]:
        """From that piece on; by default, those that were never handed out."""
        self.release(self._handed_out if start is None else start)
        with self._lock:
            self._handed_out = self._first + len(self._pieces)
            return {"start": self._first, "pieces": self._pieces[:], "process": self.process}


def take_questions(dask_worker: Any) -> None:
    add_handler(dask_worker, NEWS, _news)
    add_handler(dask_worker, ANSWER, _take_answer)


async def _news(starts: dict[str, int], patience: float) -> Any:
    """What these batches have sent, each from the piece that the caller lacks.

    It waits so many seconds for one of them to report or save.
    """

    def running() -> list[tuple[str, Outbox]]:
        return [(name, each) for name in starts if (each := outboxes.get(name))]

    for name, each in running():
        each.release(starts[name])
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and all(e.last_told < starts[n] for n, e in running()):
        await asyncio.sleep(_GLANCE_SECONDS)
    return to_serialize({name: each.news(starts[name]) for name, each in running()})


def _take_answer(name: str, number: int, answer: bytes | None) -> bool:
    """It may come twice. False if its batch is not here."""
    outbox = outboxes.get(name)
    if outbox and number > outbox.n_answers:
        outbox.n_answers = number
        outbox.answers.append(answer)
    return outbox is not None
