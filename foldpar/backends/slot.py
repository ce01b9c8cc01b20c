"""A slot is one loky worker process with one batch in flight, so it can be stopped alone."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import select
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import psutil
from joblib.externals.loky.backend import get_context

from foldpar.backends import threads
from foldpar.backends.parcel_file import ParcelFile
from foldpar.backends.protocol import WORKER_NAME
from foldpar.backends.slot_process import DONE_ON_GPU, READY, YIELDED, serve

# By default glibc returns freed arrays to the kernel, and a fit faults their pages in again.
# Dask's nannies make that worse still for the processes below them.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_MESSAGES_AT_ONCE = 500
_GRACE_SECONDS = 0.4  # a killed worker takes a second or more to replace


class Order(NamedTuple):
    """A batch, ready for a slot."""

    call: bytes
    threads: int
    time_limit: float | None


class Ending(NamedTuple):
    how: Literal["done", "crash", "timeout", "lost"]
    detail: str = ""
    used_gpu: bool = False


class Slot:
    """Give it an order with `begin`, then call `advance` until `ending` is set."""

    def __init__(self, n_threads: int, environment: dict[str, str]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        their_lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        variables = threads.environment(n_threads) | _ALLOCATOR | environment
        self._process = get_context("loky").Process(
            name=WORKER_NAME,
            target=serve,
            args=(theirs, their_lifeline),
            env=variables,
            daemon=True,
        )
        with theirs, their_lifeline:
            parent = multiprocessing.current_process()
            was_daemon, parent.daemon = parent.daemon, False  # as Dask workers are
            try:
                self._process.start()
            finally:
                parent.daemon = was_daemon
        self.pid: int = self._process.pid
        self.ending: Ending | None = None
        self.start_seconds = 0.0  # the longest wait for a first fit, which is for imports
        self._statistics = psutil.Process(self.pid)
        self._channel = socket.socket(fileno=os.dup(self.connection.fileno()))
        self._channel.setblocking(True)
        self._poller = select.poll()
        self._poller.register(self.connection, select.POLLIN)
        self._is_ready = False
        self._held: set[str] = set()

    def begin(self, order: Order, files: Sequence[ParcelFile]) -> None:
        self._order, self._files = order, files
        self._begun_at = time.monotonic()
        self._heard_at: float | None = None
        self.ending = None
        if self._is_ready:
            self._send()

    def _send(self) -> None:
        files = {file.token: file for file in self._files}
        layout = [(file.token, file.sizes) for file in self._files]
        with self._talking():
            self.connection.send((self._order.call, self._order.threads, layout))
            for token, file in files.items():
                if token not in self._held:
                    socket.send_fds(self._channel, [b"f"], [file.descriptor])
            self._held, self._files = set(files), ()

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, EOFError | ConnectionError) or type(error) is OSError:
                self._mourn()
                return
            self.kill()  # a signal's handler raised: after half a message, none could be understood
            self.ending = Ending("lost", "the caller was interrupted")
            raise

    def call_off(self) -> None:
        """Have the batch end after the fit that is running."""
        if not self._is_ready:
            self.ending = Ending("done")
            return
        with self._talking():
            self.connection.send(None)

    def advance(self, timeout: float = 0) -> list[bytes]:
        """Read what the batch has yielded, and enforce its time limit."""
        yielded: list[bytes] = []
        while self.ending is None and len(yielded) < _MESSAGES_AT_ONCE:
            if not self._poller.poll(0 if yielded else timeout * 1000):
                break
            with self._talking():
                yielded += self._read()
        if self.ending is None and not yielded:
            self._check_on_process()
        return yielded

    def _read(self) -> list[bytes]:
        message, now = self.connection.recv_bytes(), time.monotonic()
        if message[:1] == YIELDED:
            if self._heard_at is None:
                self.start_seconds = max(self.start_seconds, now - self._begun_at)
            self._heard_at = now
            return [message[1:]]
        if message == READY:
            self._is_ready = True
            self._send()
        else:
            self.ending = Ending("done", used_gpu=message == DONE_ON_GPU)
        return []

    def _check_on_process(self) -> None:
        limit = self._order.time_limit
        if limit and self._heard_at and time.monotonic() - self._heard_at > limit:
            self.kill()
            self.ending = Ending("timeout", f"stopped at the time limit of {limit:g} s")
        elif not self.is_alive() and not self._poller.poll(0):
            self._mourn()  # a child of its own still holds the connection open

    def _mourn(self) -> None:
        self._process.join(1)
        code = self._process.exitcode or 0
        self.kill()
        detail = f"the worker exited with status {code}"
        if code < 0:
            name = signal.Signals(-code).name if -code < signal.SIGRTMIN else "a signal"
            hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
            detail = f"the worker was killed by {name} (signal {-code}){hint}"
        if self._heard_at is None:
            self.ending = Ending("lost", f"{detail} before its first fit")
        else:
            self.ending = Ending("crash", detail)

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def private_memory(self) -> int:
        try:
            memory = self._statistics.memory_info()
        except psutil.Error:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))

    def kill(self) -> None:
        """End the process and all that it started."""
        if self.connection.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self.is_alive():
                os.kill(self.pid, signal.SIGKILL)
            os.killpg(self.pid, signal.SIGKILL)
        self._process.join(1)
        self.disown()

    def disown(self) -> None:
        """Let go of the process, as a forked copy of its parent must."""
        for each in (self.connection, self._channel, self._lifeline):
            each.close()


def wind_down(slots: Sequence[Slot]) -> None:
    """Let short fits that nobody wants any more end by themselves, so their slots stay warm."""
    busy = [slot for slot in slots if slot.ending is None]
    for slot in busy:
        slot.call_off()
    deadline = time.monotonic() + _GRACE_SECONDS
    for slot in busy:
        while slot.ending is None:
            left = deadline - time.monotonic()
            if not slot.advance(max(left, 0)) and left <= 0:
                break
