"""Join the folds' predictions into one table."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from foldpar.records import FoldRecord
from foldpar.splits import Split, expand
from foldpar.stored_names import stored
from foldpar.tasks.carving import class_codes
from foldpar.tasks.job import Data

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
    true : ndarray or None
        The value of y for each prediction.
    index : pandas.Index or None
        The label of each prediction's row, if X or y was a pandas object.
    """

    values: Any
    row: np.ndarray
    split: np.ndarray
    classes: Any = None
    true: Any = None
    index: Any = None
    method: str | None = None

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
        """A pandas table with the data's own index.

        Its columns are `row`, `split`, then `prediction` or one for each class, and `true`.
        """
        import pandas as pd

        values: Any = np.hstack(self.values) if isinstance(self.values, list) else self.values
        frame = pd.DataFrame(values.toarray() if sparse.issparse(values) else values)
        if frame.shape[1] == 1:
            frame.columns = ["prediction"]
        elif isinstance(self.classes, np.ndarray) and len(self.classes) == frame.shape[1]:
            frame.columns = self.classes
        parts = [pd.DataFrame({"row": self.row, "split": self.split}), frame]
        if self.true is not None:
            true = pd.DataFrame(self.true)
            is_class = "true" in list(frame.columns)
            names = [f"true_{each}" for each in true] if true.shape[1] > 1 or is_class else ["true"]
            parts.append(true.set_axis(names, axis=1))
        frame = pd.concat(parts, axis=1)
        return frame if self.index is None else frame.set_axis(self.index)

    def labels(self) -> np.ndarray:
        """The predicted class of each row, also from probabilities or decision values."""
        values = np.asarray(self.values)
        if self.classes is None:
            return values.ravel()
        return np.asarray(
            self.classes[values.argmax(axis=1) if values.ndim == 2 else (values > 0) * 1]
        )

    def by_class(self) -> dict[Any, np.ndarray]:
        """Each class's scores; of two classes, the second's."""
        if not isinstance(self.classes, np.ndarray):
            raise ValueError(
                'This needs scores for classes: pass return_predictions="predict_proba".'
            )
        values = np.asarray(self.values).reshape(len(self), -1)
        n_shown = 1 if len(self.classes) == 2 else len(self.classes)
        return dict(zip(self.classes[-n_shown:], values.T[-n_shown:], strict=True))


def join_predictions(
    records: Sequence[FoldRecord], splits: dict[int, Split], method: str, data: Data
) -> Predictions | None:
    """Takes the predictions out of the records. None if no fold has any."""
    done = [each for each in records if "predictions" in (each.extras or {})]
    if not done:
        return None
    parts, own_classes = zip(*(each.extras.pop("predictions") for each in done), strict=True)
    y, (rows, made_by, order) = data.y, _places(done, splits)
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
    return Predictions(values, rows, made_by, classes, *_known_of(rows, data), method)


def kept_predictions(
    records: Sequence[FoldRecord], splits: dict[int, Split], data: Data
) -> Predictions | None:
    """From `fold.keep(predictions=...)`. None unless each has a row for every test row."""
    done = [each for each in records if "predictions" in each.kept]
    if not done:
        return None
    try:
        given = (each.kept["predictions"] for each in done)
        parts = [np.asarray(e.detach().cpu() if hasattr(e, "detach") else e) for e in given]
        for each, part in zip(done, parts, strict=True):
            if len(part) != (n_rows := len(splits[each.index].test)):
                raise ValueError(f"fold {each.index} kept {len(part)} for {n_rows} test rows")
        rows, made_by, order = _places(done, splits)
        values = _stack(parts, order)
    except (TypeError, ValueError) as error:
        warnings.warn(f"The kept predictions are not joined: {error}.", stacklevel=3)
        return None
    true, index = _known_of(rows, data)
    has_classes = values.ndim == 2 and np.ndim(true) == 1 and class_codes(data.y) is not None
    classes = np.unique(data.y) if has_classes else ()
    is_by_class = len(classes) > 1 and len(classes) == values.shape[1]
    return Predictions(values, rows, made_by, classes if is_by_class else None, true, index)


def _places(
    records: Sequence[FoldRecord], splits: dict[int, Split]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted rows, their splits, and the order that sorts the folds' joined values."""
    tested = [expand(splits[each.index].test) for each in records]
    order = np.argsort(rows := np.concatenate(tested), kind="stable")
    made_by = np.repeat([each.index for each in records], list(map(len, tested)))
    return rows[order], made_by[order], order


def _known_of(rows: np.ndarray, data: Data) -> tuple[Any, Any]:
    """Their true values, and their labels."""
    indices = (each.index for each in (data.X, data.y) if _is_indexed(each))
    index, true = next(indices, None), None
    if data.y is not None and not sparse.issparse(data.y):
        with contextlib.suppress(ValueError):  # they may be ragged
            true = np.asarray(data.y)[rows]
    return true, index if index is None else index[rows]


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


def _is_indexed(table: Any) -> bool:
    return hasattr(table, "iloc") and hasattr(table, "index")
