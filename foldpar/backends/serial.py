"""Run batches in the caller."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.errors import Cancelled
from foldpar.inputs.watching import unwatched
from foldpar.isolation.turns import folds_turn
from foldpar.randomness import generators_kept
from foldpar.scratch import scratch_path
from foldpar.tasks.line import Fetch, Item, Line, Save, Told, caller_line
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
        self._line = _DirectLine(batch.hear)

    def cancel(self, batch: int) -> None:
        self._line.is_cancelled = True
        if not self._steps.gi_running:
            self._steps.close()

    def poll(self, timeout: float) -> list[Event]:
        content, before = None, caller_line.set(self._line)
        try:
            with folds_turn(), generators_kept(), _signals_ending_the_call():
                content = next(self._steps, None)
        except Cancelled:
            if not self._line.is_cancelled:  # it is meant for a fold that this call runs inside
                raise
        finally:
            caller_line.reset(before)
        if self._line.error:
            raise self._line.error
        if content is None:
            return [Ended(self._batch, "done")]
        return [Message(self._batch, "caller", content)]

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()


class _DirectLine(Line):
    def __init__(self, hear: Callable[[Told], Any]) -> None:
        self._hear, self._lock = hear, threading.RLock()
        self.is_cancelled = False
        self.error: Exception | None = None  # the caller's, which is no failure of the fit

    @functools.cached_property
    def scratch(self) -> Path:  # type: ignore[override]
        with unwatched():
            return scratch_path()

    def tell(self, item: Item) -> None:
        self._pass_on(Told([item], is_question=False))

    def ask(self, question: Save | Fetch) -> Any:
        return self._pass_on(Told([question], is_question=True))

    def flush(self) -> None:
        pass

    def stop_clock(self) -> None:
        pass

    def _pass_on(self, told: Told) -> Any:
        try:
            with self._lock, unwatched():
                answer = None if self.is_cancelled else self._hear(told)
        except Exception as error:
            self.error, self.is_cancelled = error, True
        if self.is_cancelled:
            raise Cancelled
        return answer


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
