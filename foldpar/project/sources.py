"""Collect the source of the user's modules, and the small files that lie with them."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.util
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from foldpar.project.bytecode import imports_in, names_in, nested_code
from foldpar.project.ownership import is_user_path

_LARGEST_FILE = 2**22
_MOST_BYTES = 2**26  # of one package
_MOST_ENTRIES = 1000  # a folder with more is a data set

_log = logging.getLogger("foldpar")


class Source(NamedTuple):
    """One of the user's modules, ready to be imported elsewhere."""

    text: bytes
    path: str
    package_folders: tuple[str, ...] | None


# A file may be edited after its import. The caller still runs the old text, and so must folds.
_as_imported: dict[str, tuple[ModuleSpec, Source | None]] = {}


def source_of(name: str) -> Source | None:
    """Of a loaded module, unless it is a library's, or importing it could not make it again."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    # A module that is still being imported is the one that called foldpar: it is a script.
    if spec is None or name.endswith("main__") or getattr(spec, "_initializing", False):
        return None
    if name not in _as_imported or _as_imported[name][0] is not spec:
        _as_imported[name] = spec, _read(spec)
    return _as_imported[name][1]


def _read(spec: ModuleSpec) -> Source | None:
    locations = spec.submodule_search_locations
    folders = None if locations is None else tuple(locations)
    path = spec.origin if spec.has_location else next(iter(folders or ()), None)
    if path is None or spec.name.partition(".")[0] == "foldpar" or not is_user_path(path):
        return None
    if not spec.has_location:
        return Source(b"", path, folders)  # a namespace package
    try:
        text = spec.loader.get_data(path)  # type: ignore[union-attr]
        compiled(text, path)
    except (AttributeError, OSError, SyntaxError, ValueError):
        return None
    return Source(text, path, folders)


@functools.lru_cache(maxsize=4096)
def compiled(text: bytes, path: str) -> CodeType:
    return compile(text, path, "exec", dont_inherit=True)


@functools.lru_cache(maxsize=4096)
def digest_of_source(text: bytes) -> bytes:
    """Equal for sources that differ only in comments, docstrings and layout."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        can_have_one = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        if isinstance(node, can_have_one) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).digest()


def sources_of(names: Iterable[str]) -> tuple[dict[str, Source], set[str]]:
    """The user's modules among `names` with all that they import, and the libraries met."""
    sources: dict[str, Source] = {}
    libraries: set[str] = set()
    waiting = set(names)
    while waiting:
        parts = waiting.pop().split(".")
        folders = None
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            if name not in sources and name not in libraries:
                spec = _find(name, folders)
                source = source_of(name) if name in sys.modules else spec and _read(spec)
                if spec and source:
                    sources[name] = source
                    waiting |= imports_in(compiled(source.text, source.path), spec.parent)
                elif spec and depth == 1:
                    libraries.add(name)
            folders = sources[name].package_folders if name in sources else None
            if folders is None:
                break
    return dict(sorted(sources.items())), libraries


def _find(name: str, folders: tuple[str, ...] | None) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if folders is None:
        return importlib.util.find_spec(name) if name else None
    # By its last part: the parent must not be imported for the sake of a look-up.
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(folders))
    if spec is not None:
        spec.name = name
    return spec


def data_files(sources: dict[str, Source]) -> dict[str, bytes]:
    """By path, the small files of these packages, and those that a lone module names."""
    files: dict[str, bytes] = {}
    for name, source in sources.items():
        parent = sources.get(name.rpartition(".")[0])
        if parent and parent.path.endswith(".py"):
            continue  # its package's folder holds it
        # A namespace package is any folder at all, so only what its modules name is taken.
        is_package = source.package_folders and source.path.endswith(".py")
        room = _MOST_BYTES
        for path in _files_under([Path(source.path).parent] if is_package else _named_by(source)):
            with contextlib.suppress(OSError):
                if path.stat().st_size <= min(_LARGEST_FILE, room):
                    files[str(path)] = path.read_bytes()
                    room -= len(files[str(path)])
                else:
                    _log.info("%s is too large to be sent to the cluster.", path)
    return files


def _named_by(source: Source) -> list[Path]:
    code = compiled(source.text, source.path)
    if "__file__" not in names_in(code):
        return []
    texts = (each for part in nested_code(code) for each in part.co_consts if type(each) is str)
    named = (Path(text.lstrip("/")) for text in texts if len(text) < 200 and text.isprintable())
    visible = {each for each in named if each.parts and "/." not in f"/{each.as_posix()}"}
    return [Path(source.path).parent / each for each in sorted(visible)]


def _files_under(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and not path.is_symlink() and os.access(path, os.R_OK):
            names = [each for each in os.listdir(path) if not each.startswith((".", "__pycache__"))]
            if len(names) <= _MOST_ENTRIES and "pyvenv.cfg" not in names:
                yield from _files_under(path / each for each in sorted(names))
            else:
                _log.info("%s is too large to be sent to the cluster.", path)
