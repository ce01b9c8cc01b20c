"""Windows."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from ctypes import wintypes
from multiprocessing.connection import wait
from typing import IO, Any

assert sys.platform == "win32"

import _winapi
import msvcrt
import nt
from multiprocessing.reduction import DupHandle

FOLDERS = (os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32", ""), "\\\\.\\")
HAS_CUDA = True
_MOST_AWAITED = 60  # handles in one wait
_KILL_ON_JOB_CLOSE, _EXTENDED_LIMITS = 0x2000, 9
_MAY_JOIN_A_JOB = 0x0100 | 0x0001  # the rights to set a quota and to terminate
_EXITS = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000017: "a lack of memory",
    0xC0000409: "an abort",
}

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.CreateEventW.restype = wintypes.HANDLE


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = [
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("n_processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    ]


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class ProcessTree:
    """A worker and all that it starts, in a job that Windows ends when this process is gone."""

    def __init__(self, process: Any, lifeline: Any) -> None:
        self._lifeline, job = lifeline, _checked(_kernel.CreateJobObjectW(None, None))
        self.kill = weakref.finalize(self, _winapi.CloseHandle, job)
        limits, handle = _JobLimits(flags=_KILL_ON_JOB_CLOSE), wintypes.HANDLE(job)
        given = _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        _checked(_kernel.SetInformationJobObject(handle, *given))
        member = _winapi.OpenProcess(_MAY_JOIN_A_JOB, False, process.pid)
        try:
            _checked(_kernel.AssignProcessToJobObject(handle, wintypes.HANDLE(member)))
        finally:
            _winapi.CloseHandle(member)

    def ask_to_end(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.send_bytes(b"!")


def become_worker(connection: Any, lifeline: Any) -> None:
    """Leave Ctrl-C to the parent. No signal can be sent here, so the lifeline carries SIGTERM."""
    _kernel.SetConsoleCtrlHandler(None, True)  # its children inherit that

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            while lifeline.recv_bytes():
                signal.raise_signal(signal.SIGTERM)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    if (status := code & 0xFFFFFFFF) < 0xC0000000:
        return f"exited with status {code}"
    return f"was ended by {_EXITS.get(status, 'a fault')} (status {status:#x})"


def has_news(connections: Sequence[Any], seconds: float) -> bool:
    """Waits so long for any to be readable."""
    if not connections:
        time.sleep(seconds)
    starts = range(0, len(connections), _MOST_AWAITED)
    each_wait = seconds if len(starts) == 1 else min(seconds, 0.002)
    return any(wait(connections[start : start + _MOST_AWAITED], each_wait) for start in starts)


def send_file(connection: Any, descriptor: int, process: int) -> None:
    handle = msvcrt.get_osfhandle(descriptor)
    connection.send(DupHandle(handle, _winapi.FILE_GENERIC_READ, process))


def receive_file(connection: Any) -> int:
    return msvcrt.open_osfhandle(connection.recv().detach(), os.O_RDONLY | os.O_NOINHERIT)


def reader_of(file: IO[bytes]) -> Callable[[int, int], bytes]:
    """Of a temporary file: it takes a size and an offset, and leaves the writers' position."""
    descriptor = os.open(file.name, os.O_RDONLY | os.O_BINARY | os.O_TEMPORARY)
    reading = threading.Lock()

    def read(size: int, offset: int) -> bytes:
        with reading:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)

    weakref.finalize(read, os.close, descriptor)
    return read


def changed_at(status: os.stat_result) -> float:
    """Its `ctime` is when it was created."""
    return max(status.st_ctime, status.st_mtime)


def sync(path: os.PathLike[str]) -> None:
    """Put a file on the disk. A folder cannot be opened, nor a read-only file for this."""
    with contextlib.suppress(PermissionError), open(path, "rb+") as file:
        os.fsync(file.fileno())


def first_environment() -> dict[str, str]:
    """As this process got it. psutil would give the present one."""
    return {name.upper(): value for name, value in nt.environ.items()}


def after_fork(action: Callable[[], object]) -> None:
    """There is no fork."""


def allow_open_files(wanted: int) -> int:
    return wanted


def private_memory(process: Any) -> int:
    """Without the data that it maps, and without what it has only reserved."""
    memory = process.memory_info()
    return int(min(memory.private, memory.rss))


def lock(name: str) -> Callable[[], None] | None:
    """Against every process on the machine, until the holder dies or calls what is returned."""
    handle = _kernel.CreateEventW(None, False, False, f"Global\\{name}")
    if handle and ctypes.get_last_error() != _winapi.ERROR_ALREADY_EXISTS:
        return lambda: _winapi.CloseHandle(handle)
    if handle:
        _winapi.CloseHandle(handle)
    return None
