"""The results of a search: scikit-learn's `cv_results_`, and what foldpar adds."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from foldpar.records import FoldRecord, NoScoreError, RunSummary, by_metric
from foldpar.report import searches
from foldpar.report.document import Document, figure, scheme_text
from foldpar.results.cv_result import CVResult, with_all_metrics
from foldpar.results.predictions import Predictions
from foldpar.results.scales import Scale, labels_of
from foldpar.stats.scheme import Scheme
from foldpar.stats.selection import corrected_score
from foldpar.stored_names import stored
from foldpar.wording import counted


@stored
class Rounds(NamedTuple):
    """Of successive halving, with an entry for each candidate."""

    resource: str
    numbers: list[int]
    amounts: list[int]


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
    has_trials: bool = False
    bare_means: dict[int, float] | None = None  # of trials whose folds are not known
    rounds: Rounds | None = None
    models: list[str] | None = None  # the title of each candidate
    predictions: Predictions | None = None  # the winner's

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
        if self.is_race or self.prunes or self.has_pruned or self.has_trials:
            results["n_folds_run"] = self.n_folds_run()
            results["dropped"] = self._is_incomplete()
        return results

    def _is_incomplete(self) -> np.ndarray:
        is_incomplete: np.ndarray = self.n_folds_run() < self.scheme.n_splits
        is_incomplete[list(self.bare_means or ())] = False
        return is_incomplete

    def dropped(self) -> np.ndarray:
        """By a race, by pruning, or before the last round of halving."""
        if self.rounds:
            return np.array(self.rounds.numbers) < max(self.rounds.numbers)
        return self._is_incomplete()

    def means(self, metric: str, part: str = "test") -> np.ndarray:
        with np.errstate(invalid="ignore"):
            means: np.ndarray = self.scores(metric, part).mean(axis=1)
        if self.bare_means and (metric, part) == (self.metric, "test"):
            means[list(self.bare_means)] = list(self.bare_means.values())
        return means

    def ranks(self) -> np.ndarray:
        return self._ranks(self.metric, np.where(self.dropped(), np.nan, self.means(self.metric)))

    def order(self) -> list[int]:
        return list(map(int, np.argsort(self.ranks(), kind="stable")))

    def _score_columns(self, metric: str, part: str) -> dict[str, np.ndarray]:
        scores, key = self.scores(metric, part), f"{part}_{metric}"
        columns = {f"split{index}_{key}": column for index, column in enumerate(scores.T)}
        with np.errstate(invalid="ignore"):
            means = columns[f"mean_{key}"] = self.means(metric, part)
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
        title = self.models[candidate] if self.models else self.title
        result = CVResult(title, folds, self.scheme, self.run, self.scales, **options)
        is_winner = self.predictions is not None and candidate == (
            self.order()[0] if self.best is None else self.best
        )
        result.predictions = self.predictions if is_winner else None
        return result

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.metrics, self.scales)

    @property
    def heading(self) -> str:
        """Without the given model's name, if candidates put others in its place."""
        has_others = self.models and any(each not in self.title for each in self.models)
        return self.title.partition("(")[0] if has_others else self.title

    def document(self) -> Document:
        order, dropped = self.order(), self.dropped()
        best = order[0] if self.best is None else self.best
        parts = {"test": "mean", "train": "train"} if self.train_scores else {"test": "mean"}
        spreads = {metric: float(self.scores(metric)[best].std()) for metric in self.metrics}
        columns = [
            searches.Column(f"{word} {label}", self.means(metric, part), spreads[metric])
            for metric, label in self.labels.items()
            for part, word in parts.items()
        ]
        notes = (
            [f"The best is {self.models[best]}."]
            if self.models and self.heading != self.title
            else []
        )
        notes += [f"Lower {self.labels[self.metric]} is better."] * (self.sign < 0)
        if not math.isnan(corrected := self.corrected_score()):
            among = " among those that finished" * bool(dropped.any())
            notes.append(
                f"Corrected for choosing the best{among}, its {self.labels[self.metric]} is "
                f"{figure(corrected, spreads[self.metric])}."
            )
        shown = {
            e: (rank, self.candidates[e])
            for e, rank in zip(order, sorted(self.ranks()), strict=True)
            if not dropped[e]
        }
        size = counted(
            self.rounds.numbers.count(0) if self.rounds else len(self.candidates),
            "trial" if self.has_trials else "candidate",
        )
        heading = f"{self.heading}: {size}, {scheme_text(self.scheme)}"
        records = list(self.records.values())
        return searches.describe(
            heading, shown, columns, notes + self._savings(), records, self.run
        )

    def _savings(self) -> list[str]:
        n_dropped, n_fits = int(self.dropped().sum()), len(self.candidates) * self.scheme.n_splits
        n_ended = sum(not each.pruned for each in self.records.values())
        if rounds := self.rounds:
            sizes = Counter(zip(rounds.numbers, rounds.amounts, strict=True))
            steps = ", ".join(f"{count:,} at {amount:,}" for (_, amount), count in sizes.items())
            return [
                f"Candidates by round, with their {rounds.resource}: {steps}. The last is shown."
            ]
        if self.prunes or self.has_pruned:
            n_steps = sum(len(each.history) for each in self.records.values())
            return [
                f"{counted(n_dropped, 'candidate')} dropped. {n_ended:,} of {n_fits:,} fits ran to "
                f"their end, and {counted(n_steps, 'step')} were reported in all."
            ]
        needed = f"{n_ended:,} of {n_fits:,} fits"
        if self.has_trials:
            return [f"{counted(n_dropped, 'trial')} stopped early, so {needed} were needed."]
        text = f"The race dropped {counted(n_dropped, 'candidate')}, and needed {needed}."
        return [text] * self.is_race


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
