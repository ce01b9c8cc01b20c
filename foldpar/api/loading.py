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

    Examples
    --------
    >>> import tempfile, foldpar
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     executor = foldpar.Executor(checkpoint=folder)
    ...     _ = foldpar.cross_validate(GaussianNB(), X, y, executor=executor)
    ...     (run,) = load(folder)
    >>> run.title, round(run.result().mean, 3)
    ('GaussianNB', 0.953)
    """
    return list(map(StoredRun, read_runs(Path(directory).expanduser())))
