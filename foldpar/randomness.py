"""Seed, save and restore the global random generators of Python, NumPy, PyTorch and Keras."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import json
import random
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
from numpy.random import mtrand

from foldpar.internals.keras import keras_seeds, set_keras_seeds
from foldpar.internals.python import noting_entropy
from foldpar.late_imports import is_loaded

_FRAMEWORKS = ("torch", "keras", "tensorflow")
_TWISTER_BYTES = 4 * (624 + 1)  # its words, and its position among them

States = dict[str, Any]

_latest_seed = 0
_spares: list[Any] = []
_seeding: Seeding | None = None
_note: DrawNote | None = None


def fold_seed(run_seed: int, index: int) -> int:
    """The seed of one split."""
    return mixed(run_seed, index + 1)


def mixed(*numbers: int) -> int:
    """A seed that fits a signed 32-bit integer, as some libraries require."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0] >> 1)


def seed_generators(seed: int) -> None:
    global _latest_seed
    with _no_draw():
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
        states["keras"] = keras_seeds()
    return states


def restore_generators(states: States) -> None:
    with _no_draw():
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
        if "torch" in states:
            sys.modules["torch"].set_rng_state(states["torch"])
        if "keras" in states:
            set_keras_seeds(states["keras"])


def generators_mark() -> Any:
    """Changes whenever something draws from a global generator."""
    bits = mtrand.get_bit_generator()
    if type(bits) is np.random.MT19937:  # asking for its state takes as long as a tiny fit
        numpy_state: Any = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
    else:
        numpy_state = repr(bits.state)
    torch_state = sys.modules["torch"].get_rng_state().numpy() if is_loaded("torch") else b""
    return random.getstate(), numpy_state, zlib.crc32(torch_state)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Put the generators back afterwards. Seed them first thing inside."""
    states, own = generator_states(), mtrand.get_bit_generator()
    # Seeding NumPy's own would pass for the user's doing.
    spare = _spares.pop() if _spares else np.random.MT19937()
    with _no_draw():
        mtrand.set_bit_generator(spare)
    try:
        yield
    finally:
        with _no_draw():
            mtrand.set_bit_generator(own)
        restore_generators(states)
        _spares.append(spare)


@dataclass(eq=False)
class Seeding:
    """The time from one seeding of NumPy's global generator to the next."""

    sequence: Any
    digest: str | None  # None if the seed was not the user's


def current_seeding() -> Seeding:
    global _seeding
    bits = mtrand.get_bit_generator()
    if _seeding is None or bits.seed_seq is not _seeding.sequence:
        state, entropy = np.random.get_state(legacy=False), getattr(bits.seed_seq, "entropy", None)
        is_chosen = not isinstance(entropy, int) or entropy < 2**96  # the system gives 128 bits
        if bits.seed_seq is None:  # so `np.random.seed` leaves it; a twin will show the next time
            mtrand.set_bit_generator(bits := type(bits)())
            np.random.set_state(state)
        digest = hashlib.sha256(json.dumps(state, default=np.ndarray.tolist).encode()).hexdigest()
        _seeding = Seeding(bits.seed_seq, digest if is_chosen else None)
    return _seeding


@dataclass
class DrawNote:
    mark: Any
    has_drawn: bool = False


@contextlib.contextmanager
def noting_draws() -> Iterator[DrawNote]:
    """Whether anything draws from a global generator, or from an unseeded `default_rng()`."""
    global _note
    note = DrawNote(generators_mark())

    def took_entropy(asker: FrameType | None) -> None:
        # Seeded generators of the older kind take entropy too, and then discard it.
        note.has_drawn |= asker is not None and "default_rng" in asker.f_code.co_names

    before, _note = _note, note
    try:
        with noting_entropy(took_entropy):
            yield note
    finally:
        _note = before
        note.has_drawn = note.has_drawn or generators_mark() != note.mark


def note_draw() -> None:
    if _note is not None:
        _note.has_drawn = True


@contextlib.contextmanager
def _no_draw() -> Iterator[None]:
    """Around foldpar's own changes to the generators."""
    note = _note if _note and not _note.has_drawn else None
    if note:
        note.has_drawn = generators_mark() != note.mark
    yield
    if note:
        note.mark = generators_mark()


@contextlib.contextmanager
def seeded_on_import(name: str) -> Iterator[None]:
    """Makes a fold that imports a framework draw the same numbers as one that finds it loaded."""
    with generators_kept(), _no_draw():
        yield
        if name in _FRAMEWORKS:
            _seed_framework(name, _latest_seed)
