"""Optuna's private names. They take its objects, so Optuna is not imported here."""

import contextlib
from collections.abc import Iterator
from typing import Any


def trial_id(frozen: Any) -> int:
    return int(frozen._trial_id)


def suggest(trial: Any, name: str, distribution: Any) -> Any:
    return trial._suggest(name, distribution)


@contextlib.contextmanager
def stoppable(study: Any) -> Iterator[None]:
    """Callbacks and samplers may call `study.stop()`, as they may inside `optimize`."""
    before = study._thread_local.in_optimize_loop
    study._stop_flag, study._thread_local.in_optimize_loop = False, True
    try:
        yield
    finally:
        study._thread_local.in_optimize_loop = before


def is_stopped(study: Any) -> bool:
    return bool(study._stop_flag)
