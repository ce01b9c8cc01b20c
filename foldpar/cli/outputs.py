"""The files that commands write."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldpar.cli import cells
from foldpar.cli.problem import Problem
from foldpar.results.cv_result import CVResult

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_SIGNED_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def check_outputs(inputs: Sequence[str | Path | None], **outputs: Path | None) -> None:
    """Before any fit, so that hours of work do not end in a file that cannot be written."""
    paths = list(filter(None, outputs.values()))
    for path in paths:
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: give a file name in a folder that exists.")
        if path.exists() and any(e and os.path.exists(e) and path.samefile(e) for e in inputs):
            raise ValueError(f"Writing {path} would overwrite the data or the model.")
    if len({each.resolve() for each in paths}) < len(paths):
        raise ValueError("Two of the outputs name the same file.")
    if (table := outputs.get("predictions")) and table.suffix.lower().startswith(".xls"):
        raise ValueError("--predictions writes CSV, TSV or Parquet, and no workbook.")
    if plot := outputs.get("plot"):
        import matplotlib

        matplotlib.use("agg")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
            raise ValueError(f"--plot must end in .png, .svg, .pdf or .jpg; got {plot.name!r}.")


def save_table(table: pd.DataFrame, path: Path) -> None:
    if (suffix := path.suffix.lower()) in (".parquet", ".pq"):
        table.to_parquet(path, index=False)
        return
    safe = pd.concat([_as_text(e) if cells.is_text(e) else e for _, e in table.items()], axis=1)
    safe.columns = _as_text(pd.Series(table.columns))
    safe.to_csv(path, index=False, sep="\t" if suffix == ".tsv" else ",")


def _as_text(column: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = column.astype("string")
    is_formula = text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER)
    return text.mask(is_formula.fillna(False), "'" + text)


def prediction_columns(guesses: Any, chances: Any, labels: Any) -> dict[str, Any]:
    by_class = () if chances is None else zip(labels, np.transpose(chances), strict=True)
    columns = {"prediction": guesses if labels is None else np.asarray(guesses).astype(str)}
    return columns | {f"p_{label}": column for label, column in by_class}


def row_columns(n_rows: int, ids: pd.Series | None) -> pd.DataFrame:
    frame = pd.DataFrame({"row": range(n_rows)})
    if ids is not None:
        is_taken = ids.name in ("row", "fold", "true", "prediction") or str(ids.name).startswith(
            "p_"
        )
        frame["id " * is_taken + str(ids.name)] = ids.array
    return frame


def out_of_fold(results: dict[str, CVResult], problem: Problem) -> pd.DataFrame:
    """A line for each row of the file, in its order; with repeats, one for each repeat."""
    table, labels = None, problem.labels
    for name, result in results.items():
        if (made := result.predictions) is None:
            continue
        if made.method is None:  # a program wrote them
            columns = pd.DataFrame(list(made.values)).to_dict("series")
        elif labels is None:
            columns = prediction_columns(made.values, None, None)
        else:
            chances = None if made.classes is None else made.values
            columns = prediction_columns(labels[made.labels()], chances, labels)
        prefix = f"{name} " * (len(results) > 1)
        place = {"row": problem.lines.get_indexer(problem.X.index[made.row]), "fold": made.split}
        own = pd.DataFrame(place | {prefix + key: value for key, value in columns.items()})
        table = own if table is None else table.merge(own, how="outer", on=["row", "fold"])
    rows = row_columns(len(problem.lines), problem.ids)
    if table is not None:
        rows = rows.merge(
            table.astype({"fold": "Int64"}), how="left", on="row", suffixes=("", " 2")
        )
    true = pd.Series(
        problem.y if labels is None else labels[problem.y].astype(str), problem.X.index
    )
    return rows.assign(true=true.reindex(problem.lines).array[rows["row"]])
