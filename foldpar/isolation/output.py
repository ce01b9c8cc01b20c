"""What a fold prints or logs in a worker goes to the caller, as it happens and in whole lines."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from foldpar.isolation.logs import Logged
from foldpar.system import system

_CHECK_SECONDS = 0.2
_LONGEST_LINE = 2**20
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


class Printed(NamedTuple):
    stream: str
    lines: list[str]
    source: str  # the fit that was running

    def show(self, *, with_source: bool) -> None:
        prefix = f"[{self.source}] " if with_source and self.source else ""
        if (stream := getattr(sys, self.stream)) is not None:
            encoding = getattr(stream, "encoding", None) or "utf-8"
            text = "".join(f"{prefix}{line}\n" for line in self.lines)
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()


class Spool:
    """A nameless file that other processes append to. Unlike a pipe, it never blocks them."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115
        self.descriptor, self._read = self._file.fileno(), 0
        self._read_at = system.reader_of(self._file)
        weakref.finalize(self, self._file.close)

    def take(self) -> bytes:
        size = os.fstat(self.descriptor).st_size
        start, self._read = self._read if self._read <= size else 0, size
        return self._read_at(size - start, start) if size > start else b""

    def take_pickles(self) -> Iterator[Any]:
        items = io.BytesIO(data := self.take())
        while items.tell() < len(data):
            yield pickle.load(items)


class _Stream(io.RawIOBase):
    def __init__(self, name: str, write: Callable[[str, bytes], None]) -> None:
        self.name, self._write = name, write

    def write(self, data: Any) -> int:
        self._write(self.name, bytes(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return _DESCRIPTORS[self.name]

    def close(self) -> None:
        """Later folds need it, and a library may have kept it."""


class Output:
    """A worker's. With `take_descriptors`, also what native code and subprocesses write."""

    def __init__(self, send: Callable[[Printed | Logged], None], *, take_descriptors: bool) -> None:
        self._send, self._pid, self._lock = send, os.getpid(), threading.RLock()
        self._source: str | None = None  # None while nothing is to be sent
        self._unfinished: dict[tuple[str, bool], bytes] = {}  # by stream, and whether native
        self._of_children = Spool()
        self._native = {name: Spool() for name in _DESCRIPTORS if take_descriptors}
        self._streams: dict[str, Any] = {}
        for name, spool in self._native.items():
            os.dup2(spool.descriptor, _DESCRIPTORS[name])
        system.after_fork(self._forked)
        threading.Thread(target=self._watch, daemon=True).start()

    def _forked(self) -> None:
        self._lock, self._unfinished = threading.RLock(), {}

    @contextlib.contextmanager
    def of(self, source: str | None) -> Iterator[None]:
        """With None for the source, what is written is dropped."""
        for name in _DESCRIPTORS:
            if name not in self._streams or self._streams[name].buffer is None:
                raw: Any = _Stream(name, self._write)
                options: Any = {"errors": "backslashreplace", "write_through": True}
                self._streams[name] = io.TextIOWrapper(raw, "utf-8", **options)
            setattr(sys, name, self._streams[name])
        self._source = source
        try:
            yield
        finally:
            with self._lock:
                self._collect()
                for (name, is_native), rest in self._unfinished.items():
                    if rest:
                        self._write(name, b"\n", is_native)
                self._source = None

    def send(self, item: Printed | Logged) -> None:
        with self._lock:
            if os.getpid() != self._pid:  # the connection is its parent's alone
                os.write(self._of_children.descriptor, pickle.dumps(item))
            elif self._source is not None:
                is_printed = isinstance(item, Printed)
                self._send(item._replace(source=self._source) if is_printed else item)  # type: ignore[call-arg]

    def _write(self, stream: str, data: bytes, is_native: bool = False) -> None:
        with self._lock:
            *lines, rest = (self._unfinished.get((stream, is_native), b"") + data).split(b"\n")
            rest = _as_last_drawn(rest[:-1]) + rest[-1:]
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            self._unfinished[stream, is_native] = rest
            if lines:
                drawn = (_as_last_drawn(each.rstrip(b"\r")) for each in lines)
                self.send(Printed(stream, [each.decode(errors="replace") for each in drawn], ""))

    def _collect(self) -> None:
        for name, spool in self._native.items():
            if data := spool.take():
                self._write(name, data, is_native=True)
        for item in self._of_children.take_pickles():
            self.send(item)

    def _watch(self) -> None:
        while True:
            time.sleep(_CHECK_SECONDS)
            with self._lock:
                self._collect()


def _as_last_drawn(line: bytes) -> bytes:
    """A progress bar draws over its line many times."""
    return line.rpartition(b"\r")[2]


current: Output | None = None  # in a worker
