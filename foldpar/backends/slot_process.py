"""The main loop of a worker process."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection

from foldpar.backends import devices, threads
from foldpar.backends.parcel_file import MappedParcel

READY, YIELDED, DONE, DONE_ON_GPU = b"r", b"y", b"d", b"g"


def serve(connection: Connection, lifeline: Connection) -> None:
    """Run orders until the parent goes away."""
    os.setsid()  # Ctrl-C is for the parent, which can then end all that a fit has started
    multiprocessing.current_process().daemon = False  # a data loader may start processes
    faulthandler.enable()
    with contextlib.suppress(AttributeError, OSError):
        # Or waking this worker takes the core from a caller that has others still to wake.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for each in (connection, lifeline):
        os.set_inheritable(each.fileno(), False)
    _die_with_parent(lifeline)
    channel = socket.socket(fileno=os.dup(connection.fileno()))
    held: dict[str, MappedParcel] = {}
    with contextlib.suppress(EOFError, ConnectionError), threads.nested_calls_limited():
        connection.send_bytes(READY)
        while True:
            if (order := connection.recv()) is None:  # calls off a batch that has ended
                continue
            call, n_threads, layout = order
            held = {token: held[token] for token, _ in layout if token in held}
            for token, sizes in layout:
                if token not in held:
                    held[token] = MappedParcel(socket.recv_fds(channel, 1, 1)[1][0], sizes)
            threads.limit(n_threads)
            for content in pickle.loads(call)([held[token] for token, _ in layout]):
                sys.stdout.flush()
                connection.send_bytes(YIELDED + pickle.dumps(content, protocol=5))
                if connection.poll():
                    break
            connection.send_bytes(DONE_ON_GPU if devices.may_have_used_gpu() else DONE)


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
