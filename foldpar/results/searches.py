"""What a finished search offers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from foldpar.report.document import Document, Printable
from foldpar.results.cv_result import CVResult
from foldpar.results.predictions import Predictions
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
        table = self._fitted_table()
        # scikit-learn 1.10 shows only the last round of halving.
        shown = range(len(table.candidates))[-len(self.cv_results_["params"]) :]
        return table.result(None if index is None else shown[index])

    def report(self) -> Document:
        """The best candidates, the failures, and what the search cost. Print it."""
        return self._fitted_table().document()

    def to_frame(self) -> DataFrame:
        """`cv_results_` as a pandas table, best first, indexed by candidate."""
        import pandas as pd

        rank = f"rank_test_{self._fitted_table().metric}"
        frame = pd.DataFrame(self.cv_results_).rename_axis("candidate")
        leading = [key for key in frame if key.startswith(("param_", "mean_test_", "std_test_"))]
        columns = dict.fromkeys([rank, *leading, *frame])
        frame = frame[list(columns)].sort_values(rank, kind="stable")
        is_halving = self._fitted_table().rounds is not None
        return frame.sort_values("iter", ascending=False, kind="stable") if is_halving else frame

    def plot(self, param: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the scores against a parameter, with the spread of their folds.

        With no `param`, a grid of two is a heat map; a race, halving and trials show their course.
        """
        from foldpar.report import search_plots

        table = self._fitted_table()
        scores, label = table.scores(table.metric), table.labels[table.metric]
        best = table.order()[0] if table.best is None else table.best
        dropped, run = table.dropped(), np.ma.masked_invalid(scores)
        means = np.where(dropped, run.mean(axis=1).filled(np.nan), table.means(table.metric))
        spreads = run.std(axis=1).filled(0)
        found = search_plots.Outcomes(
            table.heading, label, table.candidates, means, spreads, dropped, best, table.sign
        )
        if param is None and table.rounds:
            return search_plots.plot_rounds(
                ax, found, np.array(table.rounds.amounts), table.rounds.resource
            )
        if param is None and table.has_trials:
            return search_plots.plot_trials(ax, found)
        if param is None and table.is_race:
            return search_plots.plot_race(ax, table.heading, label, scores, best, table.sign)
        return search_plots.plot_search(ax, found, param)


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
    study_ : optuna.Study or None
    predictions_ : Predictions or None
        The winner's, if the function calls `fold.keep(predictions=...)`.
    """

    def __init__(self, table: SearchTable, study: Any = None) -> None:
        self._table, self.study_ = table, study
        self.cv_results_ = table.cv_results()
        table.require_a_score(self.cv_results_, [table.metric])
        self.best_index_ = table.best = int(self.cv_results_[f"rank_test_{table.metric}"].argmin())
        self.best_params_ = table.candidates[self.best_index_]
        self.best_score_ = float(self.cv_results_[f"mean_test_{table.metric}"][self.best_index_])

    @property
    def predictions_(self) -> Predictions | None:
        return self._table.predictions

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
