"""Tell the user's own modules from libraries."""

from __future__ import annotations

import csv
import functools
import os
import site
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from foldpar.system import system

_TAME = {"foldpar", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn", "skrub"}
_SYSTEM_FOLDERS = (*system.FOLDERS, os.path.join(sysconfig.get_path("scripts"), ""))


def is_tame(module: str) -> bool:
    """Whether it is known to leave its process as it is, and to need none of its own."""
    top = module.partition(".")[0]
    return top in _TAME or top in sys.stdlib_module_names


def is_user_module(name: str | None) -> bool:
    """Whether a module belongs neither to Python nor to an installed distribution."""
    if name is None or name == "__main__":
        return True
    top = name.partition(".")[0]
    if top == "foldpar" or top in sys.builtin_module_names:
        return False
    module = sys.modules.get(name) or sys.modules.get(top)
    if module is None:
        return top not in sys.stdlib_module_names
    path = _place_of(module)
    if path is None:  # made at run time, by the user or as a part of a library
        return is_user_module(top) if top != name else top not in sys.stdlib_module_names
    return is_user_path(path)


def _place_of(module: ModuleType) -> str | None:
    try:
        members = object.__getattribute__(module, "__dict__")  # a lazy module stays unloaded
    except AttributeError:
        return None
    return members.get("__file__") or next(iter(members.get("__path__") or ()), None)


def loaded_user_modules() -> dict[str, ModuleType]:
    """Those that were imported from a file or a folder, in the order in which they finished."""
    modules = sys.modules.copy()
    tops = {name for name in modules if "." not in name and not name.endswith("main__")}
    own = {top for top in tops if _place_of(modules[top]) and is_user_module(top)}
    return {
        name: module
        for name, module in modules.items()
        if name.partition(".")[0] in own and _place_of(module) and is_user_module(name)
    }


@functools.cache
def is_user_path(path: str) -> bool:
    real = Path(os.path.realpath(path))
    if real.name.endswith(tuple(EXTENSION_SUFFIXES)):
        return False  # compiled code cannot travel
    if {"site-packages", "dist-packages"} & {*real.parts, *Path(path).parts}:
        return False
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages())
    if any(real.is_relative_to(os.path.realpath(folder)) for folder in installed):
        return False
    given = Path(path).absolute()
    return not any(each.name in _installed_in(each.parent) for each in (given, *given.parents))


def is_of_the_system(folder: str) -> bool:
    """Whether it belongs to the operating system or to a library, so holds none of the user's."""
    whole = os.path.join(os.path.abspath(folder), "")
    is_shared_memory = whole.startswith("/dev/shm/")
    return (whole.startswith(_SYSTEM_FOLDERS) and not is_shared_memory) or not is_user_path(whole)


def _installed_in(folder: Path) -> frozenset[str]:
    try:
        return _recorded_in(folder, folder.stat().st_mtime_ns)
    except OSError:
        return frozenset()


@functools.cache
def _recorded_in(folder: Path, changed: int) -> frozenset[str]:
    """What distributions put into a folder. An editable install records none of its sources."""
    names: set[str] = set()
    for record in folder.glob("*.dist-info/RECORD"):
        rows = csv.reader(record.read_text("utf-8").splitlines())
        names.update(row[0].partition("/")[0] for row in rows if row)
    for listing in folder.glob("*.egg-info/installed-files.txt"):
        lines = listing.read_text("utf-8").splitlines()
        names.update(line.removeprefix("../").partition("/")[0] for line in lines)
    return frozenset(names)
