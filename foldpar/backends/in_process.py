"""Run tiny jobs in the caller, where they end before a worker could have started."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence

from foldpar.backends.local import LocalBackend
from foldpar.backends.process.pool import pool
from foldpar.backends.process.threads import single_threaded
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.backends.serial import SerialBackend
from foldpar.transport.payload import Payload
from foldpar.wording import duration

_log = logging.getLogger("foldpar")
_TINY_BYTES = 2**20
_IN_PROCESS_SECONDS = 0.3
_START_SECONDS = 1.0  # about what starting workers costs
_MOST_SECONDS = 2.0  # for calls that are nearly done
_WATCH_SECONDS = 0.05


class InProcessFirstBackend(Backend):
    """Takes batches as local workers would, and runs them in the caller for as long as that pays.

    If a fit there proves long, it runs to its end, while a thread gives the rest to workers.
    """

    _spent = 0.0  # over all calls: many tiny jobs are worth warm workers too

    @classmethod
    def may_pay(cls) -> bool:
        return cls._spent < _MOST_SECONDS and not pool.is_warm()

    def __init__(self, workers: LocalBackend) -> None:
        self._workers, self._caller = workers, SerialBackend()
        self._is_in_process = True
        self._queued: deque[Batch] = deque()
        self._caller_has: int | None = None
        self._caller_ran = self._workers_ran = False
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._step_began: float | None = None  # while the caller fits; only then may the thread act
        self._meanwhile: list[Event] = []
        self._error: BaseException | None = None

    def describe(self) -> str:
        if not self._workers_ran:
            return "in the caller (too small for workers)"
        return ("in the caller, then " if self._caller_ran else "") + self._workers.describe()

    def prepare(self, payloads: Sequence[Payload]) -> None:
        self._workers.prepare(payloads)
        if not all(each.manifest.is_tame for each in payloads):
            self._hand_over("the job has code that is not scikit-learn's")
        elif sum(each.nbytes for each in payloads) > _TINY_BYTES:
            self._hand_over("the data is not tiny")

    def capacity(self) -> Capacity:
        capacity = self._workers.capacity()
        return (
            capacity._replace(overflow=0, batch_seconds=0.05) if self._is_in_process else capacity
        )

    def submit(self, batch: Batch) -> None:
        if self._is_in_process:
            self._queued.append(batch)
        else:
            self._workers_ran = True
            self._workers.submit(batch)

    def cancel(self, batch: int) -> None:
        if queued := [each for each in self._queued if each.id == batch]:
            self._queued.remove(queued[0])
            self._meanwhile.append(Ended(batch, "done"))
        else:
            (self._caller if batch == self._caller_has else self._workers).cancel(batch)

    def answer(self, batch: int, content: object) -> None:
        self._workers.answer(batch, content)

    def poll(self, timeout: float) -> list[Event]:
        if self._caller_has is None and self._queued:
            self._begin_next()
        if self._caller_has is None:
            events = self._workers.poll(0 if self._meanwhile else timeout)
        else:
            events = self._step_in_the_caller()
        if self._error:
            raise self._error
        events, self._meanwhile = self._meanwhile + events, []
        return events

    def _begin_next(self) -> None:
        is_nearly_done = (self._queued[0].seconds_left or 0) < _START_SECONDS
        if self._spent > (_MOST_SECONDS if is_nearly_done else _IN_PROCESS_SECONDS):
            self._hand_over(f"fits in the caller have taken {duration(self._spent)}")
            return
        if not self._caller_ran:
            threading.Thread(target=self._watch, name="foldpar-starter", daemon=True).start()
        self._caller_has, self._caller_ran = self._queued[0].id, True
        self._caller.submit(self._queued.popleft())

    def _step_in_the_caller(self) -> list[Event]:
        began = self._step_began = time.perf_counter()
        try:
            with single_threaded():
                events = self._caller.poll(0)
        finally:
            with self._lock:
                self._step_began = None
        InProcessFirstBackend._spent += time.perf_counter() - began
        if isinstance(events[0], Ended):
            self._caller_has = None
        return events

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS) and not self._error:
            with self._lock:
                began = self._step_began
                if began is not None and time.perf_counter() - began > _IN_PROCESS_SECONDS:
                    try:
                        if self._queued:
                            self._hand_over("a fit in the caller has proved long")
                        self._meanwhile += self._workers.poll(0)
                    except Exception as error:
                        self._error = error

    def _hand_over(self, reason: str) -> None:
        if self._is_in_process:
            _log.debug("Workers are started, since %s.", reason)
        self._is_in_process = False
        while self._queued:
            self.submit(self._queued.popleft())

    def salvage(self) -> list[Message]:
        return [e for e in self._meanwhile if isinstance(e, Message)] + self._workers.salvage()

    def close(self) -> None:
        self._closing.set()
        self._caller.close()
        self._workers.close()
