"""A parcel in a nameless file, which workers map. It vanishes with the last process that has it."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

from foldpar import machine
from foldpar.transport.parcel import Parcel

_ALIGNMENT = 64
_SHARED_MEMORY = "/dev/shm"


class ParcelFile:
    """Written once: to shared memory if there is room to spare, else to disk."""

    def __init__(self, token: str, frames: Sequence[Any]) -> None:
        self.token = token
        self.sizes = [len(frame) for frame in frames]
        self.nbytes = sum(self.sizes)
        problems = []
        for folder in self._folders():
            try:
                self.descriptor = _write(folder, frames)
            except OSError as error:
                problems.append(f"{folder}: {error.strerror}")
            else:
                weakref.finalize(self, os.close, self.descriptor)
                return
        raise OSError(
            errno.ENOSPC,
            f"No space on disk for the {self.nbytes / 1e6:,.0f} MB that workers share "
            f"({'; '.join(problems)}). Free some, or set JOBLIB_TEMP_FOLDER to a folder with room.",
        )

    def _folders(self) -> list[str]:
        if chosen := os.environ.get("JOBLIB_TEMP_FOLDER"):
            return [chosen]
        room = shutil.disk_usage(_SHARED_MEMORY).free if os.path.isdir(_SHARED_MEMORY) else 0
        if self.nbytes > 2**24:
            room = min(room, machine.free_memory())
        return [_SHARED_MEMORY] * (room > 2 * self.nbytes) + [tempfile.gettempdir()]


def _write(folder: str, frames: Sequence[Any]) -> int:
    # Not through a map: there, a full disk is a bus error in place of an exception.
    with tempfile.TemporaryFile(dir=folder, prefix="foldpar-") as file:
        for frame in frames:
            file.write(frame)
            file.write(bytes(-len(frame) % _ALIGNMENT))
        file.flush()
        return os.dup(file.fileno())


class MappedParcel(Parcel):
    """A worker's view of a parcel file, whose descriptor it takes over."""

    def __init__(self, descriptor: int, sizes: list[int]) -> None:
        self._descriptor, self._sizes = descriptor, sizes
        weakref.finalize(self, os.close, descriptor)
        super().__init__(self._map(mmap.ACCESS_READ))

    def private_buffers(self) -> Sequence[Any]:
        return self._map(mmap.ACCESS_COPY)[2:] if len(self._sizes) > 2 else []

    def _map(self, access: int) -> list[memoryview]:
        whole = memoryview(mmap.mmap(self._descriptor, 0, access=access))
        frames, start = [], 0
        for size in self._sizes:
            frames.append(whole[start : start + size])
            start += size + -size % _ALIGNMENT
        return frames
