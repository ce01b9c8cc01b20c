"""The result of cross-validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from foldpar.records import Failure, FoldRecord, RunSummary, Scores, by_metric
from foldpar.report import folds as fold_report
from foldpar.report.document import Document, Printable
from foldpar.results import fold_models
from foldpar.results.predictions import Predictions
from foldpar.results.scales import Scale, labels_of
from foldpar.stats.scheme import Scheme
from foldpar.stats.summary import Summary, summarise
from foldpar.stored_names import stored
from foldpar.tasks.carving import class_codes
from foldpar.types import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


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

    Examples
    --------
    >>> from foldpar import cross_validate
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> result = cross_validate(GaussianNB(), X, y, return_estimator=True)
    >>> [round(each, 2) for each in result.interval()], result.predict(X[:1]).tolist()
    ([0.9, 1.0], [0])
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

    def summary_table(self, level: float = 0.95) -> DataFrame:
        """A pandas table with a row for each metric: mean, std, standard error and interval."""
        import pandas as pd

        rows = {}
        for metric, label in self.labels.items():
            summary = self.summary(metric)
            low, high = summary.interval(level) if summary.method else (math.nan, math.nan)
            rows[label] = {
                name: getattr(summary, name) for name in ("mean", "std", "standard_error")
            }
            rows[label] |= {"low": low, "high": high}
            if f"train_{metric}" in self:
                rows[label]["train"] = self[f"train_{metric}"].mean()
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric")

    @property
    def labels(self) -> dict[str, str]:
        """What reports call each metric."""
        return labels_of(self.metrics, self.scales)

    def predict(self, X: Rows) -> np.ndarray:
        """The mean of the folds' predictions. It needs `return_estimator=True`.

        Classifiers give the class of the highest mean probability; or of the most votes, if they
        have no probabilities, a threshold of their own, or several outputs.
        """
        return fold_models.mean_prediction(list(fold_models.models_of(self.folds).values()), X)

    def predict_proba(self, X: Rows) -> np.ndarray | list[np.ndarray]:
        """The mean of the folds' probabilities, with a column for each of `classes_`."""
        return fold_models.mean_probabilities(list(fold_models.models_of(self.folds).values()), X)

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        """All that any fold's model has seen."""
        try:
            return fold_models.classes_of(list(fold_models.models_of(self.folds).values()))
        except ValueError as error:
            raise AttributeError(str(error)) from None

    def feature_importances(self) -> DataFrame:
        """A pandas table of features by folds, with their mean and std, the most important first.

        They are the models' `feature_importances_`, or else their coefficients; with several
        classes, the mean of their sizes. A feature that a fold's model lacks counts as 0.
        """
        return fold_models.importances(fold_models.models_of(self.folds))

    def _metric(self, metric: str | None) -> str:
        if metric is None and len(self.metrics) > 1:
            raise ValueError(
                f"There are several metrics, {self.metrics}. Name one: "
                f"result.summary({self.metrics[0]!r}). For all, use result.summary_table()."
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
        return plot_folds(ax, self.title, self.labels[name], scores, self.summary(name))

    def plot_history(self, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw what each fold reported, and their mean; by default the first number reported."""
        from foldpar.report.history_plots import plot_history

        return plot_history(ax, self.title, self.folds, metric)

    def plot_timeline(self, *, ax: Axes | None = None) -> Axes:
        """Draw which worker ran which fold, and when."""
        from foldpar.report.plots import plot_timeline

        return plot_timeline(ax, self.title, self.folds)

    def plot_confusion_matrix(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw it from `predictions`. The options are `ConfusionMatrixDisplay`'s."""
        from foldpar.report.prediction_plots import plot_confusion

        made, true = self._predicted()
        if made.classes is None and class_codes(made.labels(), certain=True) is None:
            raise ValueError("A confusion matrix needs predicted classes, and these are numbers.")
        return plot_confusion(ax, self.title, true, made.labels(), **options)

    def plot_roc(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the ROC curve of `predictions`; of several classes, each against the rest."""
        from foldpar.report.prediction_plots import plot_roc

        made, true = self._predicted()
        return plot_roc(ax, self.title, true, made.by_class(), **options)

    def plot_calibration(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw how often predicted probabilities came true, with `CalibrationDisplay`."""
        from foldpar.report.prediction_plots import plot_calibration

        made, true = self._predicted()
        if made.method not in (None, "predict_proba"):
            raise ValueError('This needs probabilities: pass return_predictions="predict_proba".')
        return plot_calibration(ax, self.title, true, made.by_class(), **options)

    def plot_residuals(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the errors of `predictions`. The options are `PredictionErrorDisplay`'s."""
        from foldpar.report.prediction_plots import plot_residuals

        made, true = self._predicted()
        if made.classes is not None or true.dtype.kind not in "iuf":
            raise ValueError("Residuals need predicted numbers, and these are of classes.")
        return plot_residuals(ax, self.title, true, made.labels(), **options)

    def _predicted(self) -> tuple[Predictions, np.ndarray]:
        made = self.predictions
        if made is None or made.true is None:
            raise ValueError(
                'This needs y and out-of-fold predictions: pass return_predictions="predict" or '
                '"predict_proba", or call fold.keep(predictions=...).'
            )
        if made.true.size != len(made):
            raise ValueError("These pictures are of one target, and y has several.")
        return made, made.true.ravel()

    def _document(self) -> Document:
        summaries = {metric: self.summary(metric) for metric in self.metrics}
        trained = {m: self[f"train_{m}"].mean() for m in self.metrics if f"train_{m}" in self}
        return fold_report.describe(
            self.title, self.folds, summaries, self.labels, trained, self.run
        )
