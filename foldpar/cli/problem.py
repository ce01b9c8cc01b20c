"""From a file and options to features, a target and a splitter."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn import model_selection

import foldpar
from foldpar.cli import cells
from foldpar.cli.names import find, folded
from foldpar.cli.tables import is_bundled, load_table
from foldpar.tasks.carving import class_codes
from foldpar.times import times_of
from foldpar.wording import counted

_MOST_CATEGORIES = 40  # where skrub too turns from categories to text
_MOST_NUMBERED_CLASSES = 20


@dataclass
class Problem:
    X: pd.DataFrame
    y: np.ndarray
    labels: np.ndarray | None  # where y holds codes for classes, their names
    has_classes: bool
    groups: np.ndarray | None
    splitter: Any
    lines: pd.Index  # of every row in the file, used or not
    notes: list[str]
    target: str
    table: pd.DataFrame  # the used rows, with their target, groups and ids
    ids: pd.Series | None  # of every row
    verbatim: set[str]  # columns that are taken as they are written
    reading: dict[str, Any]  # what a saved model needs, to read another file alike
    dropped: dict[str, list[int]]

    @property
    def is_clean(self) -> bool:
        """Whether any model can take X as it is."""
        return all(map(types.is_numeric_dtype, self.X.dtypes)) and not self.X.isna().any(axis=None)


def load(options: Any, wants_classes: bool | None) -> Problem:
    """`wants_classes` is what the chosen models predict, if there are any."""
    target = options.target or "target" * is_bundled(options.data)
    options.sought = [target] if target else []
    read = load_table(options)
    target, lines, decimal = _column(target, read.frame, options), read.frame.index, read.decimal
    name = options.id and _column(options.id, read.frame, options)
    ids = cells.verbatim(read.frame[name]) if name else None
    read.drop(~_has_value(read.frame[target]), "without a target")
    table, notes = read.frame, read.notes()
    reading: dict[str, Any] = {"columns": list(table), "decimal": decimal}
    if len(table) < options.folds:
        raise ValueError(
            f"{counted(len(table), 'row')} with a target cannot make {options.folds} folds."
        )
    group, time = (each and _column(each, table, options) for each in (options.group, options.time))
    dropped = {_column(each, table, options) for each in options.drops or ()}
    as_text = {_column(each, table, options) for each in options.as_text or ()} | {group, name}
    columns = {}
    for each, column in table.items():
        if each in as_text:
            columns[each] = cells.verbatim(column)
        elif each in read.nominal and (each != target or wants_classes is not False):
            columns[each] = cells.words(column)
        elif each not in dropped or each in (target, time):
            try:
                columns[each] = cells.typed(column, decimal, options.date_format)
            except ValueError as error:
                raise ValueError(f"{error} If it is text, give --text {each!r}.") from None
    reading["date_formats"] = {
        k: v.attrs["format"] for k, v in columns.items() if "format" in v.attrs
    }
    table, others = pd.DataFrame(columns), {target, group, name, *dropped}
    for name in filter(None, (target, group, time)):
        if table[name].isna().any():
            line = table[name].isna().idxmax()
            raise ValueError(
                f"Column {name!r} has no value on line {line}, and every row needs one. If it "
                f"has one such as NA, give --text {name!r}."
            )
    if time:
        table = _in_time_order(table, time)
    X = table.drop(columns=[name for name in table if name in others])
    if X.shape[1] == 0:
        raise ValueError("No column is left to predict from.")
    if target not in as_text and cells.is_text(table[target]):
        table[target] = _one_spelling(table[target].astype(str), notes)
    y, labels, has_classes = _target(table[target], options.task, wants_classes, notes)
    notes.insert(0, f"Read {counted(len(lines), 'row')} of {Path(options.data).name}. {_kinds(X)}.")
    splitter = _splitter(options, has_classes, bool(time))
    groups = pd.factorize(cells.one_form(table[group]), sort=True)[0] if group else None
    groups = times_of(table[time]) if time else groups
    table = table.drop(columns=list(dropped.intersection(table) - {target}))
    more = target, table, ids, as_text, reading, read.dropped
    return Problem(X, y, labels, has_classes, groups, splitter, lines, notes, *more)


def _column(typed: str, table: pd.DataFrame, options: Any) -> str:
    if options.header is not False or typed in table:
        return find(typed, table, "column")
    if typed == "-1":
        return str(table.columns[-1])
    last = table.shape[1] - 1
    raise ValueError(f"There is no column {typed!r}. Without a header, they are 0 to {last}.")


def _has_value(column: pd.Series) -> pd.Series:
    if not cells.is_text(column):
        return column.notna()
    text = column.astype(str).str.strip()
    marks = ["", "?"] if text[column.notna()].nunique() <= 3 else ["", "?", "-"]  # "+" and "-"
    return column.notna() & ~text.isin(marks)


def _in_time_order(table: pd.DataFrame, time: str) -> pd.DataFrame:
    if cells.is_text(table[time]):
        raise ValueError(
            f"--time needs dates or numbers, and {time!r} holds {table[time].iloc[0]!r}. "
            "If these are dates, give --date-format."
        )
    return table.sort_values(time, kind="stable")


def _target(
    column: pd.Series, task: str | None, wants_classes: bool | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None, bool]:
    is_numeric = types.is_numeric_dtype(column) and not types.is_bool_dtype(column)
    y = column.to_numpy(float) if is_numeric else np.asarray(column.astype(str), dtype=str)
    distinct = np.unique(y)
    is_whole = is_numeric and bool((y == np.round(y)).all())
    looks_like_classes = not is_numeric or (
        len(distinct) <= _MOST_NUMBERED_CLASSES and class_codes(y) is not None
    )
    has_classes = next(
        each
        for each in (task and task == "classes", wants_classes, looks_like_classes)
        if each is not None
    )
    if wants_classes not in (None, has_classes):
        raise ValueError(f"--task {task} does not suit the model.")
    if not has_classes:
        if not is_numeric:
            raise ValueError(
                f"The target {column.name!r} holds text, such as {y[0]!r}: use a classifier."
            )
        notes.append(
            f"The target {column.name!r} is taken for numbers, {y.min():g} to {y.max():g}."
        )
        return y, None, False
    if len(distinct) < 2 or (2 * len(distinct) > len(y) and task is None):
        raise ValueError(
            f"The target {column.name!r} has {counted(len(distinct), 'distinct value')} in "
            f"{len(y)} rows, which cannot be classes. Check --target and --model."
        )
    labels = distinct.astype(int) if is_whole else distinct
    positive = f", of which {str(labels[1])!r} is positive" if len(labels) == 2 else ""
    notes.append(f"The target {column.name!r} is taken for classes: {len(labels)}{positive}.")
    return np.searchsorted(distinct, y), labels, True


def _one_spelling(column: pd.Series, notes: list[str]) -> pd.Series:
    """Words that differ only in letter case are one class. Codes such as AA and Aa are not."""
    usual: dict[str, str] = {}
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelling = {
        v: usual.setdefault(folded(v) if len(set(folded(v))) > 1 else v, v) for v in counts.index
    }
    if merged := [f"{old!r} as {new!r}" for old, new in spelling.items() if old != new]:
        listed = ", ".join(merged[:3]) + ", ..." * (len(merged) > 3)
        notes.append(f"Read the class {listed}; --text {column.name!r} keeps them apart.")
    return column.map(spelling)


def is_category(column: pd.Series) -> bool:
    is_worded = cells.is_text(column) or column.dtype == "category"
    return is_worded and column.nunique() < _MOST_CATEGORIES


def _kinds(X: pd.DataFrame) -> str:
    def kind(column: pd.Series) -> str:
        if types.is_numeric_dtype(column):
            return "number"
        if types.is_datetime64_any_dtype(column):
            return "date"
        return "category" if is_category(column) else "text"

    kinds = {name: kind(column) for name, column in X.items()}
    parts = []
    for each in ("number", "category", "text", "date"):
        if names := [name for name in kinds if kinds[name] == each]:
            listed = f" ({', '.join(names[:4])}{', ...' * (len(names) > 4)})" * (each != "number")
            parts.append(f"{len(names)} {each}{listed}")
    n_missing = int(X.isna().sum().sum())
    return f"Columns: {', '.join(parts)}" + f"; {counted(n_missing, 'missing value')}" * bool(
        n_missing
    )


def _splitter(options: Any, has_classes: bool, has_times: bool) -> Any:
    if options.repeats > 1 and (options.group or options.time):
        raise ValueError("--repeats cannot be combined with --group or --time.")
    if options.gap and not has_times:
        raise ValueError("--gap needs --time.")
    if has_times:
        if options.group:
            raise ValueError("Give either --time or --group.")
        return foldpar.TimeSplit(
            options.folds, gap=int(gap) if (gap := options.gap or "0").isdigit() else gap
        )
    name = "Stratified" * has_classes + "Group" * bool(options.group) + "KFold"
    settings = {"n_splits": options.folds, "random_state": options.random_state}
    if options.repeats > 1:
        return getattr(model_selection, f"Repeated{name}")(n_repeats=options.repeats, **settings)
    return getattr(model_selection, name)(shuffle=True, **settings)
