"""A fit's own folder: fetched from the caller when it is first used, and sent back by changes."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foldpar import scratch
from foldpar.errors import Cancelled
from foldpar.inputs import watching
from foldpar.records import FileEntry, Files, Key
from foldpar.system import system
from foldpar.tasks.line import Fetch, FilePart, Line, Save

_SENT_BYTES = 2**20
_FETCHED_BYTES = 2**24
_LARGE_BYTES = 2**24  # smaller files are read at each save, whatever their times say

_Stamp = tuple[int, ...]


class WorkingFolder:
    def __init__(self, line: Line, fit: Key, saved: Files) -> None:
        self._line, self._fit, self._saved = line, fit, saved
        self._path: Path | None = None
        self._digests: dict[_Stamp, str] = {}
        self._n_saves = 0

    @property
    def path(self) -> Path:
        if self._path is None:
            watching.ignore(self._line.scratch)
            self.close()  # an earlier try may have failed half-way
            with watching.unwatched():
                scratch.create(self._line.scratch)
            path = self._line.scratch / "candidate-{}-fold-{}".format(*self._fit)
            path.mkdir()
            self._restore(path)
            self._path = path
        return self._path

    def _restore(self, root: Path) -> None:
        for name, entry in self._saved.items():
            entry.create(root / name)
        for parts in self._parts_to_fetch():
            data = self._ask(Fetch(self._fit, parts))
            for (name, _, _), content in zip(parts, data, strict=True):
                with open(root / name, "ab") as file:
                    file.write(content)
        for name, entry in self._saved.items():
            entry.finish(root / name)

    def _parts_to_fetch(self) -> Iterator[list[tuple[str, int, int]]]:
        parts, n_bytes = [], 0
        for name, entry in self._saved.items():
            for offset in range(0, entry.size, _FETCHED_BYTES):
                parts.append((name, offset, size := min(_FETCHED_BYTES, entry.size - offset)))
                if (n_bytes := n_bytes + size) >= _FETCHED_BYTES:
                    yield parts
                    parts, n_bytes = [], 0
        if parts:
            yield parts

    def save(self, *, is_final: bool = False) -> None:
        held = {entry.content for entry in self._saved.values()}
        while True:
            mark = self._n_saves = self._n_saves + 1
            files = self._saved if self._path is None else dict(self._listing(self._path))
            new = {e.content: name for name, e in files.items() if e.size and e.content not in held}
            for digest, name in new.items():
                self._send(self.path / name, digest)
            if mark != self._n_saves:  # a signal's handler has saved meanwhile
                continue
            lacking = self._ask(Save(self._fit, files, is_final, watching.latest_accesses()))
            if not lacking:
                self._saved = files
                return
            held = {entry.content for entry in files.values()}.difference(lacking)

    def _ask(self, question: Save | Fetch) -> Any:
        if (answer := self._line.ask(question)) is None:  # the fit has been withdrawn
            raise Cancelled
        return answer

    def _listing(self, root: Path, prefix: str = "") -> Iterator[tuple[str, FileEntry]]:
        """Each folder before its content. What another thread removes meanwhile is left out."""
        for path in sorted((root / prefix).iterdir()):
            try:
                found = path.lstat()
                if stat.S_ISLNK(found.st_mode):
                    yield prefix + path.name, FileEntry(found.st_mode, _target_of(path, root))
                elif stat.S_ISDIR(found.st_mode):
                    yield prefix + path.name, FileEntry(found.st_mode)
                    yield from self._listing(root, f"{prefix}{path.name}/")
                elif stat.S_ISREG(found.st_mode):
                    facts = self._digest(path, found), found.st_size, found.st_mtime_ns
                    yield prefix + path.name, FileEntry(found.st_mode, *facts)
            except FileNotFoundError:
                continue

    def _digest(self, path: Path, found: os.stat_result) -> str:
        if known := self._digests.get(stamp := _stamp(found)):
            return known
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        # A write within the same tick of the file system's clock would leave the stamp as it is.
        tick = 0.02 if found.st_ctime_ns % 10**9 else 2
        is_settled = time.time() - system.changed_at(found) > tick and _stamp(path.stat()) == stamp
        if found.st_size > _LARGE_BYTES and is_settled:
            self._digests[stamp] = digest
        return digest

    def _send(self, path: Path, digest: str) -> None:
        with open(path, "rb") as file:
            while data := file.read(_SENT_BYTES):
                self._line.tell(FilePart(self._fit, digest, file.tell() - len(data), data))
                self._line.flush()

    def hand_over(self) -> None:
        """Give the caller the final content, if there is a folder at all."""
        if self._path or self._saved:
            self._line.stop_clock()
            if self._path:
                self._path.mkdir(exist_ok=True)  # the function may have tidied it away
            self.save(is_final=True)

    def close(self) -> None:
        with watching.unwatched():
            scratch.remove(self._line.scratch)


def _stamp(found: os.stat_result) -> _Stamp:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _target_of(link: Path, root: Path) -> str:
    """One that points into the folder must go on doing so, wherever that is next."""
    target = link.readlink()
    return os.path.relpath(target, link.parent) if target.is_relative_to(root) else str(target)
