"""The main loop of a worker process."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import multiprocessing
import os
import pickle
import threading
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
from foldpar.system import system
from foldpar.tasks.line import caller_line
from foldpar.transport.payload import MappedPayload


def serve(connection: Any, lifeline: Any, scratch: Path) -> None:
    """Run batches until the parent goes away."""
    system.become_worker(connection, lifeline)
    multiprocessing.current_process().daemon = False  # a data loader may start processes
    with contextlib.suppress(OSError):  # a program with windows may have no such stream
        faulthandler.enable(os.dup(2))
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
                    held[token] = MappedPayload(token, system.receive_file(connection), sizes)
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
