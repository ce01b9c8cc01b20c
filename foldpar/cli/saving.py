"""`foldpar run --save` and `foldpar predict`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import pandas as pd
from pandas.api import types

from foldpar.cli import cells
from foldpar.cli.names import find, folded
from foldpar.cli.outputs import check_outputs, prediction_columns, row_columns, save_table
from foldpar.cli.problem import Problem, is_category
from foldpar.cli.saved_model import SavedModel
from foldpar.cli.tables import load_table
from foldpar.project.ownership import loaded_user_modules
from foldpar.wording import counted, plain


def save_model(estimator: Any, problem: Problem, options: Any) -> None:
    kinds = {name: _kind_of(column, problem) for name, column in problem.X.items()}
    reading = problem.reading | {"missing": options.missing or [], "header": options.header}
    texts = (name for name in kinds if kinds[name] in ("verbatim", "text"))
    reading["spellings"] = {name: _spellings(problem.X[name]) for name in texts}
    reading["categories"] = {
        name: set(column.dropna()) for name, column in problem.X.items() if is_category(column)
    }
    model = SavedModel(estimator, problem.target, problem.labels, kinds, reading)
    own = list(loaded_user_modules().values())
    for module in own:  # so that the file loads where the user's models.py is not
        cloudpickle.register_pickle_by_value(module)
    try:
        content = cloudpickle.dumps(model)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    unfinished = options.save.with_name(f".{options.save.name}.{os.getpid()}")
    unfinished.write_bytes(content)
    unfinished.replace(options.save)


def _spellings(column: pd.Series) -> dict[float, str]:
    """Of the values that could be taken for numbers."""
    texts = pd.Series(column.dropna().unique(), dtype="str")
    numbers = cells.numbers_spelt(texts).dropna()
    return dict(zip(numbers.astype(float), texts[numbers.index], strict=True))


def _kind_of(column: pd.Series, problem: Problem) -> str:
    if column.name in problem.verbatim:
        return "verbatim"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_datetime64_any_dtype(column):
        return "date"
    return "number" if types.is_numeric_dtype(column) else "text"


def predict_command(options: Any) -> None:
    check_outputs([options.data, options.model], predictions=options.predictions)
    model = _loaded(options.model)
    _read_as_in_training(options, model)
    table = load_table(options)
    frame = table.frame
    if frame.empty:
        raise ValueError(f"{options.data} has no rows.")
    ids = cells.verbatim(frame[find(options.id, frame, "column")]) if options.id else None
    warnings.filterwarnings("ignore", "Found unknown categories")  # a note names them
    X = model.features(frame, table.decimal, options.date_format)
    chances = model.estimator.predict_proba(X) if hasattr(model, "predict_proba") else None
    columns = prediction_columns(model.named(model.estimator.predict(X)), chances, model.classes_)
    found = row_columns(len(frame), ids).assign(**columns)
    if targets := [name for name in frame if folded(name) == folded(model.target)]:
        found["true"] = _true_values(frame[targets[0]], table.decimal, model.classes_).array
    save_table(found, options.predictions)
    written = f"Wrote {counted(len(found), 'prediction')} to {options.predictions}."
    print(*map(plain, [*table.notes(), *_unseen_categories(X, model), written]), sep="\n")


def _true_values(column: pd.Series, decimal: str, classes: Any) -> pd.Series:
    """Spelt as the predictions are, so that the two can be compared."""
    if classes is None:
        return cells.typed(column, decimal, None)
    given = cells.verbatim(column)
    found = given.dropna().drop_duplicates().astype("str")
    names = pd.Series(classes).astype("str")
    spelling: dict[str, str] = {}
    for key in (cells.numbers_spelt, lambda each: each.map(folded), lambda each: each):
        keys = key(names).dropna().drop_duplicates(keep=False)
        matches = key(found).map(dict(zip(keys, names[keys.index], strict=True))).dropna()
        spelling |= dict(zip(found[matches.index], matches, strict=True))
    return given.replace(spelling)


def _unseen_categories(X: pd.DataFrame, model: SavedModel) -> Iterator[str]:
    for name, known in model.reading["categories"].items():
        if len(unseen := X[name][X[name].notna() & ~X[name].isin(known)]):
            yield (
                f"Column {name!r} has a category that training did not, in "
                f"{counted(len(unseen), 'row')}: such as {unseen.iloc[0]!r} on line "
                f"{unseen.index[0]}."
            )


def _loaded(path: Path) -> SavedModel:
    try:
        model = joblib.load(path)
    except (OSError, ImportError):
        raise
    except Exception as error:
        model = error
    if not isinstance(model, SavedModel):
        raise ValueError(f"{path} is not a file that `foldpar run --save` wrote ({model!r:.80}).")
    return model


def _read_as_in_training(options: Any, model: SavedModel) -> None:
    kinds, reading = model.kinds, model.reading
    options.sought, options.fewest_columns = list(kinds), min(len(kinds), 2)
    options.group = options.time = options.drops = None
    options.header = reading["header"] if options.header is None else options.header
    options.missing = [*reading["missing"], *(options.missing or ())]
    options.as_text = [name for name in kinds if kinds[name] == "verbatim"]
    options.words = [name for name in kinds if kinds[name] == "text"]
    options.words += [model.target] * (model.classes_ is not None)
    options.usual_decimal = reading["decimal"]
    # Without a header, the columns are those of the training file, with or without its target.
    columns = reading["columns"]
    options.layouts = [columns, [each for each in columns if each != model.target], list(kinds)]
