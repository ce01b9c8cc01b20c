"""What a finished search offers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from foldpar.report.document import Document, Printable
from foldpar.results.cv_result import CVResult
from foldpar.results.search_table import SearchTable
from foldpar.stored_names import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class SearchViews:
    """What both searches and the result of `search_folds` offer."""

    _table: SearchTable
    cv_results_: dict[str, Any]

    def _fitted_table(self) -> SearchTable:
        return self._table

    @property
    def corrected_score_(self) -> float:
        """`best_score_` without the optimism of having chosen the best. It needs no extra fits."""
        return self._fitted_table().corrected_score()

    def result(self, index: int | None = None) -> CVResult:
        """The `CVResult` of one candidate; by default, of the best."""
        return self._fitted_table().result(index)

    def report(self) -> Document:
        """The best candidates, the failures, and what the search cost. Print it."""
        return self._fitted_table().document(self.cv_results_)

    def to_frame(self) -> DataFrame:
        """`cv_results_` as a pandas table, best first, indexed by candidate."""
        import pandas as pd

        rank = f"rank_test_{self._fitted_table().metric}"
        frame = pd.DataFrame(self.cv_results_).rename_axis("candidate")
        leading = [key for key in frame if key.startswith(("param_", "mean_test_", "std_test_"))]
        columns = dict.fromkeys([rank, *leading, *frame])
        return frame[list(columns)].sort_values(rank, kind="stable")

    def plot(self, param: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the scores against a parameter; for a race and no `param`, draw the race."""
        from foldpar.report import search_plots

        table = self._fitted_table()
        scores = table.scores(table.metric)
        best = int(self.cv_results_[f"rank_test_{table.metric}"].argmin())
        if table.is_race and param is None:
            return search_plots.plot_race(ax, table.title, table.metric, scores, best, table.sign)
        return search_plots.plot_by_parameter(
            ax, table.title, table.metric, scores, best, table.candidates, param
        )


@stored
class SearchResult(Printable, SearchViews):
    """What `search_folds` found. It prints as a report.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
    best_index_ : int
    corrected_score_ : float
        `best_score_` without the optimism of having chosen the best.
    cv_results_ : dict
        In scikit-learn's form.
    """

    def __init__(self, table: SearchTable) -> None:
        self._table = table
        self.cv_results_ = table.cv_results()
        table.require_a_score(self.cv_results_, [table.metric])
        self.best_index_ = table.best = int(self.cv_results_[f"rank_test_{table.metric}"].argmin())
        self.best_params_ = table.candidates[self.best_index_]
        self.best_score_ = float(self.cv_results_[f"mean_test_{table.metric}"][self.best_index_])

    def plot_history(self, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw what every fit reported, and where settings were pruned."""
        from foldpar.report.history_plots import plot_histories

        table = self._table
        folds = list(table.records.values())
        if metric is None and any(table.metric in step for each in folds for step in each.history):
            metric = table.metric
        return plot_histories(ax, table.title, folds, metric, self.best_index_)

    def _document(self) -> Document:
        return self.report()
