"""Fetch what running batches have sent, each piece once and in order, and answer them."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Callable
from typing import Any

from foldpar.backends.dask.cluster import WATCH_SECONDS, Cluster
from foldpar.backends.dask.outbox import ANSWER, NEWS
from foldpar.backends.process.pieces import PIECE_BYTES, TOLD, YIELDED, Joiner
from foldpar.backends.protocol import Message

_SECONDS_FOR_EACH_WORKER = 0.01  # so that a large cluster's scheduler is asked no more often


class Inbox:
    """Of one batch on one worker."""

    def __init__(self, batch: int, worker: str, put: Callable[[Message], None]) -> None:
        self.name, self.worker = uuid.uuid4().hex, worker
        self.n_pieces = self.n_answers = 0
        self.is_talking = False  # a fit of it reports or saves
        self.begun_at: float | None = None  # when its first fit was heard of
        self._batch, self._put, self._joiner = batch, put, Joiner()

    def take(self, news: dict[str, Any]) -> None:
        """After a gap nothing can be understood, and what is missing is fitted again."""
        if news["start"] > self.n_pieces:
            return
        pieces = news["pieces"][self.n_pieces - news["start"] :]
        self.n_pieces += len(pieces)
        if self.begun_at is None and any(each[:1] == YIELDED for each in pieces):
            self.begun_at = time.monotonic()
        self.is_talking |= any(each[:1] == TOLD for each in pieces)
        for content in self._joiner.join(pieces):
            self._put(Message(self._batch, f"{self.worker} process {news['process']}", content))


class Listener:
    """Asks each worker by itself, so that one which is frozen holds up no other."""

    def __init__(self, cluster: Cluster) -> None:
        self.inboxes: dict[str, Inbox] = {}
        self._cluster = cluster
        self._asking: dict[str, tuple[asyncio.Task[None], float]] = {}

    @property
    def _pause(self) -> float:
        return len(self._cluster.members) * _SECONDS_FOR_EACH_WORKER

    async def listen(self) -> None:
        try:
            while True:
                await asyncio.sleep(max(WATCH_SECONDS, self._pause))
                self.ask_all()
        finally:
            for task, _ in self._asking.values():
                task.cancel()

    def ask_all(self) -> list[asyncio.Task[None]]:
        for worker, (task, _) in list(self._asking.items()):
            if task.done():
                del self._asking[worker]
                task.result()
        busy = {each.worker for each in self.inboxes.values()} & self._cluster.members
        for worker in busy - self._asking.keys():
            self._asking[worker] = asyncio.ensure_future(self._ask(worker)), time.monotonic()
        return [task for task, _ in self._asking.values()]

    async def _ask(self, worker: str) -> None:
        """Again and again, while a large result is on its way or a fit is talking."""
        while own := {name: each for name, each in self.inboxes.items() if each.worker == worker}:
            is_talking = any(each.is_talking for each in own.values())
            starts = {name: each.n_pieces for name, each in own.items()}
            patience = WATCH_SECONDS * is_talking
            found = await self._cluster.ask(worker, NEWS, starts=starts, patience=patience)
            self._asking[worker] = self._asking[worker][0], time.monotonic()
            for name, news in (found or {}).items():
                if name in self.inboxes:
                    own[name].take(news)
            pieces = (piece for each in (found or {}).values() for piece in each["pieces"])
            if any(len(each) > PIECE_BYTES / 4 for each in pieces):
                await asyncio.sleep(0.02)  # for its process to send the next pieces
            elif found and any(each.is_talking for each in own.values()):
                await asyncio.sleep(min(self._pause, WATCH_SECONDS))
            else:
                return

    async def answer(self, inbox: Inbox, answer: bytes | None) -> None:
        """Until it has arrived, or the batch has ended. None cancels the batch."""
        inbox.n_answers += 1
        content = {"name": inbox.name, "number": inbox.n_answers, "answer": answer}
        while inbox.name in self.inboxes:
            if await self._cluster.ask(inbox.worker, ANSWER, **content) is not None:
                return
            await asyncio.sleep(WATCH_SECONDS)

    async def catch_up(self, inbox: Inbox, start: int) -> None:
        """Wait for pieces before `start`, which were handed to a question that is still open."""
        task, _ = self._asking.get(inbox.worker, (None, 0))
        while inbox.n_pieces < start and task and not task.done():
            await asyncio.wait([task], timeout=0.02)

    def silence_of(self, worker: str) -> float:
        """For how long it has left a question open, while the scheduler was answering."""
        task, since = self._asking.get(worker, (None, 0))
        return max(0, self._cluster.answered_at - since) if task and not task.done() else 0
