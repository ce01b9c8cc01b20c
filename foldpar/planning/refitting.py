"""Fit a model on all rows, where its folds ran."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone

from foldpar.engine.plans import Submit, results_of
from foldpar.planning.call import Call
from foldpar.planning.estimators import is_search
from foldpar.planning.executor import Executor
from foldpar.planning.jobs import JobBuilder
from foldpar.recipes.estimator import REFIT_INDEX
from foldpar.splits import Split
from foldpar.types import CV


def refit(estimator: Any, X: Any, y: Any, groups: Any, cv: CV, executor: Executor) -> Any:
    """Of a search, its winner. `cv` tells early stopping whether the rows have an order in time."""
    if is_search(estimator):
        return (
            clone(estimator).set_params(executor=executor).fit(X, y, groups=groups).best_estimator_
        )
    with Call.on(estimator, dict(locals())) as call:
        options: Any = {"cv": cv, "scorer": None, "params": None, "error_score": "raise"}
        builder = JobBuilder(call, "refit", estimator, **options)
        whole = builder.split()._replace(splits={REFIT_INDEX: Split.whole(call.data.n_rows)})
        job = builder.job(builder.recipe(keep_model=True), whole, call.draws.seed(), role="refit")
        (records,) = call.execute(results_of(Submit(job)))
    return records[0, REFIT_INDEX].extras["estimator"]
