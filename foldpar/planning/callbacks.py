"""Report a search to scikit-learn's callbacks, which live in the caller."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from foldpar.internals.sklearn import root_callback_context
from foldpar.planning.executor import Executor
from foldpar.recipes.estimator import REFIT_INDEX, EstimatorRecipe
from foldpar.tasks.data import FoldData, Metadata
from foldpar.types import Params


def in_the_caller(executor: Any, n_jobs: int | None) -> Executor:
    settings = Executor.of(executor, n_jobs)
    is_parallel = settings.backend not in ("auto", "serial") or settings.n_jobs not in (None, 1)
    if is_parallel or settings.needs_isolation:
        raise NotImplementedError(
            "With set_callbacks a search runs in the caller, so it takes no n_jobs or parallel "
            "executor. To follow a parallel search, use Executor(on_fold=...) in their place."
        )
    return replace(settings, backend="serial", share_work=False)


class Reporter:
    """Opens the same tree of tasks as scikit-learn's searches."""

    def __init__(self, search: Any, metadata: Sequence[Metadata]) -> None:
        self._search, self._metadata = search, metadata
        self.root = root_callback_context(search, n_subtasks=1 + (search.refit is not False))

    @contextlib.contextmanager
    def task(self, context: Any, data: tuple[Any, ...], rows: Any = None) -> Iterator[None]:
        """The callbacks get the metadata of these rows."""
        begin, end = (None if rows is None else each.take(rows) for each in self._metadata)
        given = {"estimator": self._search, **dict(zip("Xy", data, strict=False))}
        context.call_on_fit_task_begin(**given, metadata=begin)
        try:
            yield
        finally:
            context.call_on_fit_task_end(**given, metadata=end)

    def search_context(self, n_fits: int) -> Any:
        return self.root.subcontext("search", max_subtasks=n_fits, sequential_subtasks=False)

    def searching(
        self, recipe: EstimatorRecipe, context: Any, n_candidates: int, n_splits: int
    ) -> EstimatorRecipe:
        keys = enumerate(itertools.product(range(n_candidates), range(n_splits)))
        contexts = {key: context.subcontext("candidate-split-evaluation", n) for n, key in keys}
        return _ReportingRecipe(**vars(recipe), reporter=self, contexts=contexts)

    def refitting(self, recipe: EstimatorRecipe) -> EstimatorRecipe:
        contexts = {(0, REFIT_INDEX): self.root.subcontext("refit-with-best-params")}
        return _ReportingRecipe(**vars(recipe), reporter=self, contexts=contexts)


@dataclass(frozen=True)
class _ReportingRecipe(EstimatorRecipe):
    reporter: Any = None
    contexts: Any = None

    def _fit(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> Any:
        context = self.contexts[candidate, fold.index]
        task = self.reporter.task(context, data, fold.rows("train"))
        with context.propagate_callback_context(model), task:
            return super()._fit(model, candidate, fold, data, params)
