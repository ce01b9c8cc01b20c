"""A stamp says what an input was like, so that a later run can tell whether it has changed."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from foldpar.project.sources import digest_of_source

_LARGEST_HASHED = 2**22
_MOST_HASHED = 1000
_MISSING = "missing"
_NOUNS = {"variable": "environment variable", "pattern": "list of files", "folder": "folder"}

# "data" is a file that X or y names; "module" is one that a fit imported.
Kind = Literal["file", "data", "module", "folder", "pattern", "variable", "arguments"]


class Input(NamedTuple):
    kind: Kind
    name: str
    stamp: str
    is_on_cluster: bool = False

    def __str__(self) -> str:
        if self.kind == "arguments":
            return "the command line"
        return f"the {_NOUNS.get(self.kind, 'file')} {self.name}"


class Stamper:
    """The first small files go by their content, so that writing one again changes nothing."""

    def __init__(self) -> None:
        self._n_hashed = 0

    def __call__(self, kind: Kind, name: str) -> str:
        self._n_hashed += kind in ("file", "data")
        return stamp_of(kind, name, by_content=self._n_hashed <= _MOST_HASHED)


def stamp_of(kind: Kind, name: str, *, by_content: bool = False) -> str:
    try:
        if kind == "variable":
            return digest_of_variable(name, os.environ.get(name))
        if kind == "arguments":
            return _digest(list.__getitem__(sys.argv, slice(1, None)))
        if kind == "module":
            return _digest(digest_of_source(Path(name).read_bytes()))
        if kind == "folder":
            return _digest_of_names(os.listdir(name))
        if kind == "pattern":
            return _digest_of_names(map(os.path.basename, glob.glob(name, recursive=True)))
        status = os.stat(name)
        if by_content and status.st_size <= _LARGEST_HASHED:
            return _digest(Path(name).read_bytes())
        return f"{status.st_size} {status.st_mtime_ns}"
    except (OSError, SyntaxError, ValueError):
        return _MISSING


def digest_of_variable(name: str, value: str | None) -> str:
    return _digest((name, value))  # never the value: it may be a secret


def _digest_of_names(names: Iterable[str]) -> str:
    return _digest(sorted(each for each in names if not each.startswith((".", "__pycache__"))))


def _digest(content: object) -> str:
    raw = content if isinstance(content, bytes) else ascii(content).encode()
    return hashlib.sha256(raw).hexdigest()[:32]


def first_changed(inputs: Iterable[Input], folder: str = "") -> int | None:
    """The position of the first that is not as it was stamped. Paths start from `folder`."""
    folder = folder if os.path.isdir(folder) else ""
    for position, (kind, name, stamp, _) in enumerate(inputs):
        path = name if kind == "variable" else os.path.join(folder, name)
        if stamp_of(kind, path, by_content=" " not in stamp) != stamp:
            return position
    return None


def first_changed_in(text: str, folder: str) -> int | None:
    """For a cluster, whose scheduler would take lists apart."""
    return first_changed(json.loads(text), folder)
