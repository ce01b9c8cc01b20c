"""The checkpoint's SQLite file: its format, its checks, and a background writer."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import sqlite3
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foldpar.stored_names import stored

FILE_NAME = "checkpoint.sqlite"
FORMAT_VERSION = 2
_APPLICATION_ID = 0x666F6C64  # "fold"
_WRITE_SECONDS = 0.25
_LOCK_SECONDS = 120  # a read waits so long for another run's write
_WRITE_LOCK_SECONDS = 0.5
_WAITING = "waiting-*.sqlite"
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
    "calls": "context BLOB, call BLOB, dependencies TEXT, checksum INTEGER, "
    "PRIMARY KEY (context, call)",
    "inputs": "call BLOB, position INTEGER, content BLOB, checksum INTEGER, "
    "PRIMARY KEY (call, position)",
    "unfinished": "context BLOB, candidate BLOB, fold BLOB, state TEXT, checksum INTEGER, "
    "PRIMARY KEY (context, candidate, fold)",
    "reports": "context BLOB, candidate BLOB, fold BLOB, start INTEGER, steps TEXT, "
    "checksum INTEGER, PRIMARY KEY (context, candidate, fold, start)",
}
_SINCE_FORMAT_2 = ("calls", "inputs", "unfinished", "reports")  # added at an old file's next write
_DELETING = "not in "  # before a table's name

Row = tuple[Any, ...]
_log = logging.getLogger("foldpar")


@stored
class CheckpointError(OSError):
    """The checkpoint is missing, damaged, too new or cannot be written. It is left untouched.

    Examples
    --------
    >>> import foldpar
    >>> try:
    ...     foldpar.load("nowhere")
    ... except CheckpointError as error:
    ...     print(error)
    There is no checkpoint in nowhere.
    """


class CheckpointFile:
    """Uses SQLite's rollback journal: its write-ahead log does not work over a network.

    With that journal, any open reader blocks all writes. Rows then go to small files of their own,
    which count as part of the checkpoint until a run can move them in.
    """

    def __init__(self, folder: Path, *, create: bool = True) -> None:
        self.path = folder.absolute() / FILE_NAME
        self._lock = threading.Lock()
        self._waiting: list[tuple[str, Row]] = []
        self._set_aside: dict[Path, list[tuple[str, Row]]] = {}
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
                for path in sorted(self.path.parent.glob(_WAITING)):
                    self._read_set_aside(path)
            except BaseException:
                self._database.close()
                raise

    def _check_or_create(self) -> None:
        if not _tables_of(self._database):
            _insert(self._database, [])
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

    def _read_set_aside(self, path: Path) -> None:
        try:
            database = sqlite3.connect(f"{path.as_uri()}?immutable=1&mode=ro", uri=True)
        except sqlite3.OperationalError:
            return  # another run has just moved its rows in
        with contextlib.closing(database):
            tables = _TABLES.keys() & _tables_of(database)
            found = ((table, self._select(database, table, {})) for table in tables)
            self._set_aside[path] = [(table, row) for table, rows in found for row in rows]

    def read(self, table: str, **equal: bytes) -> list[Row]:
        """The rows whose leading columns have these values."""
        with self._lock, self._explained():
            rows = self._select(self._database, table, equal) if self._has_table(table) else []
            return rows + self._select_set_aside(table, equal)

    def has(self, table: str, **equal: bytes) -> bool:
        """Whether `read` would find any."""
        with self._lock, self._explained():
            query = f"SELECT 1 FROM {table} WHERE {_condition(equal)} LIMIT 1"
            values = tuple(equal.values())
            found = self._has_table(table) and self._database.execute(query, values).fetchall()
            return bool(found or self._select_set_aside(table, equal))

    def _has_table(self, table: str) -> bool:
        return table not in _SINCE_FORMAT_2 or table in _tables_of(self._database)

    def _select_set_aside(self, table: str, equal: dict[str, Any]) -> list[Row]:
        aside = (each for some in self._set_aside.values() for each in some)
        start = tuple(equal.values())
        return [row for name, row in aside if name == table and row[: len(start)] == start]

    def _select(self, database: sqlite3.Connection, table: str, equal: dict[str, Any]) -> list[Row]:
        query = f"SELECT * FROM {table} WHERE {_condition(equal)}"
        rows = database.execute(query, tuple(equal.values())).fetchall()
        if any(_checksum(row[:-1]) != row[-1] for row in rows):
            raise self._damaged("a row does not match its checksum")
        return [row[:-1] for row in rows]

    def write(self, table: str, *row: Any) -> None:
        """Store a row within a quarter of a second of `start_writing`."""
        if self._error:
            raise self._error
        self._waiting.append((table, row))

    def delete(self, table: str, context: bytes, candidate: bytes, fold: bytes) -> None:
        """The rows of one fit. Readers must cope with those that a killed run leaves."""
        self.write(_DELETING + table, context, candidate, fold)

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
        pieces = {position: content for _, position, content in self.read("pieces", name=value)}
        pickled = b"".join(pieces[position] for position in sorted(pieces))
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
            if rows and not self._could_insert(rows):
                self._put_aside(rows)
            del self._waiting[: len(rows)]

    def _could_insert(self, rows: list[tuple[str, Row]]) -> bool:
        self._database.execute(f"PRAGMA busy_timeout = {_WRITE_LOCK_SECONDS * 1000:.0f}")
        try:
            _insert(self._database, [e for some in self._set_aside.values() for e in some] + rows)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return False
        finally:
            self._database.execute(f"PRAGMA busy_timeout = {_LOCK_SECONDS * 1000:.0f}")
        while self._set_aside:
            with contextlib.suppress(FileNotFoundError, PermissionError):  # a reader may have it
                self._set_aside.popitem()[0].unlink()
        return True

    def _put_aside(self, rows: list[tuple[str, Row]]) -> None:
        path = self.path.with_name(_WAITING.replace("*", f"{time.time_ns()}-{uuid.uuid4().hex}"))
        _log.info("%s is in use, so results wait in %s.", self.path, path.name)
        unfinished = path.with_suffix(".unfinished")
        with contextlib.closing(sqlite3.connect(unfinished, isolation_level=None)) as database:
            _insert(database, rows)
        self._set_aside[unfinished.rename(path)] = rows

    def close(self) -> None:
        self._closing.set()
        with contextlib.closing(self._database):
            if self._writer:
                self._writer.join()
                self.flush()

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


def _condition(equal: dict[str, Any]) -> str:
    return " AND ".join([f"{column} = ?" for column in equal] or ["1"])


def _tables_of(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master").fetchall()}


def _insert(database: sqlite3.Connection, rows: list[tuple[str, Row]]) -> None:
    """All or none. A file that lacks tables, being new or of an older format, gets them."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        if lacking := _TABLES.keys() - _tables_of(database):
            for name in sorted(lacking):
                database.execute(f"CREATE TABLE {name} ({_TABLES[name]})")
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for table, row in rows:
            if table.startswith(_DELETING):
                place = "context = ? AND candidate = ? AND fold = ?"
                database.execute(f"DELETE FROM {table.removeprefix(_DELETING)} WHERE {place}", row)
                continue
            query = f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)"
            database.execute(query, (*row, _checksum(row)))


def _name_of(pickled: bytes) -> bytes:
    return _IN_PIECES + hashlib.sha256(pickled).digest()


def _checksum(row: Row) -> int:
    checksum = 0
    for value in row:
        checksum = zlib.crc32(
            value if isinstance(value, bytes | memoryview) else ascii(value).encode(), checksum
        )
    return checksum
