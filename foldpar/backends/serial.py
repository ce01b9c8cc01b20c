"""Run batches in the caller."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.isolation.turns import folds_turn
from foldpar.randomness import generators_kept
from foldpar.transport.payload import Payload

_ENDING_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2")


class SerialBackend(Backend):
    """Takes one step of a batch at each poll, so that the engine sees each result at once."""

    def __init__(self) -> None:
        self._batch = 0
        self._steps: Any = None

    def describe(self) -> str:
        return "in the caller"

    def prepare(self, payloads: Sequence[Payload]) -> None:
        pass

    def capacity(self) -> Capacity:
        return Capacity(slots=1)

    def submit(self, batch: Batch) -> None:
        self._batch, self._steps = batch.id, batch.run(batch.payloads)

    def cancel(self, batch: int) -> None:
        self._steps.close()

    def poll(self, timeout: float) -> list[Event]:
        with folds_turn(), generators_kept(), _signals_ending_the_call():
            content = next(self._steps, None)
        if content is None:
            return [Ended(self._batch, "done")]
        return [Message(self._batch, "caller", content)]

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()


class _Signalled(BaseException):
    """Carries what a signal's handler raised past all that would take it for the fit's failure."""


@contextlib.contextmanager
def _signals_ending_the_call() -> Iterator[None]:
    def handle(handler: Any, *arguments: Any) -> None:
        try:
            handler(*arguments)
        except (Exception, SystemExit) as error:
            raise _Signalled(error) from None

    is_main = threading.current_thread() is threading.main_thread()
    wrapped = {}
    for number in (getattr(signal, name, None) for name in _ENDING_SIGNALS if is_main):
        handler = number and signal.getsignal(number)
        if number and callable(handler) and handler is not signal.default_int_handler:
            signal.signal(number, wrapper := functools.partial(handle, handler))
            wrapped[number] = wrapper, handler
    try:
        yield
    except _Signalled as carrier:
        raise carrier.args[0] from None
    finally:
        for number, (wrapper, handler) in wrapped.items():
            if signal.getsignal(number) is wrapper:
                signal.signal(number, handler)
