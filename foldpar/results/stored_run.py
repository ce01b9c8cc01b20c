"""A run as a checkpoint holds it."""

from __future__ import annotations

import math
import time
from statistics import fmean
from typing import TYPE_CHECKING, Any

from foldpar.checkpoint.reading import RunContent
from foldpar.records import FoldRecord, RunSummary
from foldpar.report.document import Document, Grid, Printable, figure
from foldpar.results.cv_result import CVResult, with_all_metrics
from foldpar.results.scales import Scale, labels_of
from foldpar.wording import counted, duration, reported, settings

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_ROWS = 10
_MOST_UNFINISHED = 50


class StoredRun(Printable):
    """One cross-validation or search, finished or not, as `load` found it. It prints as a report.

    Attributes
    ----------
    title : str
    started : float
        When it was last started, in Unix time.
    params : list of dict
        Of each candidate. Values other than numbers, strings and lists are given in words.
    metrics : list of str
    """

    def __init__(self, content: RunContent) -> None:
        self._content, described = content, content.description
        self.title, self.started = described.title, described.started
        self.params = [params for _, params in described.candidates]
        self._stored: list[list[FoldRecord]] = [[] for _ in self.params]
        records = with_all_metrics([content.records[key] for key in sorted(content.records)])
        for record in records:
            self._stored[record.candidate].append(record)
        self.metrics = list(records[0].scores) if records else ["score"]
        scales = described.notes.get("scales", {}).items()
        self._scales = {
            key: Scale(kind, tuple(bounds), name) for key, (kind, bounds, name) in scales
        }
        named = described.notes.get("metric")
        self._metric = named if named in self.metrics else self.metrics[0]

    def result(self, i: int | None = None) -> CVResult:
        """The folds of candidate `i`; by default of the best, among those with the most folds.

        A fold that has not ended scores NaN, and has its history and last saved folder so far.
        Kept objects are unpickled when `kept` is first read.
        """
        described = self._content.description
        candidate = self._ranking()[0] if i is None else range(len(self.params))[i]
        stored, unfinished = self._stored[candidate], self._content.unfinished
        folds = {i: FoldRecord(candidate, i, train=math.nan) for i in described.folds}
        folds |= {index: each for (c, index), (each, _) in unfinished.items() if c == candidate}
        folds |= {each.index: each for each in stored}
        seconds = sum(each.elapsed for each in stored)
        summary = RunSummary("from the checkpoint", 0, seconds, len(folds), len(stored))
        has_train = any(each.train is not None and not each.failure for each in stored)
        records = list(folds.values())
        return CVResult(
            self.title, records, described.scheme, summary, self._scales, train_scores=has_train
        )

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each stored fit."""
        import pandas as pd

        rows = [
            {"candidate": each.candidate, "fold": each.index}
            | {f"param_{name}": value for name, value in (each.params or {}).items()}
            | {f"test_{name}": value for name, value in each.scores.items()}
            | {"fit_time": each.fit_time, "score_time": each.score_time, "steps": len(each.history)}
            | {"failure": each.failure and each.failure.message, "pruned": each.pruned}
            for records in self._stored
            for each in records
            if each.history or not each.pruned
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["candidate", "fold"])

    def _finished(self, candidate: int) -> list[FoldRecord]:
        return [each for each in self._stored[candidate] if not each.pruned]

    def _is_pruned(self, candidate: int) -> bool:
        return any(each.pruned for each in self._stored[candidate])

    def _mean(self, candidate: int, metric: str) -> float:
        return fmean([each.scores[metric] for each in self._finished(candidate)] or [math.nan])

    def _ranking(self) -> list[int]:
        sign = self._content.description.notes.get("sign", 1)

        def rank(candidate: int) -> tuple[float, ...]:
            records, mean = self._finished(candidate), self._mean(candidate, self._metric)
            is_void = math.isnan(mean) or any(each.has_failed(self._metric) for each in records)
            return (
                self._is_pruned(candidate),
                is_void,
                -len(records),
                0 if is_void else -sign * mean,
            )

        return sorted(range(len(self.params)), key=rank)

    def facts(self) -> dict[str, Any]:
        """What `foldpar status --json` prints of it."""
        content = self._content
        candidates = [
            {
                "index": candidate,
                "params": self.params[candidate],
                "n_stored": len(records := self._finished(candidate)),
                "n_failed": sum(bool(each.failure) for each in records),
                "pruned": self._is_pruned(candidate),
                "mean": {metric: self._mean(candidate, metric) for metric in self.metrics},
                "scores": {each.index: each.scores for each in records},
            }
            for candidate in self._ranking()
        ]
        unfinished = [
            {"candidate": candidate, "fold": index, "attempt": fit.attempt, "worker": fit.worker}
            | {"step": len(fit.history), "saved_step": fit.n_saved, "heard": fit.heard}
            | {"latest": fit.history[-1] if fit.history else {}}
            for (candidate, index), (_, fit) in sorted(content.unfinished.items())
        ]
        n_folds = len(content.description.folds)
        return {
            "title": self.title,
            "started": self.started,
            "n_folds": n_folds,
            "n_fits": n_folds * len(self.params),
            "n_stored": sum(each["n_stored"] for each in candidates),
            "n_pruned": sum(each.pruned for each in content.records.values()),
            "n_inner_fits": content.n_inner,
            "n_inner_stored": content.n_inner_stored,
            "candidates": candidates,
            "unfinished": unfinished,
        }

    def _document(self) -> Document:
        facts = self.facts()
        rows = [
            [
                f"{each['n_stored']} of {facts['n_folds']}" + ", pruned" * each["pruned"],
                str(each["n_failed"]),
                *map(figure, each["mean"].values()),
                settings(each["params"]),
            ]
            for each in facts["candidates"][:_MOST_ROWS]
            if each["n_stored"] or each["pruned"]
        ]
        header = [
            "folds",
            "failed",
            *(f"mean {each}" for each in labels_of(self.metrics, self._scales).values()),
            "parameters",
        ]
        counts = [f"{facts['n_stored']:,} of {counted(facts['n_fits'], 'fit')} stored"]
        counts += [f"{facts['n_pruned']:,} pruned"] * bool(facts["n_pruned"])
        if facts["n_inner_fits"]:
            counts += [f"{facts['n_inner_stored']:,} of {facts['n_inner_fits']:,} inner fits"]
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.started))
        return Document(
            f"{self.title}: {', '.join(counts)}; last started {started}",
            Grid(header, rows, ">" * (len(header) - 1) + "<") if rows else [],
            self._unfinished_grid(facts["unfinished"][:_MOST_UNFINISHED]),
        )

    def _unfinished_grid(self, fits: list[dict[str, Any]]) -> Grid | list[str]:
        header = ["unfinished fold", "step", "saved", "last heard", "latest report", "parameters"]
        rows = [
            [
                *(str(each[name]) for name in ("fold", "step", "saved_step")),
                f"{duration(max(time.time() - each['heard'], 0))} ago",
                reported(each["latest"]),
                settings(self.params[each["candidate"]]),
            ]
            for each in fits
        ]
        return Grid(header, rows, ">>>><<") if rows else []
