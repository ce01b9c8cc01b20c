"""What is known of a metric: its name and its range."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from sklearn.metrics import get_scorer, get_scorer_names

from foldpar.internals.sklearn import calls_score_method, metric_of
from foldpar.stats.summary import UNBOUNDED, Bounds
from foldpar.stored_names import stored
from foldpar.tasks.scoring import Scoring, underlying_scorer
from foldpar.types import Estimator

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
    name: str | None = None  # for a lone metric, which results call "score"


def scales_of(scoring: Scoring | None, estimator: Estimator) -> dict[str, Scale]:
    """Of each metric; the range only of scikit-learn's."""
    scales = {}
    for name, metric in scoring.metrics.items() if scoring else ():
        parts = metric_of(scorer := underlying_scorer(metric.scorer, estimator))
        label = _name_of(scorer, estimator) if name in (None, "score") else None
        scales[name or "score"] = Scale(name=label)
        if parts is None or not getattr(parts[0], "__module__", "").startswith("sklearn.metrics"):
            continue
        function, (low, high) = parts[0].__name__, UNBOUNDED
        if function.startswith(_SHARES) and not parts[2].get("adjusted"):
            low, high = 0, 1
        elif function.startswith(_AT_MOST_ONE):
            high = 1
        elif function.endswith(("_error", "_loss", "_deviance")):
            low = 0
        scales[name or "score"] = Scale(
            function, (low, high) if parts[1] > 0 else (-high, -low), label
        )
    return scales


def labels_of(metrics: list[str], scales: dict[str, Scale]) -> dict[str, str]:
    """What reports call each."""
    return {each: scales.get(each, Scale()).name or each for each in metrics}


def _name_of(scorer: Any, estimator: Any) -> str | None:
    if parts := metric_of(scorer):
        own = "neg_" * (parts[1] < 0) + getattr(parts[0], "__name__", "score")
        return next((name for name, each in _registered() if _is_same(each, parts)), own).strip("_")
    if not calls_score_method(scorer):
        name = getattr(scorer, "__name__", None)
        return None if name == "<lambda>" else name
    if isinstance(scoring := getattr(estimator, "scoring", None), str) and hasattr(
        estimator, "refit"
    ):
        return scoring
    while hasattr(estimator, "steps"):
        estimator = estimator.steps[-1][1]
    if hasattr(estimator, "patience") or (hasattr(estimator, "refit") and scoring is None):
        return _name_of(
            underlying_scorer(scorer, inner := getattr(estimator, "estimator", None)), inner
        )
    return {"CatBoostClassifier": "accuracy", "CatBoostRegressor": "r2"}.get(
        type(estimator).__name__
    )


@functools.cache
def _registered() -> list[tuple[str, Any]]:
    return [(name, metric_of(get_scorer(name))) for name in get_scorer_names()]


def _is_same(registered: Any, parts: Any) -> bool:
    return bool(registered[:2] == parts[:2] and repr(registered[2]) == repr(parts[2]))
