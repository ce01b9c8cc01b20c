"""Act on a library as soon as a fold imports it."""

from __future__ import annotations

import contextlib
import importlib.abc
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Around = Callable[[str], AbstractContextManager[None]]

_WATCHED = {"jax", "keras", "loguru", "matplotlib", "pandas", "sklearn", "tensorflow", "torch"}
_WATCHED |= {"catboost"}


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.actions: list[Around] = []
        self.loading: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name in _WATCHED else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            with contextlib.ExitStack() as stack:
                self.loading.add(name)
                stack.callback(self.loading.discard, name)
                for action in self.actions:
                    stack.enter_context(action(name))
                execute(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_watcher = _Watcher()


def is_loaded(name: str) -> bool:
    return sys.modules.get(name) is not None and name not in _watcher.loading


@contextlib.contextmanager
def around_imports(action: Around) -> Iterator[None]:
    """While entered, `action(name)` is entered around the import of each framework."""
    if not _watcher.actions:
        sys.meta_path.insert(0, _watcher)
    _watcher.actions.append(action)
    try:
        yield
    finally:
        _watcher.actions.remove(action)
        if not _watcher.actions:
            sys.meta_path.remove(_watcher)
