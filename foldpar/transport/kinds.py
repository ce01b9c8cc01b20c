"""Kinds of values that are treated apart when they are copied or sent."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import re
import sys
from types import CodeType
from typing import Any

import numpy as np

from foldpar.internals.python import signature_of
from foldpar.project.ownership import is_user_module
from foldpar.transport.definitions import CachedFunction

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, type(...), CodeType, re.Pattern}
    | {datetime.date, datetime.datetime, datetime.timedelta, decimal.Decimal, fractions.Fraction}
    | {type(pathlib.Path()), type(pathlib.PurePath())}
    | set(np.sctypeDict.values()) - {np.void, np.object_}
)

_MOST_SETTINGS = 1000  # more is a table
_TRAINING_METHODS = (
    *("backward", "build_vocab", "fit", "get_weights", "learn", "learn_one", "load_state_dict"),
    *("partial_fit", "save_model", "step", "train", "assign_add"),
)

# There is one of each in a process, and a copy would be cut off from it.
_PROCESS_WIDE = (
    *[("os", "environ"), ("random", "_inst"), ("numpy.random.mtrand", "_rand")],
    *[("sys", "stdin"), ("sys", "stdout"), ("sys", "stderr"), ("sys", "__stdout__")],
    *[("sys", "__stderr__"), ("loguru", "logger"), ("matplotlib", "rcParams")],
    ("torch", "default_generator"),
)


def is_model(obj: Any) -> bool:
    """Whether it can be trained: an estimator, a network, an optimiser or a weight."""
    if not _can_be_trained(type(obj)):  # type: ignore[arg-type]
        return False
    torch = sys.modules.get("torch")
    return bool(obj.requires_grad) if torch and isinstance(obj, torch.Tensor) else True


@functools.lru_cache(maxsize=4096)
def _can_be_trained(kind: type) -> bool:
    return any(callable(getattr(kind, name, None)) for name in _TRAINING_METHODS)


def is_sentinel(obj: Any) -> bool:
    """Whether it is nothing but its identity, as `MISSING = object()` is."""
    return _is_bare(type(obj)) and not getattr(obj, "__dict__", None)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=4096)
def _is_bare(kind: type) -> bool:
    if kind is object:
        return True
    own = [name for name, value in vars(kind).items() if callable(value)]
    is_python = "__dict__" in vars(kind) or vars(kind).get("__slots__") == ()
    usual = {"__new__", "__repr__", "__str__", "__bool__", "__copy__", "__deepcopy__"}
    return kind.__bases__ == (object,) and is_python and usual.issuperset(own)


def process_wide() -> dict[int, tuple[str, str]]:
    """By id, the module and the name of each object that stands for the process itself."""
    found = (
        (getattr(sys.modules.get(home), name, None), home, name) for home, name in _PROCESS_WIDE
    )
    return {id(obj): (home, name) for obj, home, name in reversed(list(found)) if obj is not None}


def home_of_sentinel(obj: Any) -> tuple[str, str] | None:
    """A library's variable that holds it; else a module's, if it has no other name anywhere."""
    known = _sentinels(len(sys.modules)).get(id(obj), ())
    homes = [(home, name) for home, name in known if getattr(sys.modules[home], name, None) is obj]
    libraries = [each for each in homes if not is_user_module(each[0])]
    homes = libraries or homes * (len({name for _, name in homes}) == 1)
    return min(homes, key=lambda each: each[0] != type(obj).__module__, default=None)


@functools.lru_cache(maxsize=1)
def _sentinels(n_modules: int) -> dict[int, list[tuple[str, str]]]:
    found: dict[int, list[tuple[str, str]]] = {}
    for home, module in sys.modules.copy().items():
        if type(module) is type(sys) and not home.endswith("main__"):
            for name, value in vars(module).copy().items():
                if type(type(value)) is type and is_sentinel(value):
                    found.setdefault(id(value), []).append((home, name))
    return found


def cached_settings(obj: Any) -> dict[str, Any]:
    """The plain values in what a cached `get_settings()` holds, which a script may have changed."""
    if type(obj) is not CachedFunction or obj.cache_info().currsize != 1:
        return {}
    if signature_of(obj).parameters:
        return {}
    held = obj()
    members = held if type(held) is dict else getattr(held, "__dict__", {})
    if is_model(held) or len(members) > _MOST_SETTINGS:
        return {}
    return {name: value for name, value in members.items() if _is_plain(value)}


def _is_plain(value: Any, depth: int = 4) -> bool:
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        is_small = depth > 0 and len(value) <= _MOST_SETTINGS
        return is_small and all(_is_plain(each, depth - 1) for each in items)
    return type(value) in ATOMS or isinstance(value, enum.Enum)
