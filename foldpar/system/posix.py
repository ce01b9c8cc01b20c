"""Linux and macOS."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import select
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any

import psutil

assert sys.platform != "win32"

import fcntl
import resource

FOLDERS = ("/bin/", "/dev/", "/lib/", "/proc/", "/sys/", "/usr/bin/", "/usr/lib/", "/etc/ssl/")
HAS_CUDA = sys.platform != "darwin"
_MOST_OPEN_FILES = 2**16


class ProcessTree:
    """A worker and all that it starts. It leads a session of its own: see `become_worker`."""

    def __init__(self, process: Any, lifeline: Any) -> None:
        self._process = process

    def ask_to_end(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._process.is_alive():
                os.kill(self._process.pid, signal.SIGKILL)
            os.killpg(self._process.pid, signal.SIGKILL)


def become_worker(connection: Any, lifeline: Any) -> None:
    """Leave Ctrl-C to the parent, and end with it: the lifeline stirs when its end closes."""
    os.setsid()
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            # Or waking this worker takes the core from a caller that has others still to wake.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if hasattr(fcntl, "F_SETSIG"):
            # Linux does the killing, so it works even while native code holds the GIL.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    for each in (connection, lifeline):
        os.set_inheritable(each.fileno(), False)

    def watch() -> None:
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), "a signal")
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {name} (signal {-code}){hint}"


def has_news(connections: Sequence[Any], seconds: float) -> bool:
    """Waits so long for any to be readable."""
    poller = select.poll()
    for each in connections:
        poller.register(each, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def send_file(connection: Any, descriptor: int, process: int) -> None:
    with _channel(connection) as channel:
        socket.send_fds(channel, [b"f"], [descriptor])


def receive_file(connection: Any) -> int:
    with _channel(connection) as channel:
        return socket.recv_fds(channel, 1, 1)[1][0]


def _channel(connection: Any) -> socket.socket:
    channel = socket.socket(fileno=os.dup(connection.fileno()))
    channel.setblocking(True)  # whatever the program's default time-out is
    return channel


def reader_of(file: IO[bytes]) -> Callable[[int, int], bytes]:
    """Of a temporary file: it takes a size and an offset, and leaves the writers' position."""
    return lambda size, offset: os.pread(file.fileno(), size, offset)


def changed_at(status: os.stat_result) -> float:
    return status.st_ctime


def sync(path: os.PathLike[str]) -> None:
    """Put a file, or a folder's entries, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@functools.cache
def first_environment() -> dict[str, str]:
    """As this process got it."""
    return dict(psutil.Process().environ())


def after_fork(action: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=action)


def allow_open_files(wanted: int) -> int:
    """Raise this process's limit if need be, as far as it may be. Returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        most = min(2 * wanted, hard if 0 <= hard < _MOST_OPEN_FILES else _MOST_OPEN_FILES)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(most, soft), hard))
            return max(most, soft)
    return soft if soft >= 0 else wanted


def private_memory(process: Any) -> int:
    """Without the data that it maps."""
    memory = process.memory_info()
    if hasattr(memory, "shared"):
        return int(memory.rss - memory.shared)
    return int(memory.rss if memory.rss < 2**29 else process.memory_full_info().uss)  # it is slow


def lock(name: str) -> Callable[[], None] | None:
    """Against every process on the machine, until the holder dies or calls what is returned."""
    with socket.socket(socket.AF_UNIX) as holder:
        try:
            holder.bind(f"\0{name}")  # nothing can connect to it, and it leaves no file
            descriptor = holder.detach()
            return lambda: os.close(descriptor)
        except OSError as error:
            if error.errno == errno.EADDRINUSE and sys.platform == "linux":
                return None
    path = os.path.join(tempfile.gettempdir(), name)  # only Linux has such sockets
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return lambda: os.close(descriptor)
