"""The caller's copy of a fit's folder. Each save is a new folder, linked to the one before."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path

from foldpar.records import Files
from foldpar.system import system

FOLDERS = "folders"  # in a checkpoint's directory
_INCOMING = "incoming"
_FINAL = "final-"


class SavedFolders:
    """Of one fit, under `root`. With `is_durable`, a save is on the disk before it counts."""

    def __init__(self, root: Path, *, is_durable: bool) -> None:
        self.root, self._is_durable = root, is_durable

    def receive(self, digest: str, offset: int, data: bytes) -> None:
        (self.root / _INCOMING).mkdir(parents=True, exist_ok=True)
        with open(self.root / _INCOMING / digest, "ab" if offset else "wb") as file:
            file.write(data)

    def read(self, save: str, name: str, offset: int, size: int) -> bytes:
        with open(self.root / save / name, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def sources(self, files: Files, before: str | None, its_files: Files) -> dict[str, Path | None]:
        """For each digest, where its content is; None if it is not here."""
        old = {
            entry.content: self.root / (before or "") / name for name, entry in its_files.items()
        }
        found = {}
        for entry in (each for each in files.values() if each.size):
            places = (self.root / _INCOMING / entry.content, old.get(entry.content))
            found[entry.content] = next((p for p in places if p and entry.matches(p)), None)
        return found

    def assemble(self, files: Files, sources: dict[str, Path | None], *, is_final: bool) -> str:
        """Returns the name of the new folder."""
        folder = self.root / f"{_FINAL if is_final else 'saved-'}{uuid.uuid4().hex[:12]}"
        folder.mkdir(parents=True)
        linked = set()
        for name, entry in files.items():
            source = sources[entry.content] if entry.size else None
            if source is None:
                entry.create(folder / name)
            elif entry.content in linked:  # twins must not be one file
                shutil.copyfile(source, folder / name)
            else:
                _link(source, folder / name)
                linked.add(entry.content)
            if source and self._is_durable:
                system.sync(folder / name)
            entry.finish(folder / name)
        if self._is_durable:
            for path in {self.root, folder, *((folder / name).parent for name in files)}:
                system.sync(path)
        return folder.name

    def drop_incoming(self) -> None:
        shutil.rmtree(self.root / _INCOMING, ignore_errors=True)

    def tidy(self, *kept: str | None) -> None:
        """Remove all else, but for results: another run may have made one here."""
        for path in self.root.glob("*"):
            if path.name not in kept and not path.name.startswith(_FINAL):
                shutil.rmtree(path, ignore_errors=True)


def is_whole(folder: Path, files: Files) -> bool:
    return all(entry.matches(folder / name) for name, entry in files.items() if entry.size)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no links
        shutil.copyfile(source, target)
