"""`compare`: several models on the same splits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from foldpar.api import nested
from foldpar.api.fits import Fits, report_failures
from foldpar.api.result import CVResult
from foldpar.api.run import Run
from foldpar.api.splitting import choose_splitter
from foldpar.api.validation import result_of
from foldpar.report import comparisons
from foldpar.report.document import Document, Printable
from foldpar.stats.comparison import Difference, differences


class Comparison(Printable):
    """Models ranked by one metric, with their paired differences. It prints as a report.

    Attributes
    ----------
    ranking : list of str
        The names, best first.
    best : str
    results : dict of CVResult
    differences : dict of Difference
        For each ordered pair of names, such as `differences["forest", "linear"]`.
    """

    def __init__(
        self, results: dict[str, CVResult], metric: str | None, rope: float | None, sign: int
    ) -> None:
        first = next(iter(results.values()))
        for name, each in results.items():
            if each.scheme.digest != first.scheme.digest:
                raise ValueError(
                    f"The splits of {name!r} differ from those of {next(iter(results))!r}, so "
                    "their folds cannot be paired. Give both the same cv, with a random_state."
                )
        self.results, self.metric, self.rope = results, metric or first.metrics[0], rope
        self._summaries = {name: each.summary(self.metric) for name, each in results.items()}
        functions = {each.scales[self.metric].function for each in results.values()} - {None}
        if len(functions) > 1:
            raise ValueError(
                f"The results were scored by different metrics, {sorted(map(str, functions))}. "
                "Give them all the same scoring."
            )
        merits = {name: sign * each.mean for name, each in self._summaries.items()}
        self.ranking = sorted(merits, key=lambda name: (math.isnan(merits[name]), -merits[name]))
        self.best = self.ranking[0]
        self._scores = {name: results[name][f"test_{self.metric}"] for name in self.ranking}
        self.differences = differences(self._scores, first.scheme, rope, sign)

    def _against_best(self) -> dict[str, Difference | None]:
        return {name: self.differences.get((name, self.best)) for name in self.ranking}

    def to_frame(self) -> Any:
        """A pandas table, best first, of each model and its difference from the best."""
        import pandas as pd

        rows = {}
        for name, gap in self._against_best().items():
            figures = (gap or Difference(0.0))._asdict()
            own = {"mean": self._summaries[name].mean, "std": self._summaries[name].std}
            rows[name] = own | {"difference": figures.pop("mean")} | figures
        frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
        return frame if self.rope is not None else frame.iloc[:, :-3]

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each model's fold-by-fold difference from the best, with its interval."""
        from foldpar.report.plots import plot_comparison

        return plot_comparison(ax, self.metric, self._scores, self._against_best(), self.rope)

    def _document(self) -> Document:
        failures = {name: each.failures for name, each in self.results.items()}
        return comparisons.describe(
            self.metric, self._summaries, self._against_best(), self.rope, failures
        )


def compare(
    models: Mapping[str, Any],
    X: Any = None,
    y: Any = None,
    *,
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    rope: float | None = None,
    metric: str | None = None,
    greater_is_better: bool = True,
    executor: Any = None,
) -> Comparison:
    """Cross-validate models on the same splits, in one pool, and test their differences.

    Parameters
    ----------
    models : dict
        Estimators by name; or finished `CVResult`s on the same splits, and then nothing is fitted.
    X, y, cv, scoring, groups, executor
        As in `cross_validate`.
    rope : float, optional
        The largest difference that does not matter, such as 0.01 for accuracy. With it, the
        probabilities of better, equivalent and worse are given.
    metric : str, optional
        Which of several metrics to rank by; by default the first.
    greater_is_better : bool, default=True
        False for results of `run_folds` whose score is a loss.

    Returns
    -------
    Comparison
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError('Give at least two models by name, such as {"forest": a, "linear": b}.')
    if rope is not None and not rope >= 0:
        raise ValueError(f"rope must not be negative; got {rope!r}.")
    finished = {isinstance(each, CVResult) for each in models.values()}
    if len(finished) > 1:
        raise ValueError("Give either estimators or finished results, not some of each.")
    has_choice = True in finished and any(len(each.metrics) > 1 for each in models.values())
    if has_choice and scoring is not None and metric is None:
        raise ValueError("Finished results are not scored again. Choose a metric with metric=.")
    results = (
        dict(models) if True in finished else _run(models, X, y, cv, scoring, groups, executor)
    )
    return Comparison(results, metric, rope, 1 if greater_is_better else -1)


def _run(
    models: Mapping[str, Any], X: Any, y: Any, cv: Any, scoring: Any, groups: Any, executor: Any
) -> dict[str, CVResult]:
    classifies = {is_classifier(each) for each in models.values()}
    if len(classifies) > 1 and scoring is None:
        raise ValueError(
            "Only some models are classifiers, so their own scores differ: give scoring."
        )
    with Run("comparison", executor, None, X, y, groups, dict(locals())) as run:
        splitter = choose_splitter(cv, run.data.y, groups, classifies=all(classifies))
        options: dict[str, Any] = {"cv": splitter, "params": None, "error_score": np.nan}
        every = [
            Fits(
                run,
                "compare",
                each,
                scorer=check_scoring(nested.detached(each), scoring),
                **options,
            )
            for each in models.values()
        ]
        splitting, seed = every[0].split(), run.draws.seed()
        jobs = [(fits, fits.job(fits.recipe(), splitting, seed)) for fits in every]
        records = nested.run_jobs(run, jobs)
    report_failures([each for some in records for each in some], np.nan)
    results = [result_of(fits, splitting, some) for fits, some in zip(every, records, strict=True)]
    return dict(zip(models, results, strict=True))
