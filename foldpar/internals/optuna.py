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


def forget_study(sampler: Any) -> None:
    """A sampler that has been used keeps what it learnt of that study's space."""
    for part in vars(sampler).values():
        if hasattr(part, "_study_id") and hasattr(part, "_include_pruned"):
            part.__init__(part._include_pruned)
