"""Temporary folders that do not outlast a program, even one that is killed."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path

from foldpar.stored_names import stored


def scratch_path(parent: str | None = None) -> Path:
    """A new name. Nothing is created."""
    return Path(parent or tempfile.gettempdir(), f"foldpar-{uuid.uuid4().hex[:16]}").absolute()


def create(path: Path) -> None:
    from foldpar.internals.joblib import resource_tracker

    resource_tracker.register(str(path), "folder")
    path.mkdir(mode=0o700, parents=True)


def remove(path: Path) -> None:
    """Also one that a worker of this process created."""
    if path.exists():
        from foldpar.internals.joblib import resource_tracker

        shutil.rmtree(path, ignore_errors=True)
        resource_tracker.unregister(str(path), "folder")


@stored
class TemporaryFolder:
    """It lasts as long as this object. Its pickle holds its files."""

    def __init__(self, files: dict[str, bytes | None] | None = None) -> None:
        create(root := scratch_path())
        self.path = root
        weakref.finalize(self, _remove_if_own, root, os.getpid())
        for name, content in (files or {}).items():
            if content is None:
                (root / name).mkdir()
            else:
                (root / name).write_bytes(content)

    def __reduce__(self) -> tuple[object, ...]:
        inside = (each for each in sorted(self.path.rglob("*")) if each.exists())
        files = {
            each.relative_to(self.path).as_posix(): None if each.is_dir() else each.read_bytes()
            for each in inside
        }
        return TemporaryFolder, (files,)


def _remove_if_own(path: Path, process: int) -> None:
    if os.getpid() == process:  # and not a forked copy of it
        remove(path)
