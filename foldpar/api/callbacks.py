"""Report a search to scikit-learn's callbacks, which live in the caller."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from foldpar.api.data import Data
from foldpar.api.executor import Executor
from foldpar.sklearn_private import callback_metadata, root_callback_context
from foldpar.tasks.data import FoldData
from foldpar.tasks.estimator import EstimatorRecipe
from foldpar.tasks.job import Job
from foldpar.tasks.recipe import Params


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

    def __init__(self, search: Any, data: Data, params: Params) -> None:
        self._search = search
        self._metadata = [data.metadata(each) for each in callback_metadata(search, params)]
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

    @contextlib.contextmanager
    def searching(self, job: Job) -> Iterator[None]:
        size = len(job.candidates) * len(job.splits)
        context = self.root.subcontext("search", max_subtasks=size, sequential_subtasks=False)
        fits = [context.subcontext("candidate-split-evaluation", each) for each in range(size)]
        self._attach(job, fits)
        with self.task(context, ()):
            yield

    def refitting(self, job: Job) -> None:
        self._attach(job, [self.root.subcontext("refit-with-best-params")])

    def _attach(self, job: Job, contexts: list[Any]) -> None:
        keys = ((each, index) for each in range(len(job.candidates)) for index in job.splits)
        own: Params = {"reporter": self, "contexts": dict(zip(keys, contexts, strict=True))}
        job.recipe = _ReportingRecipe(**(vars(job.recipe) | own))


@dataclass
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
