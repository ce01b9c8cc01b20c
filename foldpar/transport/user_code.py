"""Tell the user's own modules from installed ones, and collect their source."""

from __future__ import annotations

import dis
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path, PurePath
from types import CodeType
from typing import Any, NamedTuple


class Source(NamedTuple):
    """One of the user's modules, ready to be imported elsewhere."""

    text: bytes
    path: str
    package_folders: list[str] | None
    settings: dict[str, Any]  # its plain globals, which a script may have changed


def is_user_module(name: str | None) -> bool:
    """Whether a module lies outside the standard library and installed packages."""
    if name is None or name == "__main__":
        return True
    top = name.partition(".")[0]
    if top == "foldpar" or top in sys.builtin_module_names:
        return False
    module = sys.modules.get(name) or sys.modules.get(top)
    if module is None:
        return True
    members = vars(module)
    path = members.get("__file__") or next(iter(members.get("__path__") or ()), None)
    if path is None:  # made at run time, by the user or as a part of a library
        return is_user_module(top) if top != name else top not in sys.stdlib_module_names
    return is_user_path(path)


@functools.cache
def is_user_path(path: str) -> bool:
    real = Path(os.path.realpath(path))
    if real.name.endswith(tuple(EXTENSION_SUFFIXES)):
        return False  # compiled code cannot travel
    if {"site-packages", "dist-packages"} & {*real.parts, *Path(path).parts}:
        return False
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages())
    return not any(real.is_relative_to(os.path.realpath(folder)) for folder in installed)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object and those of the functions and classes defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def imports_in(code: CodeType, package: str | None) -> frozenset[str]:
    """Names that the code may import when it runs. Some are attributes, not modules."""
    names: set[str] = set()
    for part in nested_code(code):
        if {"import_module", "__import__"} & set(part.co_names):
            texts = [text for text in part.co_consts if isinstance(text, str)]
            names.update(text for text in texts if all(map(str.isidentifier, text.split("."))))
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                names.update([name, *(f"{name}.{member}" for member in members.argval or ())])
    return frozenset(names)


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
            if name not in sources:
                spec = _find(name, folders)
                if spec is None:
                    break
                source = _read(spec)
                if source is None:
                    libraries.add(parts[0])
                    break
                sources[name] = source
                waiting |= imports_in(compile(source.text, source.path, "exec"), spec.parent)
            folders = sources[name].package_folders
            if folders is None:
                break
    return sources, libraries


def _find(name: str, folders: list[str] | None) -> ModuleSpec | None:
    if name == "__main__":
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if folders is None:
        return importlib.util.find_spec(name)
    # By its last part: the parent must not be imported for the sake of a look-up.
    spec = PathFinder.find_spec(name.rpartition(".")[2], folders)
    if spec is not None:
        spec.name = name
    return spec


def _read(spec: ModuleSpec) -> Source | None:
    locations = spec.submodule_search_locations
    folders = None if locations is None else list(locations)
    path = spec.origin if spec.has_location else next(iter(folders or ()), None)
    if path is None or spec.name == "foldpar" or not is_user_path(path):
        return None
    if not spec.has_location:
        return Source(b"", path, folders, {})  # a namespace package
    if not os.path.isfile(path):
        return None
    members = getattr(sys.modules.get(spec.name), "__dict__", {})
    settings = {k: v for k, v in members.items() if not k.startswith("_") and is_plain(v)}
    return Source(Path(path).read_bytes(), path, folders, settings)


def is_plain(value: Any, depth: int = 4) -> bool:
    """Whether it is a number, a text or a path, or lists and dicts of those."""
    if type(value) in (list, tuple, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return depth > 0 and all(is_plain(each, depth - 1) for each in items)
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, PurePath)
