"""Fetch what running batches have finished, printed or logged: each piece once, and in order."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any

from foldpar.backends.dask.cluster import WATCH_SECONDS, Cluster
from foldpar.backends.process.pieces import MORE, YIELDED, Joiner
from foldpar.backends.protocol import Message

_SECONDS_FOR_EACH_WORKER = 0.01  # so that a large cluster's scheduler is asked no more often


class Inbox:
    """Of one batch on one worker."""

    def __init__(self, batch: int, worker: str, put: Callable[[Message], None]) -> None:
        self.worker, self.n_pieces = worker, 0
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
        for content in self._joiner.join(pieces):
            self._put(Message(self._batch, f"{self.worker} process {news['process']}", content))


class Listener:
    """Asks each worker by itself, so that one which is frozen holds up no other."""

    def __init__(self, cluster: Cluster) -> None:
        self.inboxes: dict[str, Inbox] = {}
        self._cluster = cluster
        self._asking: dict[str, tuple[asyncio.Task[None], float]] = {}

    async def listen(self) -> None:
        try:
            while True:
                n_workers = len(self._cluster.members)
                await asyncio.sleep(max(WATCH_SECONDS, n_workers * _SECONDS_FOR_EACH_WORKER))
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
        is_streaming = True
        while is_streaming:  # a large result is not left to wait for the next round
            own = {name: each for name, each in self.inboxes.items() if each.worker == worker}
            found = await self._cluster.news(worker, {k: v.n_pieces for k, v in own.items()})
            self._asking[worker] = self._asking[worker][0], time.monotonic()
            for name, news in found.items():
                if name in self.inboxes:
                    own[name].take(news)
            is_streaming = any(p[:1] == MORE for each in found.values() for p in each["pieces"])
            await asyncio.sleep(0.02 * is_streaming)  # for its process to send the next pieces

    async def catch_up(self, inbox: Inbox, start: int) -> None:
        """Wait for pieces before `start`, which were handed to a question that is still open."""
        task, _ = self._asking.get(inbox.worker, (None, 0))
        while inbox.n_pieces < start and task and not task.done():
            await asyncio.wait([task], timeout=0.02)

    def silence_of(self, worker: str) -> float:
        """For how long it has left a question open, while the scheduler was answering."""
        task, since = self._asking.get(worker, (None, 0))
        return max(0, self._cluster.answered_at - since) if task and not task.done() else 0
