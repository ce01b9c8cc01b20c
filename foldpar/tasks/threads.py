"""Let a forest use the cores that its task was given, as it does at a refit."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

_ROWS_PER_THREAD = 1500  # the smaller a tree, the more of its time is in Python


def threads_for_trees(n_rows: int) -> int:
    """That the compiled builder can keep busy."""
    return 2 + n_rows // _ROWS_PER_THREAD


@contextlib.contextmanager
def using_threads(model: Any, n_threads: int, n_rows: int) -> Iterator[None]:
    """Around a fit. The trees are the same, and `n_jobs` is None again afterwards."""
    while isinstance(model, Pipeline) and model.steps:
        model = model.steps[-1][1]
    kind = type(model)
    is_forest = kind.__module__.startswith("sklearn.ensemble.") and kind.__name__.startswith(
        ("RandomForest", "ExtraTrees")
    )
    if not is_forest or n_threads == 1 or n_rows < _ROWS_PER_THREAD or model.n_jobs:
        yield
        return
    unset, model.n_jobs = model.n_jobs, min(n_threads, threads_for_trees(n_rows))
    try:
        yield
    finally:
        model.n_jobs = unset
