"""An object packed once, named by its content, and opened wherever it is needed."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from foldpar.project.importer import importer
from foldpar.project.ownership import is_tame
from foldpar.transport.kinds import is_sentinel
from foldpar.transport.pickling import Pickler, counterpart, importable_address
from foldpar.transport.unpicklable import unpicklable_error

OWN_FRAME_BYTES = 2**16  # buffers this large are mapped, not copied


class Label(NamedTuple):
    """What is known of a parcel without opening it."""

    user_code: bool
    libraries: list[str]

    @property
    def is_tame(self) -> bool:
        return not self.user_code and all(map(is_tame, self.libraries))


class Parcel:
    """Frames of bytes: the label, the pickle, then its large buffers."""

    def __init__(self, frames: Sequence[Any]) -> None:
        self.frames = frames

    @cached_property
    def label(self) -> Label:
        label: Label = pickle.loads(self.frames[0])
        return label

    @cached_property
    def nbytes(self) -> int:
        return sum(map(len, self.frames))

    @cached_property
    def token(self) -> str:
        hasher = hashlib.sha256(repr([len(frame) for frame in self.frames]).encode())
        for frame in self.frames:
            hasher.update(frame)
        return hasher.hexdigest()

    @cached_property
    def content(self) -> Any:
        """The object, for every fold to share. Its large arrays are read-only."""
        return pickle.loads(self.frames[1], buffers=self.frames[2:])

    def private_buffers(self) -> Sequence[Any]:
        return [bytearray(frame) for frame in self.frames[2:]]


class ParcelPickler(Pickler):
    def __init__(self) -> None:
        self.body = io.BytesIO()
        self.buffers: list[memoryview] = []
        super().__init__(self.body, buffer_callback=setting_aside(self.buffers))

    def reduce_path(self, path: PurePath) -> Any:
        return (_local, (type(path), str(path))) if path.is_absolute() else NotImplemented


def _local(kind: type, path: str) -> Any:
    return kind(importer.local_path(path))


def setting_aside(buffers: list[memoryview]) -> Any:
    """A pickler's `buffer_callback`, which leaves small buffers in the pickle."""

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < OWN_FRAME_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    return stays_in_band


class _CargoPickler(ParcelPickler):
    """Names the user's definitions by token. They travel apart, once for all cargo."""

    def __init__(self) -> None:
        super().__init__()
        self.definitions: dict[int, Any] = {}

    def reduce_own(self, obj: Any) -> Any:
        if is_sentinel(obj) and importable_address(obj):
            return super().reduce_own(obj)
        return self.leave_out(obj)

    def leave_out(self, obj: Any) -> Any:
        self.definitions[id(obj)] = obj
        return counterpart, (id(obj),)


@dataclass(eq=False)
class Cargo:
    """Something that tasks need. It is packed only if it has to travel."""

    content: Any
    name: str  # for error messages
    code: Any = None  # a part that counts as the user's code, whatever its type
    asks_for_gpu: bool = False  # through a parameter, where its libraries do not show it
    stands_alone: bool = False  # no code travels beside it

    def __post_init__(self) -> None:
        self.definitions: dict[int, Any] = {}  # by token, once it is packed
        self.modules: set[str] = set()

    @cached_property
    def parcel(self) -> Parcel:
        pickler = ParcelPickler() if self.stands_alone else _CargoPickler()
        if isinstance(pickler, _CargoPickler):
            self.definitions = pickler.definitions
            if self.code is not None:
                pickler.known[id(self.code)] = pickler.leave_out(self.code)
        try:
            pickler.dump(self.content)
        except Exception as error:
            raise unpicklable_error({self.name: self.content}, error) from error
        self.modules = pickler.modules
        label = Label(bool(self.definitions or self.modules), sorted(pickler.libraries))
        return Parcel([pickle.dumps(label), pickler.body.getvalue(), *pickler.buffers])


class Unpacked(NamedTuple):
    """Stands in for a parcel in the caller, where the object itself is at hand."""

    content: Any
