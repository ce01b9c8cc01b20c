"""Let a fold's groups reach the splits that calibration, stacking and the like make themselves."""

from __future__ import annotations

import contextlib
import numbers
import warnings
from collections.abc import Iterator
from typing import Any

from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import get_routing_for_object

from foldpar.internals.sklearn import count_rows
from foldpar.tasks.data import FoldData
from foldpar.times import forward_splits, times_of

_SPLIT_INSIDE = {
    *("CalibratedClassifierCV", "TunedThresholdClassifierCV", "RFECV", "SequentialFeatureSelector"),
    *("StackingClassifier", "StackingRegressor"),
}


def is_fold_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, numbers.Integral)


def choose_splitter(cv: Any, y: Any, groups: Any, *, classifies: bool) -> Any:
    """As scikit-learn chooses, except that a number of folds keeps groups apart."""
    splitter = model_selection.check_cv(cv, y, classifier=classifies)
    if groups is None or not is_fold_count(cv):
        return splitter
    if isinstance(splitter, model_selection.StratifiedKFold):
        return model_selection.StratifiedGroupKFold(splitter.n_splits)
    return model_selection.GroupKFold(splitter.n_splits)


def wants_groups(cv: Any) -> bool:
    """Whether it would use them. Any other splitter is taken to be meant as it is."""
    is_splitter = hasattr(cv, "split") and not isinstance(cv, str)
    return is_fold_count(cv) or bool(
        is_splitter and get_routing_for_object(cv).consumes("split", ["groups"])
    )


def parts_that_split(model: Any) -> list[Any]:
    """Of an estimator, at any depth, those whose splits need groups."""
    parts = [model, *model.get_params().values()] if hasattr(model, "get_params") else []
    named = (e for e in parts if _SPLIT_INSIDE & {kind.__name__ for kind in type(e).__mro__})
    return [each for each in named if isinstance(each.cv, float) or wants_groups(each.cv)]


class _ByGroups:
    def __init__(self, owner: Any, fold: FoldData) -> None:
        self._name, self._cv, self._groups = type(owner).__name__, owner.cv, fold.training_groups()
        self._classifies = is_classifier(getattr(owner, "estimator", owner))
        self._gap = fold.chronology and fold.chronology.time_gap
        if self._name.startswith("Stacking"):  # it needs a prediction for every row
            self._gap = None

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        if groups is None and count_rows(X) == count_rows(self._groups):
            groups = self._groups
        elif groups is None:
            warnings.warn(
                f"{self._name} was given only some of the fold's rows, or resampled ones, so it "
                "cannot tell their groups. Its inner folds may share groups.",
                stacklevel=2,
            )
        if groups is not None and self._gap is not None and is_fold_count(self._cv):
            return forward_splits(times_of(groups), self.get_n_splits(), self._gap, None)
        return iter(self._splitter(y, groups).split(X, y, groups))

    def _splitter(self, y: Any, groups: Any) -> Any:
        if not isinstance(self._cv, float):
            return choose_splitter(self._cv, y, groups, classifies=self._classifies)
        name = "StratifiedShuffleSplit" if groups is None else "GroupShuffleSplit"
        return getattr(model_selection, name)(1, test_size=self._cv)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return int(self._splitter(None, self._groups).get_n_splits(X, y, self._groups))

    def __deepcopy__(self, memo: Any) -> _ByGroups:
        return self


@contextlib.contextmanager
def splitting_by_groups(model: Any, fold: FoldData) -> Iterator[None]:
    """Around a fit. Afterwards `cv` is as it was given."""
    parts = parts_that_split(model) if fold.labels.groups.values is not None else []
    given = [(each, each.cv) for each in parts]
    for each, splitter in [(each, _ByGroups(each, fold)) for each in parts]:
        each.cv = splitter
    try:
        yield
    finally:
        for each, cv in given:
            each.cv = cv
