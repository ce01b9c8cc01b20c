"""Join the folds' predictions into one table."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from foldpar.records import FoldRecord
from foldpar.splits import Split, expand
from foldpar.stored_names import stored

if TYPE_CHECKING:
    from pandas import DataFrame


BY_CLASS = ("predict_proba", "predict_log_proba", "decision_function")
_STRATIFY = "To fix this, use a cross-validation technique resulting in properly stratified folds"


@stored
@dataclass
class Predictions:
    """Out-of-fold predictions, sorted by row and then by split. It can be used as an array.

    Rows that no fold tested, or only a failed one, are absent.

    Attributes
    ----------
    values : ndarray
        A list of arrays for a classifier with several outputs.
    row, split : ndarray
        Which row of X each prediction is for, and which split's model made it.
    classes : ndarray or None
        The labels of the columns, for probabilities and decision values.
    """

    values: Any
    row: np.ndarray
    split: np.ndarray
    classes: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.values)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, key: Any) -> Any:
        return self.values[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def to_frame(self) -> DataFrame:
        """A pandas table: `row`, `split`, then `prediction` or one column for each class."""
        import pandas as pd

        values: Any = np.hstack(self.values) if isinstance(self.values, list) else self.values
        frame = pd.DataFrame(values.toarray() if sparse.issparse(values) else values)
        if frame.shape[1] == 1:
            frame.columns = ["prediction"]
        elif isinstance(self.classes, np.ndarray) and len(self.classes) == frame.shape[1]:
            frame.columns = self.classes
        return pd.concat([pd.DataFrame({"row": self.row, "split": self.split}), frame], axis=1)


def join_predictions(
    records: Sequence[FoldRecord], splits: dict[int, Split], method: str, y: Any
) -> Predictions | None:
    """Takes the predictions out of the records. None if no fold has any."""
    done = [each for each in records if "predictions" in (each.extras or {})]
    if not done:
        return None
    parts, own_classes = zip(*(each.extras.pop("predictions") for each in done), strict=True)
    tested = [expand(splits[each.index].test) for each in done]
    rows = np.concatenate(tested)
    order = np.argsort(rows, kind="stable")
    made_by = np.repeat([each.index for each in done], list(map(len, tested)))
    classes: Any = None
    if method not in BY_CLASS or y is None or own_classes[0] is None:
        values = _stack(parts, order)
    elif isinstance(parts[0], list):  # one array for each output
        classes = [np.unique(column) for column in np.asarray(y).T]
        values = [
            _stack(
                _aligned([p[i] for p in parts], [c[i] for c in own_classes], labels, method), order
            )
            for i, labels in enumerate(classes)
        ]
    elif np.ndim(y) == 2 and np.shape(y)[1] > 1:  # one column for each label
        values = _stack(parts, order)
    else:
        classes = np.unique(y)
        values = _stack(_aligned(parts, own_classes, classes, method), order)
    return Predictions(values, rows[order], made_by[order], classes)


def _stack(parts: Sequence[Any], order: np.ndarray) -> Any:
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")[order].asformat(parts[0].format)
    return np.concatenate(parts)[order]


def _aligned(
    parts: Sequence[Any], own_classes: Sequence[Any], classes: np.ndarray, method: str
) -> list[Any]:
    return [_widened(*each, classes, method) for each in zip(parts, own_classes, strict=True)]


def _widened(values: Any, own: Any, classes: np.ndarray, method: str) -> Any:
    """Add a column that says "impossible" for each class that the fold's model never saw."""
    if len(own) == len(classes):
        return values
    warnings.warn(
        f"Number of classes in training fold ({len(own)}) does not match total number of classes "
        f"({len(classes)}). Results may not be appropriate for your use case. {_STRATIFY}",
        RuntimeWarning,
        stacklevel=2,
    )
    if method == "decision_function" and values.ndim == 2 and values.shape[1] != len(own):
        raise ValueError(
            f"Output shape {values.shape} of {method} does not match number of classes "
            f"({len(own)}) in fold. Irregular decision_function outputs are not currently "
            "supported by cross_val_predict"
        )
    if method == "decision_function" and len(own) <= 2:
        raise ValueError(
            f"Only {len(own)} class/es in training fold, but {len(classes)} in overall dataset. "
            f"This is not supported for decision_function with imbalanced folds. {_STRATIFY}"
        )
    impossible = 0 if method == "predict_proba" else np.finfo(values.dtype).min
    widened = np.full((len(values), len(classes)), impossible, dtype=values.dtype)
    widened[:, np.searchsorted(classes, own)] = values
    return widened
