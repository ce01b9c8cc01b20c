"""Results that rest on the user's code or on files are stored under the call that made them.

It keeps the digests of the code, and the stamps of all that its fits read.
These belong to the whole call, since a fit may use what an earlier one left in a cache.
"""

from __future__ import annotations

import fnmatch
import json
import os
import time
import uuid
import zlib
from collections.abc import Callable

from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.keys import Dependencies, Keys
from foldpar.inputs.stamps import Input, Stamper, first_changed, stamp_of
from foldpar.system import system

_CLOCK_SECONDS = 0.02  # a file's time may lag by a tick

# Gives the position of the first input that has changed, where the fits would now run.
AskWorkers = Callable[[list[Input]], int | None]


def results_key(context: bytes, call: bytes) -> bytes:
    return context + call


class ThisCall:
    """This call's."""

    def __init__(self, file: CheckpointFile) -> None:
        self.name = time.time_ns().to_bytes(8) + uuid.uuid4().bytes[:8]  # they sort by age
        self._file, self._stamp = file, Stamper()
        self._dependencies: dict[bytes, Dependencies] = {}  # by context
        self._unwritten: set[bytes] = set()
        self._known: set[Input | str] = set()
        self._unsaid: list[Input | str] = []
        self._named: set[str] = set()
        self._doubtful: dict[Input, str] = {}  # with its size and time
        self._n_rows = 0

    def expect(self, keys: Keys) -> None:
        """Stamp the files that a job names, before any of its fits."""
        self._dependencies.setdefault(keys.context, {}).update(keys.all_dependencies)
        self._unwritten.add(keys.context)
        for path in keys.data_files:
            if path not in self._named:
                self.note([Input("data", path, self._stamp("data", path))])
        for path in set(keys.named_files) - self._named:
            self._doubtful[Input("file", path, self._stamp("file", path))] = stamp_of("file", path)
        self._named.update(keys.data_files, keys.named_files)

    def note(self, items: list[Input | str]) -> None:
        self._unsaid += (each for each in items if each not in self._known)
        self._known.update(items)

    def write_grounds(self, keys: Keys, started: float) -> None:
        """Write what a fit that began then rests on. Call it before its result or save."""
        for named, first in list(self._doubtful.items()):
            if not _was_written_since(named.name, first, started):  # else it is an output
                self.note([named])
                del self._doubtful[named]
        if self._unsaid:
            content = zlib.compress(json.dumps(self._unsaid).encode(), 1)
            self._file.write("inputs", self.name, self._n_rows, content)
            self._unsaid, self._n_rows = [], self._n_rows + 1
        self.write_code(keys)

    def write_code(self, keys: Keys) -> None:
        if keys.context in self._unwritten:
            self._unwritten.remove(keys.context)
            dependencies = json.dumps(self._dependencies[keys.context])
            self._file.write("calls", keys.context, self.name, dependencies)


def _was_written_since(path: str, first_stamp: str, started: float) -> bool:
    if stamp_of("file", path) == first_stamp:
        return False
    return not os.path.exists(path) or system.changed_at(os.stat(path)) > started - _CLOCK_SECONDS


class EarlierCalls:
    """Tells what has changed since each. With `is_vouched`, code and files are taken on trust."""

    def __init__(self, file: CheckpointFile, is_vouched: bool, ask: AskWorkers) -> None:
        self._file, self._is_vouched, self._ask = file, is_vouched, ask
        self._changes: dict[bytes, str | None] = {}
        self._unchanged: set[Input] = set()

    def of(self, context: bytes) -> dict[bytes, Dependencies]:
        """The latest first."""
        rows = self._file.read("calls", context=context)
        return {name: json.loads(text) for _, name, text in sorted(rows, reverse=True)}

    def changes_in_code(self, then: Dependencies, now: Dependencies) -> list[str]:
        changed = [name.split(" ", 2) for name in now if then.get(name, now[name]) != now[name]]
        said = [
            f"`{label}` was edited" if kind == "code" else f"`{label}` has changed"
            for kind, _, label in sorted(changed)
            if kind != "code" or not self._is_vouched
        ]
        is_other_code = not self._is_vouched and not now.keys() <= then.keys()
        return said or ["the code is not the same"] * is_other_code

    def change_in_inputs(self, call: bytes) -> str | None:
        if call not in self._changes:
            inputs = [each for each in self._inputs_of(call) if each not in self._unchanged]
            changed = None
            for on_cluster, check in ((False, first_changed), (True, self._ask)):
                some = [each for each in inputs if each.is_on_cluster == on_cluster]
                if some and not changed and (position := check(some)) is not None:
                    changed = some[position]
            self._unchanged.update(() if changed else inputs)
            self._changes[call] = changed and f"{changed} has changed"
        return self._changes[call]

    def accesses_of(self, call: bytes) -> list[Input | str]:
        """What it read, and the paths that it wrote."""
        rows = self._file.read("inputs", call=call)
        items = (item for *_, content in rows for item in json.loads(zlib.decompress(content)))
        return [each if isinstance(each, str) else Input(*each) for each in items]

    def _inputs_of(self, call: bytes) -> list[Input]:
        items = self.accesses_of(call)
        written = {each for each in items if isinstance(each, str)}
        written |= {os.path.dirname(each) for each in written}
        inputs = (each for each in items if not isinstance(each, str))
        counted = ("data", "variable", "arguments") if self._is_vouched else None
        return [
            each
            for each in inputs
            if (counted is None or each.kind in counted) and not _is_output(each, written)
        ]


def _is_output(each: Input, written: set[str]) -> bool:
    if not written or each.kind in ("variable", "arguments"):
        return False
    path = os.path.abspath(each.name)
    if each.kind == "pattern":
        return any(fnmatch.fnmatch(made, path) for made in written)
    return path in written
