"""The model that `foldpar run --save` writes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils.metaestimators import available_if

from foldpar.cli import cells
from foldpar.cli.names import folded
from foldpar.stored_names import stored
from foldpar.wording import listed


@stored
@dataclass(repr=False)
class SavedModel:
    """A fitted model with its preparation and class names. `joblib.load` gives one.

    It predicts from a DataFrame, whose columns it finds by name and reads as `foldpar run` did.

    Attributes
    ----------
    estimator : estimator
        It sees classes as their positions in `classes_`.
    target : str
    classes_ : ndarray or None
    kinds : dict
        For each feature: "number", "date", "text", "category" or "verbatim".
    reading : dict
        How the training file was read: its columns, categories, decimal mark, date formats and
        options.
    """

    estimator: Any
    target: str
    classes_: np.ndarray | None
    kinds: dict[str, str]
    reading: dict[str, Any]

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(list(self.kinds), dtype=object)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Class names, or numbers."""
        return self.named(self.estimator.predict(self.features(X)))

    @available_if(
        lambda self: self.classes_ is not None and hasattr(self.estimator, "predict_proba")
    )
    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """A column for each of `classes_`."""
        return np.asarray(self.estimator.predict_proba(self.features(X)))

    def named(self, guesses: Any) -> np.ndarray:
        return np.asarray(guesses if self.classes_ is None else self.classes_[np.ravel(guesses)])

    def features(
        self, X: pd.DataFrame, decimal: str | None = None, date_format: str | None = None
    ) -> pd.DataFrame:
        """The columns that the estimator takes, in its order and of their kinds."""
        if not isinstance(X, pd.DataFrame):
            raise TypeError(
                f"Give a pandas DataFrame with the columns {listed(list(self.kinds), 12)}."
            )
        given = {folded(name): name for name in X} | {name: name for name in X}
        found = {name: given.get(name, given.get(folded(name))) for name in self.kinds}
        if missing := [repr(name) for name, column in found.items() if column is None]:
            raise ValueError(f"The data lacks what the model needs: {listed(missing, 30)}.")
        rows = X if X.index.is_unique else X.reset_index(drop=True)
        marks = decimal or self.reading["decimal"], date_format
        return pd.DataFrame(
            {name: self._typed(name, rows[each], *marks) for name, each in found.items()}
        )

    def _as_spelt(self, name: str, column: pd.Series) -> pd.Series:
        """The text of the training file, where pandas has read "007" as 7 or "true" as True."""
        is_boolean = types.infer_dtype(column) == "boolean"
        if not is_boolean and column.dtype.kind not in "iuf":
            return column
        known = self.reading["spellings"].get(name, {})
        return column.map(
            lambda each: known.get(each, str(each) if is_boolean else f"{each:.15g}"), "ignore"
        )

    def _typed(
        self, name: str, column: pd.Series, decimal: str, date_format: str | None
    ) -> pd.Series:
        kind = self.kinds[name]
        if kind in ("verbatim", "text"):
            column = self._as_spelt(name, column)
        if kind == "verbatim":
            return cells.verbatim(column)
        column = (
            column.mask(column.isin(self.reading["missing"])) if cells.is_text(column) else column
        )
        if kind == "category":
            return cells.one_form(column.astype("category"))
        if kind == "text":
            return cells.words(column).astype("str").where(column.notna())
        values = cells.typed(column, decimal, date_format or self.reading["date_formats"].get(name))
        if values.isna().all():
            return pd.Series(index=column.index, dtype=float if kind == "number" else "M8[us]")
        is_right = types.is_numeric_dtype if kind == "number" else types.is_datetime64_any_dtype
        if is_right(values):
            return values
        numbers = cells.numbers_spelt(values.astype("str").where(values.notna()))
        is_odd = values.notna() & (numbers.isna() | (kind == "date"))
        if is_odd.any():
            line = is_odd.idxmax()
            raise ValueError(
                f"Column {name!r} must hold {kind}s, but line {line} has {str(column[line])!r}."
            )
        return numbers

    def __repr__(self) -> str:
        return (
            f"<SavedModel for {self.target!r} from {listed(list(self.kinds))}: {self.estimator!r}>"
        )
