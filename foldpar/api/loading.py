"""`load`."""

from __future__ import annotations

import os
from pathlib import Path

from foldpar.checkpoint.reading import read_runs
from foldpar.results.stored_run import StoredRun


def load(directory: str | os.PathLike[str]) -> list[StoredRun]:
    """Read the runs of a checkpoint, with no data or script at hand, also while one is going.

    Scores and histories involve no pickle. Reading a fold's `kept` loads one, which can run code.

    Returns
    -------
    list of StoredRun
        The latest last. Each has `title`, `to_frame()` and `result(i=None)`, a `CVResult`.
    """
    return list(map(StoredRun, read_runs(Path(directory).expanduser())))
