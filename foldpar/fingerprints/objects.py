"""Digests of objects. Pickled bytes will not do: they vary from run to run."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Iterable
from pathlib import PurePath
from types import CodeType, MappingProxyType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from foldpar.fingerprints import values
from foldpar.fingerprints.code import IGNORED_SETTINGS, Dependencies, Name, closure_of
from foldpar.fingerprints.libraries import version_of
from foldpar.project.bytecode import meaning_of
from foldpar.project.ownership import is_user_module
from foldpar.project.patches import patched_methods
from foldpar.transport.definitions import is_definition, is_users_function
from foldpar.transport.kinds import process_wide

_log = logging.getLogger("foldpar")
_SCALARS = {type(None), bool, int, float, complex, str, range, type(...)}
_MOST_SETTINGS = 200  # a larger dict is data, in which "verbose" is a word like any other
_LONGEST_PATH = 1024

# "settings" and "seed" leave out `n_jobs` and `verbose`. Only "seed" never refuses unhashable data.
Role = Literal["settings", "seed", "exact", "data", "features"]


class Fingerprint(NamedTuple):
    digest: bytes
    dependencies: frozenset[Name]  # the user's definitions that it names
    strings: set[str]  # any of them may be a path


class Fingerprinter:
    """For one call. Each array and each dependency is read once, as it is when first met."""

    def __init__(self) -> None:
        self.code = Dependencies()
        self.arrays: dict[int, tuple[np.ndarray, bytes]] = {}
        self.process_wide = process_wide()
        self._found: dict[Name, Fingerprint] = {}

    def __call__(self, obj: Any, role: Role = "settings") -> Fingerprint:
        digester = _Digester(self, role)
        digester.add(obj)
        return Fingerprint(digester.hasher.digest(), frozenset(digester.names), digester.strings)

    def reached_from(self, names: Iterable[Name]) -> dict[Name, Fingerprint]:
        """These dependencies, and all of theirs."""
        reached, waiting = {}, sorted(names)
        while waiting:
            if (name := waiting.pop()) not in reached:
                if name not in self._found:
                    self._found[name] = self(self.code.describers[name]())
                reached[name] = self._found[name]
                waiting += sorted(reached[name].dependencies)
        return reached


class _Digester:
    def __init__(self, owner: Fingerprinter, role: Role) -> None:
        self.hasher = hashlib.sha256()
        self.names: set[Name] = set()
        self.strings: set[str] = set()
        self._owner, self._role = owner, role
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so ids are not reused

    def add(self, obj: Any) -> None:
        kind = type(obj)
        if kind in _SCALARS:
            self.hasher.update(f"{obj!a};".encode())
            if kind is str and len(obj) < _LONGEST_PATH:
                self.strings.add(obj)
        elif kind in (bytes, bytearray):
            self.hasher.update(b"bytes %d;" % len(obj) + obj)
        elif kind is tuple:
            self._add_all("tuple", obj)
        elif kind is Name:
            self.names.add(obj)
            self.hasher.update(f"name {tuple(obj)!a};".encode())
        elif id(obj) in self._seen:
            self.add(("seen", self._seen[id(obj)][0]))
        else:
            self._seen[id(obj)] = len(self._seen), obj
            if kind is list:
                self._add_all("list", obj)
            else:
                self.add(self._describe(obj))

    def _add_all(self, kind: str, items: Any) -> None:
        self.hasher.update(f"'{kind} {len(items)}';".encode())
        for item in items:
            self.add(item)

    def _describe(self, obj: Any) -> Any:
        """Simpler objects that determine `obj`."""
        kind = type(obj)
        if id(obj) in self._owner.process_wide:
            return self._owner.process_wide[id(obj)]
        if kind in (dict, MappingProxyType):
            is_settings = self._role in ("settings", "seed") and len(obj) <= _MOST_SETTINGS
            ignored = IGNORED_SETTINGS if is_settings else ()
            return "dict", *(item for item in obj.items() if item[0] not in ignored)
        if kind in (set, frozenset):
            return "set", *sorted(map(self._digest_apart, obj))
        if kind is CodeType:
            return "code", meaning_of(obj)
        if isinstance(obj, PurePath):
            return "path", os.path.join(os.curdir, obj)
        if kind in (np.ndarray, np.memmap):
            return "array", str(obj.dtype), obj.shape, self._describe_array(obj)
        if is_definition(obj) and (found := self._describe_definition(obj)) is not None:
            return found
        try:
            return values.describe(obj)
        except values.Unhashable:
            return self._describe_unhashable(obj)

    def _digest_apart(self, obj: Any) -> bytes:
        found = self._owner(obj, self._role)
        self.names |= found.dependencies
        self.strings |= found.strings
        return found.digest

    def _describe_array(self, array: np.ndarray) -> Any:
        if array.dtype.hasobject or (array.dtype.kind == "U" and self._role == "features"):
            columns = array.reshape(len(array), -1).T if array.ndim and array.size else array
            return columns.tolist()
        if array.dtype.kind == "U":
            self.strings.update(array.ravel().tolist())
        if id(array) not in self._owner.arrays:
            self._owner.arrays[id(array)] = array, values.digest_of_rows(np.atleast_1d(array))
        return self._owner.arrays[id(array)][1]

    def _describe_definition(self, obj: Any) -> Any:
        """None for a wrapper that is best taken as the object that it is."""
        is_module = isinstance(obj, ModuleType)
        home = obj.__name__ if is_module else obj.__module__
        is_wrapper = not is_module and not isinstance(obj, type) and not hasattr(obj, "__code__")
        if is_wrapper and (is_user_module(type(obj).__module__) or not is_user_module(home)):
            return None
        if is_user_module(home) or is_users_function(obj):
            return self._owner.code.describe(obj)
        library = home.partition(".")[0]
        if is_module:
            return "module", home, version_of(library)
        if library == "foldpar":  # checkpoints outlive releases, moved files and renamed classes
            return "foldpar", vars(obj).get("fingerprint_tag", obj.__name__)
        # A library's decorator may hold the user's function in its closure.
        closure = closure_of(obj) if "<locals>" in obj.__qualname__ else ()
        patches = patched_methods(obj).values() if hasattr(obj, "get_params") else ()
        own = filter(is_users_function, patches)
        return (home, obj.__qualname__, version_of(library)), closure, *own

    def _describe_unhashable(self, obj: Any) -> Any:
        kind = type(obj)
        has_rows = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
        if self._role == "seed":
            return kind
        if not has_rows and self._role in ("settings", "exact"):
            _log.info("The checkpoint cannot see what a %s holds.", kind.__name__)
            return kind
        if hasattr(obj, "__dict__") and is_user_module(kind.__module__):
            return kind, vars(obj)
        raise TypeError(
            f"A checkpoint must be able to tell whether the data has changed, and it cannot read a "
            f"{kind.__module__}.{kind.__qualname__}. Pass a path or an array, and open it in the "
            "fold; or run without a checkpoint."
        )
