"""`compare`: several models on the same splits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from foldpar.api.validation import result_of
from foldpar.engine.plans import in_order
from foldpar.planning.announcing import report_failures
from foldpar.planning.call import Call
from foldpar.planning.estimators import scorer_for
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.nesting import run_jobs
from foldpar.results.comparison import Comparison
from foldpar.results.cv_result import CVResult
from foldpar.tasks.inner_splits import choose_splitter
from foldpar.types import CV, Estimator, Metrics, Rows


def compare(
    models: Mapping[str, Estimator] | Mapping[str, CVResult],
    X: Rows | None = None,
    y: Rows | None = None,
    *,
    cv: CV = None,
    scoring: Metrics = None,
    groups: Rows | None = None,
    rope: float | None = None,
    metric: str | None = None,
    greater_is_better: bool = True,
    executor: ExecutorLike = None,
) -> Comparison:
    """Cross-validate models on the same splits, in one pool, and test their differences.

    Parameters
    ----------
    models : dict
        Estimators by name; or finished results on the same splits, and then nothing is fitted.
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

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> comparison = compare({"bayes": GaussianNB(), "guess": DummyClassifier()}, X, y)
    >>> comparison.best, round(comparison.differences["bayes", "guess"].mean, 2)
    ('bayes', 0.62)
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError('Give at least two models by name, such as {"forest": a, "linear": b}.')
    if rope is not None and not rope >= 0:
        raise ValueError(f"rope must not be negative; got {rope!r}.")
    results = {name: each for name, each in models.items() if isinstance(each, CVResult)}
    if 0 < len(results) < len(models):
        raise ValueError("Give either estimators or finished results, not some of each.")
    if any(len(each.metrics) > 1 for each in results.values()) and scoring and metric is None:
        raise ValueError("Finished results are not scored again. Choose a metric with metric=.")
    results = results or _run(models, X, y, cv, scoring, groups, executor)
    return Comparison(results, metric, rope, 1 if greater_is_better else -1)


def _run(
    models: Mapping[str, Any], X: Any, y: Any, cv: Any, scoring: Any, groups: Any, executor: Any
) -> dict[str, CVResult]:
    arguments = dict(locals())
    classifies = {is_classifier(each) for each in models.values()}
    if len(classifies) > 1 and scoring is None:
        raise ValueError(
            "Only some models are classifiers, so their own scores differ: give scoring."
        )
    with Call("comparison", arguments) as call:
        splitter = choose_splitter(cv, call.data.y, groups, classifies=all(classifies))
        options: dict[str, Any] = {"cv": splitter, "params": None, "error_score": np.nan}
        every = [
            JobBuilder(
                call,
                "compare",
                each,
                scorer=scorer_for(each, scoring),
                **options,
            )
            for each in models.values()
        ]
        splitting, seed = every[0].split(), call.draws.seed()
        jobs = [(each, each.job(each.recipe(), splitting, seed)) for each in every]
        records = list(map(in_order, run_jobs(*jobs)))
    report_failures([each for some in records for each in some], np.nan)
    results = [
        result_of(builder, splitting, some) for builder, some in zip(every, records, strict=True)
    ]
    return dict(zip(models, results, strict=True))
