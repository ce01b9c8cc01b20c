"""The result of cross-validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from foldpar.internals.sklearn import metric_of
from foldpar.records import Failure, FoldRecord, RunSummary, Scores, by_metric
from foldpar.report import folds as fold_report
from foldpar.report.document import Document, Printable
from foldpar.results.predictions import Predictions
from foldpar.stats.scheme import Scheme
from foldpar.stats.summary import UNBOUNDED, Bounds, Summary, summarise
from foldpar.stored_names import stored
from foldpar.tasks.scoring import Scoring, underlying_scorer
from foldpar.types import Estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


_SHARES = (
    *("accuracy", "average_precision", "balanced_accuracy", "f1", "fbeta", "jaccard"),
    *("precision", "recall", "roc_auc", "top_k_accuracy"),
)
_AT_MOST_ONE = ("r2", "explained_variance", "matthews", "cohen_kappa", "d2")


@stored
class Scale(NamedTuple):
    """What a metric measures, if that is known, and its range."""

    function: str | None = None
    bounds: Bounds = UNBOUNDED


def scales_of(scoring: Scoring | None, estimator: Estimator) -> dict[str, Scale]:
    """Of each metric that is one of scikit-learn's."""
    scales = {}
    for name, metric in scoring.metrics.items() if scoring else ():
        parts = metric_of(underlying_scorer(metric.scorer, estimator))
        if parts is None or not getattr(parts[0], "__module__", "").startswith("sklearn.metrics"):
            continue
        function, (low, high) = parts[0].__name__, UNBOUNDED
        if function.startswith(_SHARES) and not parts[2].get("adjusted"):
            low, high = 0, 1
        elif function.startswith(_AT_MOST_ONE):
            high = 1
        elif function.endswith(("_error", "_loss", "_deviance")):
            low = 0
        scales[name or "score"] = Scale(function, (low, high) if parts[1] > 0 else (-high, -low))
    return scales


def with_all_metrics(records: Sequence[FoldRecord]) -> list[FoldRecord]:
    """A function names its metrics only by succeeding. Give those names to the failures too."""
    named = dict.fromkeys(k for each in records if isinstance(each.test, dict) for k in each.test)

    def complete(scores: Any) -> Any:
        if isinstance(scores, dict):
            return {name: scores.get(name, math.nan) for name in named}
        return scores if scores is None else dict.fromkeys(named, scores)

    def lacks_some(scores: Scores | None) -> bool:
        return scores is not None and (not isinstance(scores, dict) or len(scores) < len(named))

    return [
        replace(each, test=complete(each.test), train=complete(each.train))
        if named and (lacks_some(each.test) or lacks_some(each.train))
        else each
        for each in records
    ]


@stored
class CVResult(Printable, dict[str, Any]):
    """A dict with scikit-learn's keys, which also reduces the scores and prints as a report.

    A failed fold scores `error_score`, so by default it makes the mean NaN.

    Attributes
    ----------
    mean, variance, std : float
        Of the test scores; the last two with ddof=1. With several metrics, use `summary`.
    standard_error : float
        Of the mean, allowing for the overlap of training sets. NaN where no method is valid.
    metrics : list of str
    folds : list of FoldRecord
        In split order.
    failures : list of Failure
    predictions : Predictions or None
        Out-of-fold predictions, if `return_predictions` was given.
    run : RunSummary
        Where it ran and what it cost.
    """

    def __init__(
        self,
        title: str,
        folds: Sequence[FoldRecord],
        scheme: Scheme,
        run: RunSummary,
        scales: dict[str, Scale],
        *,
        train_scores: bool = False,
    ) -> None:
        folds = with_all_metrics(folds)
        self.title, self.folds, self.scheme, self.run = title, folds, scheme, run
        self.metrics = list(folds[0].scores)
        self.predictions: Predictions | None = None
        self.scales = {metric: scales.get(metric, Scale()) for metric in self.metrics}
        self["fit_time"] = np.array([fold.fit_time for fold in folds])
        self["score_time"] = np.array([fold.score_time for fold in folds])
        for metric in self.metrics:
            for part in ("test", "train") if train_scores else ("test",):
                scores = [by_metric(getattr(fold, part)).get(metric, math.nan) for fold in folds]
                self[f"{part}_{metric}"] = np.array(scores, dtype=float)

    def summary(self, metric: str | None = None) -> Summary:
        """`mean`, `variance`, `std`, `standard_error` and `interval` of one metric."""
        name = self._metric(metric)
        return summarise(self[f"test_{name}"], self.scheme, self.scales[name].bounds)

    def _metric(self, metric: str | None) -> str:
        if metric is None and len(self.metrics) > 1:
            raise ValueError(
                f"There are several metrics, {self.metrics}. Name one: "
                f"result.summary({self.metrics[0]!r})."
            )
        if metric is not None and metric not in self.metrics:
            raise ValueError(f"There is no metric {metric!r}; there are {self.metrics}.")
        return metric or self.metrics[0]

    @property
    def mean(self) -> float:
        return self.summary().mean

    @property
    def variance(self) -> float:
        return self.summary().variance

    @property
    def std(self) -> float:
        return self.summary().std

    @property
    def standard_error(self) -> float:
        return self.summary().standard_error

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the expected score, as (low, high).

        Raises ValueError, with the reason, for splits that allow none.
        """
        return self.summary().interval(level)

    @property
    def failures(self) -> list[Failure]:
        return [fold.failure for fold in self.folds if fold.failure]

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each fold."""
        import pandas as pd

        columns = {key: value for key, value in self.items() if isinstance(value, np.ndarray)}
        frame = pd.DataFrame(columns, [each.index for each in self.folds]).rename_axis("fold")
        frame["worker"] = [fold.worker for fold in self.folds]
        frame["failure"] = [fold.failure and fold.failure.message for fold in self.folds]
        if any(fold.params for fold in self.folds):
            frame["params"] = [fold.params for fold in self.folds]
        return frame

    def plot(self, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the folds, their mean and its interval; by default of the first metric."""
        from foldpar.report.plots import plot_folds

        name = self._metric(metric or self.metrics[0])
        scores = dict(zip((each.index for each in self.folds), self[f"test_{name}"], strict=True))
        return plot_folds(ax, self.title, name, scores, self.summary(name))

    def plot_history(self, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw what each fold reported, and their mean; by default the first number reported."""
        from foldpar.report.history_plots import plot_history

        return plot_history(ax, self.title, self.folds, metric)

    def plot_timeline(self, *, ax: Axes | None = None) -> Axes:
        """Draw which worker ran which fold, and when."""
        from foldpar.report.plots import plot_timeline

        return plot_timeline(ax, self.title, self.folds)

    def _document(self) -> Document:
        summaries = {metric: self.summary(metric) for metric in self.metrics}
        return fold_report.describe(self.title, self.folds, summaries, self.scheme, self.run)
