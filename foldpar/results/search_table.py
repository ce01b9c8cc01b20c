"""The results of a search: scikit-learn's `cv_results_`, and what foldpar adds."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import rankdata

from foldpar.records import FoldRecord, NoScoreError, RunSummary, by_metric
from foldpar.report import searches
from foldpar.report.document import Document
from foldpar.results.cv_result import CVResult, Scale, with_all_metrics
from foldpar.stats.scheme import Scheme
from foldpar.stats.selection import corrected_score
from foldpar.stored_names import stored


@stored
@dataclass
class SearchTable:
    """A fit that a race made needless has no record; one that was pruned has."""

    title: str
    candidates: list[dict[str, Any]]
    records: dict[tuple[int, int], FoldRecord]
    scheme: Scheme
    run: RunSummary
    scales: dict[str, Scale] = field(default_factory=dict)
    train_scores: bool = False
    is_race: bool = False
    sign: int = 1  # -1 where lower scores are better
    metric: str = ""  # the one that decides
    best: int | None = None
    is_adaptive: bool = False  # later candidates were chosen by the scores of earlier ones
    prunes: bool = False

    def __post_init__(self) -> None:
        keys = sorted(self.records)
        self.records = dict(
            zip(keys, with_all_metrics([self.records[k] for k in keys]), strict=True)
        )
        first = next(iter(self.records.values()))
        self.metrics, self.is_multimetric = list(first.scores), isinstance(first.test, dict)
        self.metric = self.metric if self.metric in self.metrics else self.metrics[0]

    @property
    def fit_seconds(self) -> float:
        return sum(each.elapsed for each in self.records.values())

    def _matrix(self, values: list[Any], missing: float = math.nan) -> np.ndarray:
        """One value for each record, as candidates by splits."""
        matrix = np.full((len(self.candidates), self.scheme.n_splits), missing)
        matrix[tuple(np.transpose(list(self.records)))] = values
        return matrix

    def scores(self, metric: str, part: str = "test") -> np.ndarray:
        records = self.records.values()
        return self._matrix([by_metric(getattr(each, part))[metric] for each in records])

    def n_folds_run(self) -> np.ndarray:
        return self._matrix([not each.pruned for each in self.records.values()], 0).sum(axis=1)

    @property
    def has_pruned(self) -> bool:
        return any(each.pruned for each in self.records.values())

    def cv_results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name in ("fit_time", "score_time"):
            times = self._matrix([getattr(each, name) for each in self.records.values()])
            ended = np.ma.MaskedArray(
                times, self._matrix([e.pruned for e in self.records.values()], 1)
            )
            results[f"mean_{name}"] = ended.mean(axis=1).filled(math.nan)
            results[f"std_{name}"] = ended.std(axis=1).filled(math.nan)
        results |= _parameter_columns(self.candidates)
        results["params"] = self.candidates
        for metric in self.metrics:
            for part in ("test", "train") if self.train_scores else ("test",):
                results |= self._score_columns(metric, part)
        if self.is_race or self.prunes or self.has_pruned:
            results["n_folds_run"] = self.n_folds_run()
            results["dropped"] = results["n_folds_run"] < self.scheme.n_splits
        return results

    def _score_columns(self, metric: str, part: str) -> dict[str, np.ndarray]:
        scores, key = self.scores(metric, part), f"{part}_{metric}"
        columns = {f"split{index}_{key}": column for index, column in enumerate(scores.T)}
        with np.errstate(invalid="ignore"):
            means = columns[f"mean_{key}"] = scores.mean(axis=1)
            columns[f"std_{key}"] = scores.std(axis=1)
        if not np.isfinite(means[self.n_folds_run() == self.scheme.n_splits]).all():
            warnings.warn(f"One or more of the {part} scores are non-finite: {means}", stacklevel=2)
        if part == "test":
            columns[f"rank_{key}"] = self._ranks(metric, means)
        return columns

    def _ranks(self, metric: str, means: np.ndarray) -> np.ndarray:
        merits = means * (self.sign if metric == self.metric else 1)
        failed = self._has_failed(metric)
        if not np.isnan(merits[~failed]).all() and failed[merits == np.nanmax(merits)].any():
            merits[failed] = np.nan  # an `error_score` of 0 would beat every negative score
        ranks = rankdata(-merits, method="min", nan_policy="omit")
        last = np.count_nonzero(~np.isnan(merits)) + 1
        return np.where(np.isnan(ranks), last, ranks).astype(np.int32)

    def _has_failed(self, metric: str) -> np.ndarray:
        failed = [each.has_failed(metric) for each in self.records.values()]
        return np.asarray(self._matrix(failed, 0).any(axis=1))

    def require_a_score(self, results: dict[str, Any], metrics: list[str]) -> None:
        if all(np.isnan(results[f"mean_test_{metric}"]).all() for metric in metrics):
            failures = [each.failure for each in self.records.values() if each.failure]
            cause = failures[0].message if failures else "the metric is undefined on some fold"
            cause = "every setting was pruned" if self.has_pruned and not failures else cause
            raise NoScoreError(
                f"No candidate has a score: mean_test_{metrics[0]} is NaN for all of them. The "
                f"first cause: {cause}",
                self.records.values(),
            )

    def corrected_score(self) -> float:
        """NaN unless the folds are exchangeable, and the candidates were fixed in advance.

        Pruning makes the choice before there are scores to resample.
        """
        if self.is_adaptive or self.has_pruned or self.scheme.is_time_ordered:
            return math.nan
        scores = self.scores(self.metric)[~self._has_failed(self.metric)]
        return self.sign * corrected_score(self.sign * scores, self.scheme.n_repeats)

    def result(self, index: int | None) -> CVResult:
        if index is None and self.best is None:
            raise ValueError("With several metrics and refit=False, no candidate is the best.")
        candidate = range(len(self.candidates))[self.best if index is None else index]  # type: ignore[index]
        params, nothing = self.candidates[candidate], dict.fromkeys(self.metrics, math.nan)
        folds = [
            self.records.get((candidate, split))
            or FoldRecord(candidate, split, nothing, nothing, params=params)
            for split in range(self.scheme.n_splits)
        ]
        options = {"train_scores": self.train_scores}
        return CVResult(self.title, folds, self.scheme, self.run, self.scales, **options)

    def document(self, results: dict[str, Any]) -> Document:
        corrected = self.corrected_score()
        records = list(self.records.values())
        return searches.describe(
            self.title,
            results,
            self.metrics,
            self.metric,
            corrected,
            records,
            self.scheme,
            self.run,
        )


def _parameter_columns(candidates: list[dict[str, Any]]) -> dict[str, np.ma.MaskedArray]:
    columns = {}
    for name in dict.fromkeys(name for params in candidates for name in params):
        given = {index: params[name] for index, params in enumerate(candidates) if name in params}
        is_numeric = all(
            isinstance(each, int | float | np.number | np.bool_) for each in given.values()
        )
        dtype = np.array(list(given.values())).dtype if is_numeric else object
        values, mask = np.empty(len(candidates), dtype), np.ones(len(candidates), bool)
        for index, value in given.items():
            values[index], mask[index] = value, False
        columns[f"param_{name}"] = np.ma.MaskedArray(values, mask)
    return columns
