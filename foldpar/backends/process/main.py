"""The main loop of a worker process."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import functools
import multiprocessing
import os
import pickle
import signal
import socket
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from foldpar.backends.process import devices, threads
from foldpar.backends.process.line import WorkerLine
from foldpar.backends.process.pieces import (
    DONE,
    DONE_ON_GPU,
    READY,
    SAID,
    STALE,
    YIELDED,
    pieces_of,
)
from foldpar.errors import Cancelled, StaleWorker
from foldpar.isolation import output
from foldpar.project.importer import FOLDER_VARIABLE
from foldpar.tasks.line import caller_line
from foldpar.transport.payload import MappedPayload


def serve(connection: Connection, lifeline: Connection, scratch: Path) -> None:
    """Run batches until the parent goes away."""
    os.setsid()  # Ctrl-C is for the parent, which can then end all that a fit has started
    multiprocessing.current_process().daemon = False  # a data loader may start processes
    faulthandler.enable(os.dup(2))
    with contextlib.suppress(AttributeError, OSError):
        # Or waking this worker takes the core from a caller that has others still to wake.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for each in (connection, lifeline):
        os.set_inheritable(each.fileno(), False)
    _die_with_parent(lifeline)
    channel = socket.socket(fileno=os.dup(connection.fileno()))
    held: dict[str, MappedPayload] = {}
    sending = threading.RLock()

    def send(kind: bytes, content: Any = None) -> None:
        with sending:
            for piece in [kind] if content is None else pieces_of(kind, content):
                connection.send_bytes(piece)

    on_cluster = FOLDER_VARIABLE in os.environ
    output.current = output.Output(functools.partial(send, SAID), take_descriptors=on_cluster)
    caller_line.set(line := WorkerLine(connection, send, scratch))
    with contextlib.suppress(EOFError, ConnectionError), threads.nested_calls_limited():
        connection.send_bytes(READY)
        while True:
            if not isinstance(batch := connection.recv(), tuple):  # for a batch that has ended
                continue
            line.begin_batch()
            run, n_threads, layout = batch
            held = {token: held[token] for token, _ in layout if token in held}
            for token, sizes in layout:
                if token not in held:
                    held[token] = MappedPayload(token, socket.recv_fds(channel, 1, 1)[1][0], sizes)
            threads.limit(n_threads)
            try:
                with (
                    contextlib.closing(pickle.loads(run)([held[t] for t, _ in layout])) as steps,
                    contextlib.suppress(Cancelled),
                ):
                    for content in steps:
                        send(YIELDED, content)
                        if line.is_cancelled:
                            break
            except StaleWorker:
                send(STALE)
            else:
                send(DONE_ON_GPU if devices.may_have_used_gpu() else DONE)


def _die_with_parent(lifeline: Connection) -> None:
    """Nothing is ever sent on the lifeline; it stirs when the parent's end closes."""
    if hasattr(fcntl, "F_SETSIG"):
        # Linux does the killing, so it works even while native code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
