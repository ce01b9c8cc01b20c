"""The checkpoint's SQLite file: its format, its checks, and a background writer."""

from __future__ import annotations

import contextlib
import hashlib
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FILE_NAME = "checkpoint.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = 0x666F6C64  # "fold"
_WRITE_SECONDS = 0.25
_LOCK_SECONDS = 120
_PIECE_BYTES = 2**28  # SQLite's limit on a value is 10**9 bytes
_IN_PIECES = b"pieces:"  # no pickle starts so

# Every row ends in a checksum of its other columns: SQLite does not notice a changed value.
_TABLES = {
    "results": "context BLOB, candidate BLOB, fold BLOB, record TEXT, extras BLOB, "
    "checksum INTEGER, PRIMARY KEY (context, candidate, fold)",
    "pieces": "name BLOB, position INTEGER, content BLOB, checksum INTEGER, "
    "PRIMARY KEY (name, position)",
    "draws": "name BLOB PRIMARY KEY, state TEXT, checksum INTEGER",
    "runs": "name BLOB PRIMARY KEY, context BLOB, description TEXT, checksum INTEGER",
}


class CheckpointError(OSError):
    """The checkpoint cannot be read or written."""


class CheckpointFile:
    """Uses SQLite's rollback journal: its write-ahead log does not work over a network."""

    def __init__(self, folder: Path, *, create: bool = True) -> None:
        self.path = folder / FILE_NAME
        self._lock = threading.Lock()
        self._waiting: list[tuple[str, tuple[Any, ...]]] = []
        self._closing = threading.Event()
        self._writer: threading.Thread | None = None
        self._error: CheckpointError | None = None
        if folder.exists() and not folder.is_dir():
            raise CheckpointError(f"The checkpoint must be a directory, and {folder} is a file.")
        if not create and not self.path.exists():
            raise CheckpointError(f"There is no checkpoint in {folder}.")
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                self.path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._check_or_create()
            except BaseException:
                self._database.close()
                raise

    def _check_or_create(self) -> None:
        if self._value("SELECT count(*) FROM sqlite_master") == 0:
            with self._transaction():
                for name, columns in _TABLES.items():
                    self._database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
                self._database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        version = self._value("PRAGMA user_version")
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise self._damaged("it is some other program's database")
        if version > FORMAT_VERSION:
            raise CheckpointError(
                f"The checkpoint {self.path} has format version {version}, newer than this "
                f"foldpar's {FORMAT_VERSION}. Upgrade foldpar; the file was left untouched."
            )
        if (finding := self._value("PRAGMA quick_check(1)")) != "ok":
            raise self._damaged(finding)

    def _value(self, query: str) -> Any:
        return self._database.execute(query).fetchall()[0][0]

    def read(self, table: str, **equal: bytes) -> list[tuple[Any, ...]]:
        """The rows whose columns have these values."""
        condition = " AND ".join([f"{column} = ?" for column in equal] or ["1"])
        with self._lock, self._explained():
            query = f"SELECT * FROM {table} WHERE {condition}"
            rows = self._database.execute(query, tuple(equal.values())).fetchall()
        if any(_checksum(row[:-1]) != row[-1] for row in rows):
            raise self._damaged("a row does not match its checksum")
        return [row[:-1] for row in rows]

    def write(self, table: str, *row: Any) -> None:
        """Store a row within a quarter of a second of `start_writing`."""
        if self._error:
            raise self._error
        self._waiting.append((table, row))

    def fitting(self, pickled: bytes) -> bytes:
        """A value that fits a column: the pickle, or its name once it is written in pieces."""
        if len(pickled) <= _PIECE_BYTES:
            return pickled
        name, view = _name_of(pickled), memoryview(pickled)
        for position, start in enumerate(range(0, len(view), _PIECE_BYTES)):
            self.write("pieces", name, position, view[start : start + _PIECE_BYTES])
        return name

    def whole(self, value: bytes) -> bytes:
        """Undo `fitting`."""
        if not value.startswith(_IN_PIECES):
            return value
        pickled = b"".join(content for *_, content in sorted(self.read("pieces", name=value)))
        if _name_of(pickled) != value:
            raise self._damaged("a piece of a stored result is missing")
        return pickled

    def start_writing(self) -> None:
        """Call it once the reading is done: a file that proves damaged is left as it is."""
        if self._writer is None:
            self._writer = threading.Thread(target=self._write_regularly, daemon=True)
            self._writer.start()

    def _write_regularly(self) -> None:
        try:
            while not self._closing.wait(_WRITE_SECONDS):
                self.flush()
        except CheckpointError as error:
            self._error = error

    def flush(self) -> None:
        with self._lock, self._explained():
            rows = self._waiting[:]
            if rows:
                with self._transaction():
                    for table, row in rows:
                        query = f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)"
                        self._database.execute(query, (*row, _checksum(row)))
                del self._waiting[: len(rows)]

    def close(self) -> None:
        self._closing.set()
        with contextlib.closing(self._database):
            if self._writer:
                self._writer.join()
                self.flush()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError:
            raise
        except (sqlite3.Error, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged(str(error)) from None
            raise CheckpointError(f"Cannot use the checkpoint {self.path}: {error}.") from None

    def _damaged(self, finding: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {self.path} is damaged ({finding}). It was left untouched: restore "
            "it from a copy, or choose another directory."
        )


def _name_of(pickled: bytes) -> bytes:
    return _IN_PIECES + hashlib.sha256(pickled).digest()


def _checksum(row: tuple[Any, ...]) -> int:
    checksum = 0
    for value in row:
        checksum = zlib.crc32(
            value if isinstance(value, bytes | memoryview) else ascii(value).encode(), checksum
        )
    return checksum
