"""A payload in a nameless file, which workers map. It vanishes with its last user."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import weakref

from foldpar import machine
from foldpar.transport.payload import ALIGNMENT, Frames

_SHARED_MEMORY = "/dev/shm"


class PayloadFile:
    """Written once: to shared memory if there is room to spare, else to disk."""

    def __init__(self, token: str, frames: Frames) -> None:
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


def _write(folder: str, frames: Frames) -> int:
    # Not through a map: there, a full disk is a bus error in place of an exception.
    with tempfile.TemporaryFile(dir=folder, prefix="foldpar-") as file:
        for frame in frames:
            file.write(frame)
            file.write(bytes(-len(frame) % ALIGNMENT))
        file.flush()
        return os.dup(file.fileno())
