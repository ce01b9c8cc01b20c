"""Seed, save and restore the global random generators of Python, NumPy, PyTorch and Keras."""

from __future__ import annotations

import contextlib
import importlib.abc
import random
import sys
import threading
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

_FRAMEWORKS = ("torch", "keras", "tensorflow")
_KERAS_STATE = ("global_random_seed", "global_seed_generator")

States = dict[str, Any]


def fold_seed(run_seed: int, index: int) -> int:
    """The seed of one split. It fits a signed 32-bit integer, as some libraries require."""
    return int(np.random.SeedSequence([run_seed, index + 1]).generate_state(1)[0] >> 1)


def seed_generators(seed: int) -> None:
    _late_imports.seed = seed
    random.seed(seed)
    np.random.seed(seed)
    for name in _FRAMEWORKS:
        if _is_loaded(name):
            _seed_framework(name, seed)


def _is_loaded(name: str) -> bool:
    return sys.modules.get(name) is not None and name not in _late_imports.loading


def _seed_framework(name: str, seed: int) -> None:
    module = sys.modules[name]
    if name == "keras":
        module.utils.set_random_seed(seed)
    elif name == "tensorflow":
        module.random.set_seed(seed)
    else:
        module.manual_seed(seed)


def generator_states() -> States:
    states = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if _is_loaded("torch"):
        states["torch"] = sys.modules["torch"].get_rng_state()
    if _is_loaded("keras"):
        states["keras"] = [_keras_globals().get_global_attribute(key) for key in _KERAS_STATE]
    return states


def restore_generators(states: States) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    if "torch" in states:
        sys.modules["torch"].set_rng_state(states["torch"])
    for key, value in zip(_KERAS_STATE, states.get("keras", ()), strict=False):
        _keras_globals().set_global_attribute(key, value)


def _keras_globals() -> Any:
    return sys.modules["keras.src.backend.common.global_state"]


def generators_mark() -> Any:
    """Changes whenever something draws from a global generator."""
    states = generator_states()
    numpy_state = states["numpy"]["state"]
    torch_state = zlib.crc32(states["torch"].numpy()) if "torch" in states else None
    return (
        states["python"],
        [np.asarray(part).tobytes() for part in numpy_state.values()],
        torch_state,
    )


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Put the generators back afterwards."""
    states = generator_states()
    try:
        yield
    finally:
        restore_generators(states)


_generators_lock = threading.RLock()


@contextlib.contextmanager
def generators_to_myself() -> Iterator[None]:
    """Make the caller's threads take turns with the global generators.

    The wait is bounded: the holder may be a fit that is itself waiting for this thread.
    """
    acquired = _generators_lock.acquire(timeout=10)
    try:
        yield
    finally:
        if acquired:
            _generators_lock.release()


class _LateImports(importlib.abc.MetaPathFinder):
    """Makes a fold that imports a framework draw the same numbers as one that finds it loaded."""

    def __init__(self) -> None:
        self.seed = 0
        self.loading: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name in _FRAMEWORKS else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            self.loading.add(name)
            try:
                with generators_kept():
                    execute(module)
                    _seed_framework(name, self.seed)
            finally:
                self.loading.discard(name)

        spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)


_late_imports = _LateImports()


def seeding_late_imports() -> contextlib.AbstractContextManager[None]:
    """While entered, a framework gets the latest seed as soon as it is imported."""
    return _late_imports
