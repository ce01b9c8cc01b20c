"""One fold's private copy of the user's code."""

from __future__ import annotations

import copy
import functools
import importlib.abc
import importlib.util
import sys
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from foldpar.transport.user_code import Source, is_plain, is_user_module

active_scope: ContextVar[Scope | None] = ContextVar("active_scope", default=None)


class Scope(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Holds what was rebuilt by value, and imports modules that travelled as source.

    While it is entered, its modules replace any of the same name. It can be entered repeatedly.
    """

    def __init__(self, sources: dict[str, Source]) -> None:
        self.copies: dict[str, Any] = {}  # by the token of the caller's original
        self.shells: dict[str, ModuleType] = {}  # globals of modules that travelled by value
        self._sources = sources
        self._imported: dict[str, ModuleType] = {}

    def __enter__(self) -> Scope:
        self._hidden = {
            name: sys.modules.pop(name)
            for name in (*self._sources, *self._imported)
            if name in sys.modules
        }
        self._n_modules = len(sys.modules)
        self._last_module = next(reversed(sys.modules))
        sys.modules.update(self._imported)
        self._show_shells()
        sys.meta_path.insert(0, self)
        self._reset = active_scope.set(self)
        return self

    def _show_shells(self) -> None:
        """A fit may pickle its own objects, as `Pipeline(memory=)` does, and that goes by name."""
        names = self.shells.keys() - self._sources.keys() - self._imported.keys()
        self._behind_shells = {name: sys.modules.get(name) for name in names}
        for name, real in self._behind_shells.items():
            if real is not None:  # for whoever else asks meanwhile
                vars(self.shells[name]).setdefault("__getattr__", functools.partial(getattr, real))
            sys.modules[name] = self.shells[name]

    def __exit__(self, *_: object) -> None:
        active_scope.reset(self._reset)
        sys.meta_path.remove(self)
        for name, real in self._behind_shells.items():
            if real is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = real
        if len(sys.modules) != self._n_modules:
            # Also those imported by a computed name: a warm worker must not keep stale code.
            self._imported = {name: sys.modules.pop(name) for name in self._new_user_modules()}
        sys.modules.update(self._hidden)

    def _new_user_modules(self) -> list[str]:
        names = list(sys.modules)
        start = names.index(self._last_module) + 1 if self._last_module in sys.modules else 0
        return [
            name
            for name in names[start:]
            if name in self._sources or (start and _is_user_file(name))
        ]

    def close(self) -> None:
        """Free the copies now: functions and their globals form cycles, which may hold models."""
        for shell in self.shells.values():
            vars(shell).clear()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:
            return None
        return importlib.util.spec_from_file_location(
            name, source.path, loader=self, submodule_search_locations=source.package_folders
        )

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__]
        exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))
        for name, value in source.settings.items():
            own = vars(module).get(name, ...)
            if not is_plain(own) or repr(own) != repr(value):
                setattr(module, name, copy.deepcopy(value))


def _is_user_file(name: str) -> bool:
    spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
    return bool(spec and spec.has_location) and is_user_module(name.partition(".")[0])
