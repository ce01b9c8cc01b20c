"""Several models' results on the same splits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from foldpar.report import comparisons
from foldpar.report.document import Document, Printable
from foldpar.results.cv_result import CVResult
from foldpar.stats.comparison import Difference, differences
from foldpar.stored_names import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@stored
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

    def to_frame(self) -> DataFrame:
        """A pandas table, best first, of each model and its difference from the best."""
        import pandas as pd

        rows = {}
        for name, gap in self._against_best().items():
            figures = (gap or Difference(0.0))._asdict()
            own = {"mean": self._summaries[name].mean, "std": self._summaries[name].std}
            rows[name] = own | {"difference": figures.pop("mean")} | figures
        frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
        return frame if self.rope is not None else frame.iloc[:, :-3]

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw each model's fold-by-fold difference from the best, with its interval."""
        from foldpar.report.plots import plot_comparison

        label = self.results[self.best].labels[self.metric]
        return plot_comparison(ax, label, self._scores, self._against_best(), self.rope)

    def _document(self) -> Document:
        failures = {name: each.failures for name, each in self.results.items()}
        labels = self.results[self.best].labels
        others = {
            label: {name: each.summary(metric) for name, each in self.results.items()}
            for metric, label in labels.items()
            if metric != self.metric and all(metric in e.metrics for e in self.results.values())
        }
        return comparisons.describe(
            labels[self.metric], others, self._summaries, self._against_best(), self.rope, failures
        )
