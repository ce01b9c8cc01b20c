"""Copies within one process. Code, sentinels, locks and open files are shared, so none fails."""

from __future__ import annotations

import copy
import gc
import hashlib
import io
import itertools
import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from foldpar.transport.definitions import is_definition
from foldpar.transport.kinds import ATOMS, is_model, is_sentinel, process_wide
from foldpar.transport.payload import setting_aside
from foldpar.transport.pickling import Pickler
from foldpar.transport.unpicklable import unpicklable_parts

CopyBuffers = Callable[[Sequence[memoryview]], list[Any]]
_DEEPEST = 12


def copy_buffers(buffers: Sequence[memoryview]) -> list[Any]:
    return [each if each.readonly else np.array(each) for each in buffers]


class Copier:
    """Each call gives a new copy of `value`, in which the `shared` objects are the originals."""

    def __init__(
        self,
        value: Any,
        shared: dict[int, Any] | None = None,
        copy_buffers: CopyBuffers = copy_buffers,
    ) -> None:
        self._value, self._copy_buffers = value, copy_buffers
        self._shared = dict(shared or {})
        self._pickled: tuple[bytes, list[memoryview]] | None = None
        try:
            self._pickled = self._dump(value)
        except Exception:
            handles = unpicklable_parts(value).values()
            self._shared |= {id(each): each for each in handles if not _is_deep_copied(each)}
            if all(id(each) in self._shared for each in handles):
                self._pickled = self._dump(value)

    def __call__(self) -> Any:
        if self._pickled is None:
            return copy.deepcopy(self._value, dict(self._shared))
        body, buffers = self._pickled
        unpickler = _Unpickler(io.BytesIO(body), buffers=self._copy_buffers(buffers))
        unpickler.shared = self._shared
        return unpickler.load()

    def digest(self, copied: Any) -> Any:
        """Equal while one of the copies is unchanged; never equal if that cannot be told."""
        try:
            body, buffers = self._dump(copied)
        except Exception:
            return object()
        return [hashlib.sha256(each).digest() for each in [memoryview(body), *buffers]]

    def _dump(self, value: Any) -> tuple[bytes, list[memoryview]]:
        body, buffers = io.BytesIO(), list[memoryview]()
        pickler = _SharingPickler(body, buffer_callback=setting_aside(buffers))
        pickler.shared = self._shared
        pickler.dump(value)
        return body.getvalue(), buffers


class _SharingPickler(Pickler):
    shared: dict[int, Any]

    def persistent_id(self, obj: Any) -> int | None:
        if type(obj) in ATOMS:
            return None
        if id(obj) in self.shared or is_definition(obj) or is_sentinel(obj) or _is_file(obj):
            self.shared[id(obj)] = obj
            return id(obj)
        return None


class _Unpickler(pickle.Unpickler):
    shared: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.shared[key]


def _is_file(obj: Any) -> bool:
    return type(obj) is np.memmap and obj.filename is not None and obj.mode != "c"


def _is_deep_copied(handle: Any) -> bool:
    """A model that refuses to be pickled, as TorchScript's do, may still offer a copy."""
    return is_model(handle) and hasattr(handle, "__deepcopy__")


def private_copy(value: Any) -> Any:
    if type(value) is dict and ATOMS.issuperset(map(type, value.values())):
        return dict(value)
    return Copier(value)()


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """What the roots hold, at any depth, without numbers and text. Definitions are not opened."""
    seen: dict[int, Any] = dict.fromkeys(process_wide())
    level = list(roots)
    for _ in range(_DEEPEST):
        is_open = (not each for each in map(ATOMS.__contains__, map(type, level)))
        if ATOMS.issuperset(map(type, level)):
            return
        found = {id(each): each for each in itertools.compress(level, is_open)}
        level = [each for key, each in found.items() if key not in seen]
        seen |= found
        yield from (each for each in level if type(each) not in _BUILT_IN)
        level = gc.get_referents(*(e for e in level if type(e) in _BUILT_IN or not _is_an_end(e)))


_BUILT_IN = frozenset({list, tuple, dict, set, frozenset, np.ndarray})


def _is_an_end(obj: Any) -> bool:
    return is_definition(obj) or issubclass(type(obj), logging.Logger | logging.Handler | FrameType)


def holds_model(value: Any) -> bool:
    return any(is_model(each) for each in reachable([value]))
