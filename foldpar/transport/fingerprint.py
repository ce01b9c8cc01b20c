"""Digests that are equal from run to run while an object, its code and its libraries are.

Pickled bytes will not do: they vary between runs, and miss edits to code that is only named.
"""

from __future__ import annotations

import contextlib
import copyreg
import functools
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from foldpar.project.bytecode import imports_in, nested_code
from foldpar.project.ownership import is_user_module
from foldpar.project.sources import sources_of
from foldpar.transport import keras_models

_SCALARS = {type(None), bool, int, float, complex, str, range, type(...)}
_CLASS_PLUMBING = {
    *("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__"),
}


def fingerprint(
    obj: Any, *, read_files: bool = False, cache: dict[Any, Any] | None = None
) -> bytes:
    """Digest of `obj`. With `read_files`, a path also stands for what its file holds.

    `cache` saves reading large arrays and sources again, while they are known not to change.
    """
    walk = _Walk(read_files, {} if cache is None else cache)
    walk.add(obj)
    return walk.hasher.digest()


class _Walk:
    def __init__(self, read_files: bool, cache: dict[Any, Any]) -> None:
        self.hasher = hashlib.sha256()
        self._read_files = read_files
        self._cache = cache
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so ids are not reused

    def add(self, obj: Any) -> None:
        kind = type(obj)
        if kind in _SCALARS:
            self.hasher.update(f"{obj!a};".encode())
        elif kind in (bytes, bytearray):
            self.hasher.update(b"bytes %d;" % len(obj) + obj)
        elif kind is tuple:
            self._add_all("tuple", obj)
        elif id(obj) in self._seen:
            self.add(("seen", self._seen[id(obj)][0]))
        else:
            self._seen[id(obj)] = len(self._seen), obj
            if kind is list:
                self._add_all("list", obj)
            else:
                self.add(self._describe(obj))

    def _add_all(self, kind: str, items: Any) -> None:
        self.add(f"{kind} {len(items)}")
        if self._read_files and items and isinstance(items[0], str) and _names_file(items[0]):
            items = [Path(item) if isinstance(item, str) else item for item in items]
        for item in items:
            self.add(item)

    def _describe(self, obj: Any) -> Any:
        """Simpler objects that determine `obj`."""
        kind = type(obj)
        library = str(kind.__module__).partition(".")[0]
        if kind in (dict, MappingProxyType):
            return "dict", *obj.items()
        if kind in (set, frozenset):
            return "set", *sorted(fingerprint(item, cache=self._cache) for item in obj)
        if isinstance(obj, type | FunctionType):
            return self._describe_definition(obj)
        if isinstance(obj, ModuleType):
            return "module", obj.__name__, self._describe_module(obj.__name__)
        if kind is CodeType:
            arity = obj.co_argcount, obj.co_kwonlyargcount, obj.co_exceptiontable
            return "code", obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames, arity
        if isinstance(obj, PurePath):
            return "path", str(obj), _digest_of_files(Path(obj)) if self._read_files else None
        if kind in (np.ndarray, np.memmap):
            return "array", str(obj.dtype), obj.shape, self._describe_values(obj)
        if sparse.issparse(obj):
            rows = obj.tocsr()
            return kind.__name__, obj.shape, rows.data, rows.indices, rows.indptr
        if library in ("pandas", "polars") and kind.__name__ in ("DataFrame", "Series"):
            return _version(library), _describe_table(obj)
        if library == "torch" and hasattr(obj, "detach"):
            return kind, str(obj.dtype), obj.requires_grad, obj.detach().cpu().double().numpy()
        if keras_models.is_model(obj):
            return kind, _without_ids(keras_models.describe(obj)), obj.get_weights()
        return _describe_object(obj)

    def _describe_values(self, array: np.ndarray) -> Any:
        if array.dtype.hasobject or (array.dtype.kind == "U" and self._read_files):
            columns = array.reshape(len(array), -1).T if array.ndim and array.size else array
            return columns.tolist()
        if id(array) not in self._cache:
            hasher = hashlib.sha256()
            rows = np.atleast_1d(array)
            step = max(1, 2**24 * len(rows) // max(rows.nbytes, 1))
            for start in range(0, len(rows), step):
                hasher.update(rows[start : start + step].tobytes())
            self._cache[id(array)] = array, hasher.digest()
        return self._cache[id(array)][1]

    def _describe_module(self, name: str) -> Any:
        if is_user_module(name):
            return self._describe_imports(frozenset([name]))
        return _version(name.partition(".")[0])

    def _describe_imports(self, names: frozenset[str]) -> bytes:
        if names not in self._cache:
            sources, libraries = sources_of(names)
            texts = sorted((name, source.text) for name, source in sources.items())
            self._cache[names] = fingerprint((texts, sorted(map(_installed_version, libraries))))
        digest: bytes = self._cache[names]
        return digest

    def _describe_definition(self, obj: Any) -> Any:
        if not is_user_module(obj.__module__):
            if obj.__module__.partition(".")[0] == "foldpar":
                return "foldpar", obj.__name__  # checkpoints outlive releases and moved files
            name = obj.__module__, obj.__qualname__, self._describe_module(obj.__module__)
            # A library's decorator may hold the user's function in its closure.
            return name, _closure_of(obj) if "<locals>" in obj.__qualname__ else ()
        if isinstance(obj, type):
            members = [item for item in vars(obj).items() if item[0] not in _CLASS_PLUMBING]
            return "class", obj.__qualname__, obj.__bases__, members
        code = obj.__code__
        names = sorted({name for part in nested_code(code) for name in part.co_names})
        imported = imports_in(code, obj.__globals__.get("__package__"))
        imports, closure = self._describe_imports(imported), _closure_of(obj)
        used = _used_members(obj.__globals__, names, closure) + _used_settings(imported, names)
        return code, obj.__defaults__, obj.__kwdefaults__, closure, vars(obj), used, imports


def _closure_of(obj: Any) -> list[Any]:
    values = []
    for cell in getattr(obj, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


def _used_members(members: dict[str, Any], names: list[str], closure: Iterable[Any]) -> list[Any]:
    """Globals that code names, and what it names inside the user's modules among them."""
    used = [(name, members[name]) for name in names if name in members and name != "__file__"]
    reached = [*closure, *(value for _, value in used)]
    visited = set()
    for module in reached:  # grows as submodules are found
        if type(module) is ModuleType and module not in visited:
            visited.add(module)
            if is_user_module(module.__name__):
                inside = [(name, vars(module)[name]) for name in names if name in vars(module)]
                used += inside
                reached += [value for _, value in inside]
    return used


def _used_settings(imported: frozenset[str], names: list[str]) -> list[Any]:
    """Settings of modules that a function imports, if it or a function in them names them."""
    sources, _ = sources_of(imported)
    named = set(names)
    for source in sources.values():
        _, *functions = nested_code(compile(source.text, source.path, "exec"))
        named.update(name for each in functions for name in each.co_names)
    settings = (vars(sys.modules[m]).items() for m in sorted(sources) if m in sys.modules)
    return [item for items in settings for item in items if item[0] in named]


def _describe_table(table: Any) -> Any:
    index = getattr(table, "index", None)
    if hasattr(table, "items") and hasattr(table, "columns"):
        columns = [column for _, column in table.items()]
    else:
        columns = table.get_columns() if hasattr(table, "columns") else [table]
    return None if index is None else index.to_numpy(), [
        (
            column.name,
            str(column.dtype),
            list(getattr(column.dtype, "categories", ())) if index is not None else None,
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_list(),
        )
        for column in columns
    ]


def _describe_object(obj: Any) -> Any:
    kind = type(obj)
    if hasattr(kind, "__fingerprint__"):
        return kind, obj.__fingerprint__()
    if kind in (property, functools.cached_property):
        return [getattr(obj, part, None) for part in ("fget", "fset", "func")]
    if kind in (staticmethod, classmethod):
        return obj.__func__
    if hasattr(obj, "__func__") and hasattr(obj, "__self__"):
        return obj.__func__, obj.__self__
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced = reducer(obj) if reducer else obj.__reduce_ex__(4)
    except Exception:
        return kind  # a lock or a file: it has no value that a score could depend on
    if isinstance(reduced, str):
        return kind, reduced, getattr(obj, "__wrapped__", None)
    return *reduced[:3], *(list(items or ()) for items in reduced[3:5])


def _without_ids(config: Any) -> Any:
    """Keras marks objects that layers share with their memory address, and numbers names."""
    if isinstance(config, dict):
        return {k: _without_ids(v) for k, v in config.items() if k != "shared_object_id"}
    return [_without_ids(each) for each in config] if isinstance(config, list | tuple) else config


def _names_file(text: str) -> bool:
    return len(text) < 4096 and os.path.isfile(text)


def _digest_of_files(path: Path) -> list[tuple[str, bytes]]:
    digests = []
    for file in sorted(path.rglob("*")) if os.path.isdir(path) else [path]:
        if os.path.isfile(file):
            with file.open("rb") as stream:
                digests.append((file.name, hashlib.file_digest(stream, "sha256").digest()))
    return digests


def _version(library: str) -> str:
    version = getattr(sys.modules.get(library), "__version__", None)
    if library == "keras":
        return f"{version} on {_installed_version(sys.modules['keras'].backend.backend())}"
    return (
        version
        if isinstance(version, str) and library != "foldpar"
        else _installed_version(library)
    )


@functools.cache
def _installed_version(library: str) -> str:
    if library == "foldpar" or library in sys.stdlib_module_names:
        return library
    try:
        return f"{library} {importlib.metadata.version(library)}"
    except importlib.metadata.PackageNotFoundError:
        owners = sorted(_distributions().get(library, ()))
        return f"{library} {[importlib.metadata.version(owner) for owner in owners]}"


_distributions = functools.cache(importlib.metadata.packages_distributions)
