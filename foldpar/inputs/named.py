"""Files that strings name. A native reader, such as pyarrow's, opens them unseen."""

from __future__ import annotations

import functools
import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from foldpar.project.ownership import is_of_the_system

_COLUMNAR = (".arrow", ".feather", ".ipc", ".mdb", ".orc", ".parquet", ".tfrecord")
_MOST_SEARCHED = 100_000  # entries of a folder that a mere setting names


def files_named_by(strings: Iterable[str], *, is_data: bool) -> list[str]:
    """Of a folder in the data, every file counts. Other folders may be for output, so of those
    only the formats count that are always read natively."""
    here, files = set(os.listdir()), []
    is_folder = functools.cache(lambda path: os.path.isdir(path) and not is_of_the_system(path))
    for text in strings:
        if text.startswith(("~/", f"~{os.sep}")):
            text = os.path.expanduser(text)
        folder = os.path.dirname(text)
        is_near = is_folder(folder) if folder else text in here
        if "*" in text and os.path.splitext(text)[1] in (*_COLUMNAR, ".csv"):
            files += glob.glob(text, recursive=True)
        elif is_near and os.path.isfile(text):
            files += [text] * (os.path.getsize(text) > 0)  # an empty one is a lock or a flag
        elif is_near and is_folder(text) and not Path.cwd().is_relative_to(os.path.abspath(text)):
            is_whole = is_data and folder  # a mere word may be a class, or a column's name
            inside = itertools.islice(_files_under(text), None if is_whole else _MOST_SEARCHED)
            files += (each for each in inside if is_whole or each.endswith(_COLUMNAR))
    return sorted(files)


def _files_under(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if not each.startswith(".")]
        yield from (os.path.join(parent, name) for name in names if not name.startswith("."))
