"""Run tiny jobs in the caller, where they end before a worker could have started."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence

from foldpar.backends.local import LocalBackend
from foldpar.backends.pool import pool
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.backends.serial import SerialBackend
from foldpar.backends.threads import single_threaded
from foldpar.transport.parcel import Cargo

_TINY_BYTES = 2**20
_TRIAL_SECONDS = 0.3
_START_SECONDS = 1.0  # about what starting workers costs
_MOST_SECONDS = 2.0  # for a call that is nearly done


class _TooSlow(BaseException):
    """Breaks off a fit that would keep the other cores waiting."""


class TrialBackend(Backend):
    """Starts in the caller, and hands over to local workers as soon as they would pay."""

    _spent = 0.0  # over all calls: many tiny jobs are worth warm workers too

    @classmethod
    def may_pay(cls) -> bool:
        return cls._spent < _TRIAL_SECONDS and not pool.is_warm()

    def __init__(self, workers: LocalBackend) -> None:
        self._workers = workers
        self._caller = SerialBackend()
        self._is_trying = True
        self._caller_has: int | None = None
        self._caller_ran = self._workers_ran = False

    def describe(self) -> str:
        if not self._workers_ran:
            return "in the caller (too small for workers)"
        return ("in the caller, then " if self._caller_ran else "") + self._workers.describe()

    def prepare(self, cargo: Sequence[Cargo]) -> None:
        self._workers.prepare(cargo)
        self._is_trying = self._is_trying and _is_tiny(cargo)

    def capacity(self) -> Capacity:
        if self._is_trying or self._caller_has is not None:
            return Capacity(slots=1, batch_seconds=0.05)
        return self._workers.capacity()

    def submit(self, batch: Batch) -> None:
        is_nearly_done = (batch.seconds_left or 0) < _START_SECONDS
        self._is_trying &= self._spent < (_MOST_SECONDS if is_nearly_done else _TRIAL_SECONDS)
        if self._is_trying:
            self._caller_has, self._caller_ran = batch.id, True
            self._caller.submit(batch)
        else:
            self._workers_ran = True
            self._workers.submit(batch)

    def poll(self, timeout: float) -> list[Event]:
        if self._caller_has is None:
            return self._workers.poll(timeout)
        started = time.perf_counter()
        try:
            with single_threaded(), _broken_off_after(_TRIAL_SECONDS):
                events = self._caller.poll(timeout)
        except _TooSlow:
            self._caller.close()
            self._is_trying = False
            events = [Ended(self._caller_has, "done")]
        TrialBackend._spent += time.perf_counter() - started
        if isinstance(events[0], Ended):
            self._caller_has = None
        return events

    def salvage(self) -> list[Message]:
        return self._workers.salvage()

    def close(self) -> None:
        self._caller.close()
        self._workers.close()


def _is_tiny(cargo: Sequence[Cargo]) -> bool:
    parcels = [each.parcel for each in cargo]
    is_tame = all(parcel.label.is_tame for parcel in parcels)
    return is_tame and sum(parcel.nbytes for parcel in parcels) <= _TINY_BYTES


@contextlib.contextmanager
def _broken_off_after(seconds: float) -> Iterator[None]:
    """Acts as Ctrl-C would. Does nothing in other threads, or if the alarm is someone else's."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGALRM) is not signal.SIG_DFL:
        yield
        return

    def break_off(*_: object) -> None:
        raise _TooSlow

    signal.signal(signal.SIGALRM, break_off)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
