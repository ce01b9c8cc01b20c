"""A slot is one loky worker process with one batch in flight, so it can be stopped alone."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import shutil
import signal
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import psutil

from foldpar import machine, scratch
from foldpar.backends.process import threads
from foldpar.backends.process.gpus import Claim
from foldpar.backends.process.main import serve
from foldpar.backends.process.payload_file import PayloadFile
from foldpar.backends.process.pieces import (
    DELIVERING,
    DONE_ON_GPU,
    MORE,
    MORE_YIELDED,
    PIECE_BYTES,
    READY,
    SAID,
    STALE,
    TOLD,
    YIELDED,
    Joiner,
)
from foldpar.backends.protocol import WORKER_NAME
from foldpar.internals.joblib import loky_process
from foldpar.internals.python import disown_child
from foldpar.project.importer import FOLDER_VARIABLE
from foldpar.system import system

# By default glibc returns freed arrays to the kernel, and a fit faults their pages in again.
# Dask's nannies make that worse still for the processes below them.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_MESSAGES_AT_ONCE = 500
DESCRIPTORS_OF_A_SLOT = 3  # in its parent
_GRACE_SECONDS = 0.4  # a killed worker takes a second or more to replace
_SAVING_SECONDS = 5  # for a fit that handles the SIGTERM at its time limit


class Ending(NamedTuple):
    how: Literal["done", "crash", "timeout", "lost"]
    detail: str = ""
    used_gpu: bool | None = False  # None if no fit ran


class Slot:
    """Give it a batch with `begin`, then call `advance` until `ending` is set."""

    def __init__(self, n_threads: int, environment: dict[str, str]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        their_lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        variables = threads.environment(n_threads) | _ALLOCATOR | environment
        self._folder = None
        if FOLDER_VARIABLE in variables:  # a part of it for this process alone
            self._folder = os.path.join(variables[FOLDER_VARIABLE], uuid.uuid4().hex)
            variables[FOLDER_VARIABLE] = self._folder
        self._scratch = scratch.scratch_path(self._folder)
        self._process = loky_process(
            name=WORKER_NAME,
            target=serve,
            args=(theirs, their_lifeline, self._scratch),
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
        # Or a forked copy of the caller would end it on exit. Its lifeline does that for us.
        disown_child(self._process)
        self.pid: int = self._process.pid
        self.ending: Ending | None = None
        self.claim: Claim | None = None
        self.start_seconds = 0.0  # the longest wait for a first fit, which is for imports
        self._statistics = psutil.Process(self.pid)
        self._tree = system.ProcessTree(self._process, self._lifeline)
        self._is_ready = False
        self._held: set[str] = set()

    def begin(
        self, run: bytes, n_threads: int, time_limit: float | None, files: Sequence[PayloadFile]
    ) -> None:
        """`run` is the batch's, pickled."""
        self._run, self._n_threads, self._time_limit, self._files = (
            run,
            n_threads,
            time_limit,
            files,
        )
        self._stop_at = self._kill_at = math.inf  # after cancelling, and after the time limit
        self._is_timed = self._may_save = True
        self._begun_at = time.monotonic()
        self._heard_at: float | None = None
        self.joiner = Joiner()
        self.ending = None
        if self._is_ready:
            self._send()

    def _send(self) -> None:
        files = {file.token: file for file in self._files}
        layout = [(file.token, file.sizes) for file in self._files]
        with self._talking():
            self.connection.send((self._run, self._n_threads, layout))
            for token, file in files.items():
                if token not in self._held:
                    system.send_file(self.connection, file.descriptor, self.pid)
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

    def cancel(self) -> None:
        """Have the batch end after the running fit, unless a new process would be ready sooner."""
        if self.ending is not None or self._stop_at < math.inf:
            return
        self._stop_at = time.monotonic() + max(_GRACE_SECONDS, self.start_seconds)
        if not self._is_ready:
            self.ending = Ending("done")
            return
        with self._talking():
            self.connection.send(None)

    def answer(self, pickled: bytes) -> None:
        """Answer the batch's question."""
        self._may_save = self._kill_at == math.inf
        if self.ending is None and self._stop_at == math.inf:
            with self._talking():
                self.connection.send(pickled)

    def advance(self, timeout: float = 0) -> list[bytes]:
        """Read the pieces that the batch has sent, and enforce its time limit."""
        pieces, room, heard_before = list[bytes](), 4 * PIECE_BYTES, self._heard_at
        while self.ending is None and len(pieces) < _MESSAGES_AT_ONCE and room > 0:
            if not system.has_news([self.connection], 0 if pieces else timeout):
                break
            with self._talking():
                pieces += (read := self._read())
                room -= sum(map(len, read))
        if self.ending is None and self._heard_at == heard_before:  # printing is no progress
            self._check_on_process()
        return pieces

    def _read(self) -> list[bytes]:
        message, now = self.connection.recv_bytes(), time.monotonic()
        if message[:1] in (SAID, TOLD, MORE):
            if self._kill_at < math.inf and self._may_save and len(message) > PIECE_BYTES / 4:
                self._kill_at = now + _SAVING_SECONDS  # its last save is on its way
            return [message]
        if self._kill_at < math.inf:  # a score now would be that of half a fit
            self._time_out()
        elif message[:1] in (YIELDED, MORE_YIELDED):
            if self._heard_at is None:
                self.start_seconds = max(self.start_seconds, now - self._begun_at)
            self._heard_at, self._is_timed = now, True
            return [message]
        elif message == DELIVERING:
            self._is_timed = False
        elif message == READY:
            self._is_ready = True
            self._send()
        elif message == STALE:
            self.kill()
            self.ending = Ending("done", used_gpu=None)  # with nothing done, so it comes again
        else:
            self.ending = Ending("done", used_gpu=message == DONE_ON_GPU)
        return []

    def _check_on_process(self) -> None:
        limit, now = self._is_timed and self._time_limit, time.monotonic()
        if now > self._kill_at:
            self._time_out()
        elif limit and self._heard_at and now - self._heard_at > limit:
            self._is_timed, self._kill_at = False, now + _SAVING_SECONDS
            self._tree.ask_to_end()
        elif now > self._stop_at:
            self.kill()
            self.ending = Ending("done", used_gpu=None)
        elif not self.is_alive() and not system.has_news([self.connection], 0):
            self._mourn()  # a child of its own still holds the connection open

    def _time_out(self) -> None:
        self.kill()
        self.ending = Ending("timeout", f"stopped at the time limit of {self._time_limit:g} s")

    def _mourn(self) -> None:
        if self._kill_at < math.inf:
            self._time_out()
            return
        self._process.join(1)
        code = self._process.exitcode or 0
        self.kill()
        detail = f"the worker {system.describe_exit(code)}"
        if self._heard_at is None:
            self.ending = Ending("lost", f"{detail} before its first fit")
        else:  # on a cluster, it is the end of the worker's job that sends SIGTERM
            is_lost = code == -signal.SIGTERM and self._folder
            self.ending = Ending("lost" if is_lost else "crash", detail)

    def is_alive(self) -> bool:
        return not self.connection.closed and bool(self._process.is_alive())

    def private_memory(self) -> int:
        return machine.private_memory(self._statistics)

    def kill(self) -> None:
        """End the process and all that it started."""
        if self.connection.closed:
            return
        self._tree.kill()
        self._process.join(1)
        self.disown()
        scratch.remove(self._scratch)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def disown(self) -> None:
        """Let go of the process, as a forked copy of its parent must."""
        for each in (self.connection, self._lifeline):
            each.close()


def wind_down(slots: Sequence[Slot]) -> None:
    """Let short fits that nobody wants any more end by themselves, so their slots stay warm."""
    busy = [slot for slot in slots if slot.ending is None]
    for slot in busy:
        slot.cancel()
    deadline = time.monotonic() + _GRACE_SECONDS
    for slot in busy:
        while slot.ending is None:
            left = deadline - time.monotonic()
            if (not slot.advance(max(left, 0)) and left <= 0) or left < -_GRACE_SECONDS:
                break
