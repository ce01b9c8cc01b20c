"""Use the folds' models together."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from foldpar.records import FoldRecord

if TYPE_CHECKING:
    from pandas import DataFrame

_WRAPPED = ("best_estimator_", "regressor_")


def models_of(folds: Sequence[FoldRecord]) -> dict[int, Any]:
    """By fold."""
    models = {e.index: e.extras["estimator"] for e in folds if "estimator" in (e.extras or {})}
    if not models:
        raise ValueError(
            "This needs the folds' models. Pass return_estimator=True to cross_validate."
        )
    if len(models) < len(folds):
        warnings.warn(f"Only {len(models)} of {len(folds)} folds have a model.", stacklevel=3)
    return models


def mean_probabilities(models: Sequence[Any], X: Any) -> Any:
    """A class that a model never saw gets 0 from it. With several outputs, a list."""
    given = [each.predict_proba(X) for each in models]
    if isinstance(given[0], list):
        outputs = zip(
            zip(*given, strict=True), zip(*(e.classes_ for e in models), strict=True), strict=True
        )
        return [_aligned_mean(*each) for each in outputs]
    return _aligned_mean(given, [each.classes_ for each in models])


def classes_of(models: Sequence[Any]) -> Any:
    if isinstance(models[0].classes_, list):
        return [
            np.unique(np.concatenate(e)) for e in zip(*(e.classes_ for e in models), strict=True)
        ]
    return np.unique(np.concatenate([each.classes_ for each in models]))


def _aligned_mean(parts: Sequence[Any], own_classes: Sequence[Any]) -> np.ndarray:
    classes = np.unique(np.concatenate(own_classes))
    total = np.zeros((len(parts[0]), len(classes)))
    for part, own in zip(parts, own_classes, strict=True):
        total[:, np.searchsorted(classes, own)] += np.asarray(part)[:, : len(own)]
    return total / len(parts)


def mean_prediction(models: Sequence[Any], X: Any) -> np.ndarray:
    if get_tags(models[0]).estimator_type == "clusterer":
        raise TypeError("Each fold numbers its clusters in its own way, so they have no mean.")
    given = [np.asarray(each.predict(X)) for each in models]
    if get_tags(models[0]).estimator_type not in ("classifier", "outlier_detector"):
        return np.asarray(np.mean(given, axis=0))
    last = _last_step(models[0])[0]
    has_threshold = hasattr(last, "best_threshold_") or hasattr(last, "threshold")
    has_chances = all(is_classifier(e) and hasattr(e, "predict_proba") for e in models)
    if has_chances and not has_threshold and given[0].size == len(given[0]):
        return np.asarray(classes_of(models)[mean_probabilities(models, X).argmax(axis=1)])
    labels, codes = np.unique(given, return_inverse=True)
    votes = [(codes.reshape(np.shape(given)) == each).sum(axis=0) for each in range(len(labels))]
    return np.asarray(labels[np.argmax(votes, axis=0)])


def importances(models: dict[int, Any]) -> DataFrame:
    import pandas as pd

    columns = {}
    for index, model in models.items():
        last, names = _last_step(model)
        if hasattr(last, "feature_importances_"):
            values = last.feature_importances_
        elif hasattr(last, "coef_"):
            weights = np.atleast_2d(
                last.coef_.toarray() if hasattr(last.coef_, "nnz") else last.coef_
            )
            values = weights[0] if len(weights) == 1 else np.abs(weights).mean(axis=0)
        else:
            raise TypeError(
                f"{type(last).__name__} has neither feature_importances_ nor coef_. Use "
                "scikit-learn's permutation_importance on each fold's model and test rows."
            )
        if names is None or len(names) != len(values):
            names = [f"x{each}" for each in range(len(values))]
        columns[index] = pd.Series(np.asarray(values, float), names)
    frame = pd.DataFrame(columns).fillna(0).rename_axis(index="feature", columns="fold")
    frame = frame.assign(mean=frame.mean(axis=1), std=frame.std(axis=1))
    return frame.sort_values("mean", key=abs, ascending=False, kind="stable")


def _last_step(model: Any) -> tuple[Any, Any]:
    """With the names of its features, if they are known."""
    names = None
    while True:
        if isinstance(model, Pipeline):
            for _, step in model.steps[:-1]:
                names = _names_after(step, names)
            model = model.steps[-1][1]
        elif inner := [vars(model)[each] for each in _WRAPPED if each in vars(model)]:
            model = inner[0]
        elif hasattr(model, "best_iteration_") and "estimator_" in vars(model):
            model = model.estimator_
        elif hasattr(model, "support_") and "estimator_" in vars(model):  # it selects features
            return model.estimator_, model.get_feature_names_out(names)
        elif names is None:
            return model, getattr(
                model, "feature_names_in_", getattr(model, "feature_names_", None)
            )
        else:
            return model, names


def _names_after(step: Any, names: Any) -> Any:
    if step in (None, "passthrough") or hasattr(step, "fit_resample"):
        return getattr(step, "feature_names_in_", None) if names is None else names
    return step.get_feature_names_out(names) if hasattr(step, "get_feature_names_out") else None
