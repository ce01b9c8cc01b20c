"""Run a search's candidates as a race."""

from __future__ import annotations

import itertools
import logging
import math
import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from foldpar.engine.plans import Cancel, FirstDone, Future, Plan, Records, Submitter
from foldpar.records import FoldRecord
from foldpar.stats import racing
from foldpar.stats.scheme import Scheme
from foldpar.tasks.job import Job

_log = logging.getLogger("foldpar")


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


def trials_may_race(scheme: Scheme) -> bool:
    """They race unless told not to, so splits that allow no race are no error."""
    if scheme.kind == "time-ordered":
        _log.info("Trials do not race: early folds say little of later ones in time.")
    return scheme.kind != "time-ordered"


def race(job: Job, submit: Submitter, n_slots: int, metric: str | None, sign: int) -> Plan[Records]:
    """The records of each candidate up to the fold after which it was dropped.

    Idle workers run ahead, but no decision reads a later fold, so their number changes nothing.
    """
    n_splits = len(job.splits)
    merits = np.full((len(job.candidates), n_splits), np.nan)
    live, futures = list(range(len(job.candidates))), list[Future]()  # one for each split
    records: Records = {}
    for index in range(n_splits):
        alive = set(live)
        n_bundles = sum(any(map(alive.intersection, bundle)) for bundle in job.bundles)
        ahead = max(racing.FIRST_LOOK - index, _folds_that_fill(n_slots, n_bundles))
        if splits := range(
            len(futures), min(n_splits if len(live) == 1 else index + ahead, n_splits)
        ):
            futures += [(yield submit(live, splits))] * len(splits)
        found = (yield FirstDone([futures[index]])).result
        for candidate in live:
            record = records[candidate, index] = found[candidate, index]
            merits[candidate, index] = sign * _score(record, metric)
        live = [each for each in live if not records[each, index].pruned]
        live = list(itertools.compress(live, racing.survivors(merits[live, : index + 1], n_splits)))
        if not live:
            break
        for future in dict.fromkeys(futures[index + 1 :]) if len(live) < len(alive) else ():
            yield Cancel(future, alive - set(live))
    return records


def _score(record: FoldRecord, metric: str | None) -> float:
    name = metric or next(iter(record.scores))
    return math.nan if record.has_failed(name) else record.scores.get(name, math.nan)


def _folds_that_fill(n_slots: int, n_bundles: int) -> int:
    """Enough folds that few slots stand idle while the last tasks of a round finish."""
    for n_folds in range(1, n_slots):
        n_tasks = n_folds * n_bundles
        if n_tasks >= 0.8 * n_slots * math.ceil(n_tasks / n_slots):
            return n_folds
    return n_slots
