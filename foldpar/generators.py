"""Seed, save and restore the global random generators of Python, NumPy, PyTorch and Keras."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from foldpar.late_imports import is_loaded

_FRAMEWORKS = ("torch", "keras", "tensorflow")
_KERAS_STATE = ("global_random_seed", "global_seed_generator")

States = dict[str, Any]

_latest_seed = 0


def fold_seed(run_seed: int, index: int) -> int:
    """The seed of one split. It fits a signed 32-bit integer, as some libraries require."""
    return int(np.random.SeedSequence([run_seed, index + 1]).generate_state(1)[0] >> 1)


def seed_generators(seed: int) -> None:
    global _latest_seed
    _latest_seed = seed
    random.seed(seed)
    np.random.seed(seed)
    for name in _FRAMEWORKS:
        if is_loaded(name):
            _seed_framework(name, seed)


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
    if is_loaded("torch"):
        states["torch"] = sys.modules["torch"].get_rng_state()
    if is_loaded("keras"):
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


@contextlib.contextmanager
def seeded_on_import(name: str) -> Iterator[None]:
    """Makes a fold that imports a framework draw the same numbers as one that finds it loaded."""
    with generators_kept():
        yield
        if name in _FRAMEWORKS:
            _seed_framework(name, _latest_seed)
