"""Run a search's candidates, all at once or as a race."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from foldpar.api.run import Run
from foldpar.engine.job import Plan, Records, Wave
from foldpar.records import FoldRecord
from foldpar.stats import racing
from foldpar.stats.scheme import Scheme
from foldpar.tasks.job import Job


def check_race(splitter: Any, scheme: Scheme) -> None:
    if scheme.kind == "time-ordered":
        raise ValueError(
            "race=True judges candidates by their first folds, which says little of later ones "
            "when folds are in time order. Use race=False."
        )
    if type(splitter) in (KFold, StratifiedKFold) and not splitter.shuffle:
        warnings.warn(
            "race=True judges candidates by their first folds, and these folds are not shuffled. "
            f"If the order of rows means anything, use {type(splitter).__name__}(shuffle=True).",
            stacklevel=4,
        )


def race(run: Run, job: Job, metric: str | None, sign: int = 1) -> Plan[Records]:
    """The records of each candidate up to the fold after which it was dropped.

    Idle workers run ahead, but no decision reads a later fold, so their number changes nothing.
    """
    n_splits = len(job.splits)
    merits = np.full((len(job.candidates), n_splits), np.nan)
    live = np.arange(len(job.candidates))
    records: Records = {}
    done = 0
    while done < n_splits:
        alive = set(live.tolist())
        n_groups = sum(any(alive.intersection(part) for part in group) for group in job.groups)
        ahead = max(racing.FIRST_LOOK - done, _folds_that_fill(run.n_slots, n_groups))
        splits = range(done, n_splits if len(live) == 1 else min(done + ahead, n_splits))
        found = yield Wave(job, live.tolist(), splits)
        for index in splits:
            for candidate in live.tolist():
                record = records[candidate, index] = found[candidate, index]
                merits[candidate, index] = sign * _score(record, metric)
            live = live[racing.survivors(merits[live, : index + 1], n_splits)]
        done = splits.stop
    return records


def _score(record: FoldRecord, metric: str | None) -> float:
    name = metric or next(iter(record.scores))
    return math.nan if record.has_failed(name) else record.scores.get(name, math.nan)


def _folds_that_fill(n_slots: int, n_groups: int) -> int:
    """Enough folds that few slots stand idle while the last tasks of a round finish."""
    for n_folds in range(1, n_slots):
        n_tasks = n_folds * n_groups
        if n_tasks >= 0.8 * n_slots * math.ceil(n_tasks / n_slots):
            return n_folds
    return n_slots
