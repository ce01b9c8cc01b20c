"""Paths that come from another machine, which may have another kind."""

import ntpath
import os
import posixpath
import re
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

_OF_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def is_absolute(text: str) -> bool:
    return text[:1] == "/" or bool(text[1:2] in (":", "\\") and _OF_WINDOWS.match(text))


def parsed(absolute: str) -> PurePath:
    """In its own machine's way, and without `..`."""
    if _OF_WINDOWS.match(absolute):
        return PureWindowsPath(ntpath.normpath(absolute))
    return PurePosixPath(posixpath.normpath(absolute))


def copy_under(folder: str, original: PurePath) -> str:
    """A drive becomes a folder there."""
    drive = re.sub(r"\W+", "-", original.drive).strip("-")
    return os.fspath(Path(folder, drive, *original.parts[1:]))
