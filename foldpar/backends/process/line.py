"""A worker's line to the caller."""

from __future__ import annotations

import contextlib
import pickle
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from foldpar.backends.process.pieces import DELIVERING, TOLD
from foldpar.errors import Cancelled
from foldpar.system import system
from foldpar.tasks.line import Fetch, Item, Line, Save, Told


class _Waiter(NamedTuple):
    question: Save | Fetch | None
    reply: queue.SimpleQueue[bytes | None]


class WorkerLine(Line):
    """One thread does the talking, so that a signal's handler may save in the midst of a report.

    The parent sends an answer as bytes, and None to cancel the batch.
    """

    def __init__(self, connection: Any, send: Callable[..., None], scratch: Path) -> None:
        self._connection, self._send, self.scratch = connection, send, scratch
        self._waiting: queue.SimpleQueue[Item | _Waiter] = queue.SimpleQueue()
        self._is_dirty = self._met_cancellation = False
        self._n_turns = 0  # odd while an answer is awaited
        threading.Thread(target=self._talk, name="foldpar-line", daemon=True).start()

    def begin_batch(self) -> None:
        self._met_cancellation = False

    @property
    def is_cancelled(self) -> bool:
        turn = self._n_turns
        has_word = (
            turn % 2 == 0 and system.has_news([self._connection], 0) and turn == self._n_turns
        )
        return self._met_cancellation or has_word

    def tell(self, item: Item) -> None:
        if self.is_cancelled:
            raise Cancelled
        self._is_dirty = True
        self._waiting.put(item)

    def ask(self, question: Save | Fetch) -> Any:
        if self.is_cancelled or (answer := self._wait(question)) is None:
            raise Cancelled
        return pickle.loads(answer)

    def flush(self) -> None:
        if self._is_dirty:
            self._is_dirty = False
            self._wait(None)

    def stop_clock(self) -> None:
        self._send(DELIVERING)

    def _wait(self, question: Save | Fetch | None) -> bytes | None:
        self._waiting.put(waiter := _Waiter(question, queue.SimpleQueue()))
        return waiter.reply.get()

    def _talk(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):  # the process ends with its parent
            while True:
                items, found = list[Item](), self._waiting.get()
                while not isinstance(found, _Waiter) and not self._waiting.empty():
                    items.append(found)
                    found = self._waiting.get()
                if not isinstance(found, _Waiter):
                    self._send(TOLD, Told([*items, found], is_question=False))
                elif found.question and not self._met_cancellation:
                    found.reply.put(self._answer_to([*items, found.question]))
                else:
                    if items:
                        self._send(TOLD, Told(items, is_question=False))
                    found.reply.put(None)

    def _answer_to(self, items: list[Item]) -> bytes | None:
        self._n_turns += 1
        self._send(TOLD, Told(items, is_question=True))
        answer: bytes | None = self._connection.recv()
        self._met_cancellation = answer is None
        self._n_turns += 1
        return answer
