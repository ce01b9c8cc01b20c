"""What a search keeps in its Optuna study, and finds there again after a kill."""

from __future__ import annotations

import contextlib
import itertools
import math
import socket
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import psutil
from optuna.trial import FrozenTrial, TrialState

from foldpar.internals.optuna import trial_id
from foldpar.records import FoldRecord, by_metric
from foldpar.types import Params

_MARK = "foldpar"  # an attribute of each trial, and of the study


class StudyLog:
    """`home` names the search within its checkpoint; None without one."""

    def __init__(self, study: optuna.Study, home: str | None) -> None:
        self._study, self._home = study, home
        process = psutil.Process()
        owner = [socket.gethostname(), process.pid, process.create_time()]
        self._mark = {"home": home, "owner": owner}
        trials, last = study.get_trials(deepcopy=False), study.user_attrs.get(_MARK)
        # A kill may also have come between asking for a trial and marking it.
        marks = [(e, e.user_attrs.get(_MARK, None if e.params else last)) for e in trials]
        running = (e for e, mark in marks if e.state == TrialState.RUNNING and self._is_left(mark))
        self.abandoned = [
            (optuna.Trial(study, trial_id(e)), len(e.intermediate_values)) for e in running
        ]
        own = (each for each, mark in marks if home and mark and mark["home"] == home)
        self.n_ended = sum(each.state.is_finished() for each in own)
        study.set_user_attr(_MARK, self._mark)

    def _is_left(self, mark: dict[str, Any] | None) -> bool:
        """Whether a search began it, and is no longer at work on it."""
        if mark is None:
            return False
        host, process, started = mark["owner"]
        if host != socket.gethostname() or mark["owner"] == self._mark["owner"]:
            return self._home is not None and mark["home"] == self._home
        with contextlib.suppress(psutil.Error):
            found = psutil.Process(process)
            return abs(found.create_time() - started) > 1 or found.status() == psutil.STATUS_ZOMBIE
        return True

    def claim(self, trial: optuna.Trial) -> None:
        trial.set_user_attr(_MARK, self._mark)

    @staticmethod
    def note_scores(trial: optuna.Trial, records: list[FoldRecord], metric: str) -> None:
        """Under the names that optuna-integration uses."""
        columns = {"test_score": [each.scores.get(metric, math.nan) for each in records]}
        if all(each.train is not None for each in records):
            columns["train_score"] = [
                by_metric(e.train or 0).get(metric, math.nan) for e in records
            ]
        for name, values in columns.items():
            for index, value in enumerate(values):
                trial.set_user_attr(f"split{index}_{name}", float(value))
        for name in ("fit_time", "score_time"):
            columns[name] = [getattr(each, name) for each in records]
        for name, values in columns.items():
            trial.set_user_attr(f"mean_{name}", float(np.mean(values)))
            trial.set_user_attr(f"std_{name}", float(np.std(values)))


def stored_scores(trial: FrozenTrial, part: str = "test") -> list[float]:
    scores = (trial.user_attrs.get(f"split{index}_{part}_score") for index in itertools.count())
    return list(itertools.takewhile(lambda each: each is not None, scores))


def stored_records(trial: FrozenTrial, params: Params, metric: str | None) -> Iterator[FoldRecord]:
    """Of a trial of an earlier call. Only the deciding metric is known."""
    times = [trial.user_attrs.get(f"mean_{each}_time", math.nan) for each in ("fit", "score")]
    pairs = itertools.zip_longest(
        stored_scores(trial), stored_scores(trial, "train"), fillvalue=math.nan
    )
    for index, pair in enumerate(pairs):
        test, train = ({metric: each} if metric else each for each in pair)
        record = FoldRecord(trial.number, index, test, train, times[0], times[1], params=params)
        yield replace(record, worker="the study", reused=True)


def params_of(trial: FrozenTrial, space: Callable[[Any], Params]) -> Params:
    """As the space gives them, if the trial is one of its own."""
    try:
        return space(optuna.trial.FixedTrial(trial.params, trial.number))
    except (ValueError, KeyError, optuna.TrialPruned):
        return dict(trial.params)
