"""An object packed once, named by its content, and opened wherever it is needed."""

from __future__ import annotations

import hashlib
import io
import mmap
import os
import pickle
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from foldpar.project.importer import importer
from foldpar.project.ownership import is_tame
from foldpar.transport.kinds import is_sentinel
from foldpar.transport.pickling import Pickler, counterpart, importable_address
from foldpar.transport.unpicklable import unpicklable_error

OWN_FRAME_BYTES = 2**16  # buffers this large are mapped, not copied
ALIGNMENT = 64  # of the frames in a file

Frames = Sequence[bytes | memoryview]


class Manifest(NamedTuple):
    """What is known of a payload without unpickling it."""

    user_code: bool
    libraries: list[str]

    @property
    def is_tame(self) -> bool:
        return not self.user_code and all(map(is_tame, self.libraries))


class Payload:
    """Something that tasks need. It is packed only if it has to travel."""

    def __init__(
        self,
        content: Any,
        name: str,  # for error messages
        *,
        code: object = None,  # a part that counts as the user's code, whatever its type
        asks_for_gpu: bool = False,  # through a parameter, where its libraries do not show it
        stands_alone: bool = False,  # no code travels beside it
    ) -> None:
        self.content, self.asks_for_gpu = content, asks_for_gpu
        self._name, self._code, self._stands_alone = name, code, stands_alone
        self.definitions: dict[int, Any] = {}  # by token, once it is packed
        self.modules: set[str] = set()

    @classmethod
    def of_frames(cls, frames: Frames) -> Payload:
        payload = cls(None, "")
        payload.frames = frames
        return payload

    @cached_property
    def frames(self) -> Frames:
        """The manifest, the pickle, then its large buffers."""
        pickler = PayloadPickler() if self._stands_alone else _TokenPickler()
        if isinstance(pickler, _TokenPickler):
            self.definitions = pickler.definitions
            if self._code is not None:
                pickler.known[id(self._code)] = pickler.leave_out(self._code)
        try:
            pickler.dump(self.content)
        except Exception as error:
            raise unpicklable_error({self._name: self.content}, error) from error
        self.modules = pickler.modules
        manifest = Manifest(bool(self.definitions or self.modules), sorted(pickler.libraries))
        return [pickle.dumps(manifest), pickler.body.getvalue(), *pickler.buffers]

    @cached_property
    def manifest(self) -> Manifest:
        manifest: Manifest = pickle.loads(self.frames[0])
        return manifest

    @cached_property
    def nbytes(self) -> int:
        return sum(map(len, self.frames))

    @cached_property
    def token(self) -> str:
        """Names it by its content."""
        hasher = hashlib.sha256(repr([len(frame) for frame in self.frames]).encode())
        for frame in self.frames:
            hasher.update(frame)
        return hasher.hexdigest()


class MappedPayload(Payload):
    """A worker's view of a payload's file, whose descriptor it takes over."""

    def __init__(self, token: str, descriptor: int, sizes: list[int]) -> None:
        self.token, self._descriptor, self._sizes = token, descriptor, sizes
        weakref.finalize(self, os.close, descriptor)
        self.frames = self._map(mmap.ACCESS_READ)

    @cached_property
    def content(self) -> Any:
        """For every fold to share. Its large arrays are read-only."""
        return pickle.loads(self.frames[1], buffers=self.frames[2:])

    def private_buffers(self) -> list[memoryview]:
        return self._map(mmap.ACCESS_COPY)[2:] if len(self._sizes) > 2 else []

    def _map(self, access: int) -> list[memoryview]:
        whole = memoryview(mmap.mmap(self._descriptor, 0, access=access))
        frames, start = [], 0
        for size in self._sizes:
            frames.append(whole[start : start + size])
            start += size + -size % ALIGNMENT
        return frames


class PayloadPickler(Pickler):
    def __init__(self) -> None:
        self.body = io.BytesIO()
        self.buffers: list[memoryview] = []
        super().__init__(self.body, buffer_callback=setting_aside(self.buffers))

    def reduce_path(self, path: PurePath) -> Any:
        """A worker's system may have another kind."""
        if not isinstance(path, Path):
            return NotImplemented
        return _local, (str(path) if path.is_absolute() else path.as_posix(),)


def _local(path: str) -> Path:
    return Path(importer.local_path(path))


def setting_aside(buffers: list[memoryview]) -> Any:
    """A pickler's `buffer_callback`, which leaves small buffers in the pickle."""

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < OWN_FRAME_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    return stays_in_band


class _TokenPickler(PayloadPickler):
    """Names the user's definitions by token. They travel apart, once for all payloads."""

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
