"""An object packed once, named by its content, and opened wherever it is needed."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from foldpar.transport.pickling import CodePickler, unpicklable_error
from foldpar.transport.user_code import Source, sources_of

_OWN_FRAME_BYTES = 2**16  # buffers this large are mapped, not copied


class Label(NamedTuple):
    """What is known of a parcel without opening it."""

    fresh: bool  # each fold needs its own copy
    user_code: bool
    sources: dict[str, Source]
    libraries: list[str]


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

    def open(self) -> Any:
        """The object: a private copy if the label says so, else one that every fold shares."""
        if self.label.fresh:
            return pickle.loads(self.frames[1], buffers=self._private_buffers())
        return self._shared

    @cached_property
    def _shared(self) -> Any:
        return pickle.loads(self.frames[1], buffers=self.frames[2:])

    def _private_buffers(self) -> Sequence[Any]:
        return [bytearray(frame) for frame in self.frames[2:]]


@dataclass(eq=False)
class Cargo:
    """Something that tasks need. It is packed only if it has to travel or be copied."""

    content: Any
    name: str  # for error messages
    fresh: bool = False  # copy it for each fold even if it holds none of the user's code
    inert: bool = False  # known to hold numbers and text alone
    asks_for_gpu: bool = False  # through a parameter, where its libraries do not show it

    @cached_property
    def parcel(self) -> Parcel:
        try:
            return self._pack(by_name=False)
        except Exception:
            pass  # a module with, say, a global lock can still be imported afresh
        try:
            return self._pack(by_name=True)
        except Exception as error:
            raise unpicklable_error(self.content, self.name, error) from error

    def _pack(self, *, by_name: bool) -> Parcel:
        buffers: list[memoryview] = []

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _OWN_FRAME_BYTES:
                return True
            buffers.append(buffer.raw())
            return False

        body = io.BytesIO()
        pickler = CodePickler(body, by_name=by_name, buffer_callback=stays_in_band)
        pickler.dump(self.content)
        sources, libraries = sources_of(pickler.imports)
        fresh = self.fresh or pickler.holds_copies
        label = Label(
            fresh, pickler.holds_user_code, sources, sorted(libraries | pickler.libraries)
        )
        return Parcel([pickle.dumps(label), body.getvalue(), *buffers])


class Unpacked:
    """Stands in for a parcel where the object itself is at hand."""

    label = Label(fresh=False, user_code=False, sources={}, libraries=[])

    def __init__(self, content: Any) -> None:
        self._content = content

    def open(self) -> Any:
        return self._content
