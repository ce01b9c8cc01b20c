"""A table without what is only layout, and an account of the rows that were left out."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from foldpar.cli import cells, files
from foldpar.cli.names import folded, suggestion
from foldpar.wording import counted, listed

_BUNDLED = ["breast_cancer", "diabetes", "digits", "iris", "wine"]


@dataclass
class Table:
    frame: pd.DataFrame  # its index is each row's line in the file
    decimal: str = "."
    nominal: list[str] = field(default_factory=list)  # columns that the file calls categories
    dropped: dict[str, list[int]] = field(default_factory=dict)  # lines, by the reason

    def drop(self, is_dropped: Any, reason: str) -> None:
        if len(lines := self.frame.index[is_dropped]):
            self.dropped[reason], self.frame = lines.tolist(), self.frame.drop(lines)

    def notes(self) -> list[str]:
        return [
            f"Left out {counted(len(lines), 'row')} {reason}: "
            f"line{'s' * (len(lines) > 1)} {listed(list(map(str, lines)), 8)}."
            for reason, lines in self.dropped.items()
        ]


def is_bundled(data: str) -> bool:
    return data in _BUNDLED and not Path(data).is_file()


def load_table(options: Any) -> Table:
    path = Path(options.data).expanduser()
    if is_bundled(options.data):
        from sklearn import datasets  # slow to load, and a file does not need it

        frame = getattr(datasets, f"load_{options.data}")(as_frame=True).frame
        return Table(frame.set_axis(frame.index + 1))
    if not path.is_file():
        nearby = [each.name for each in path.parent.glob("*.*")] if path.parent.is_dir() else []
        raise ValueError(
            f"There is no file {str(path)!r}. {suggestion(path.name, _BUNDLED + nearby)}"
        )
    if not options.sought:
        raise ValueError("Name the column to predict with --target.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop surplus values
        read = files.read(path, options)
    frame = _without_unnamed(
        read.table.rename(columns=lambda e: str(e).strip()).dropna(how="all"), options
    )
    above = {"above the header": list(read.above)} if read.above else {}
    table = Table(frame, read.decimal, list(read.nominal), above)
    if all(cells.is_text(each) for _, each in frame.items()) and options.header is not False:
        table.drop(
            frame.iloc[:, -1].astype(str).str.strip() == frame.columns[-1], "with the header again"
        )
    if frame.shape[1] > 2:
        table.drop(table.frame.count(axis=1) <= 1, "with only one value")
    if _ends_in_totals(table.frame):
        table.drop(table.frame.index == table.frame.index[-1], "of totals")
    return table


def _without_unnamed(frame: pd.DataFrame, options: Any) -> pd.DataFrame:
    """Empty columns, and a saved index."""
    for name in [each for each in frame if each.startswith("Unnamed: ") and each != options.id]:
        column = frame[name].dropna()
        if column.empty or (name == frame.columns[0] and column.is_unique):
            frame = frame.drop(columns=name)
        elif options.header is False and not options.layouts:
            frame = frame.rename(columns={name: name.removeprefix("Unnamed: ")})
    return frame


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row starts with a word for a sum that no other row has there."""
    if frame.empty:
        return False
    word = frame.iloc[-1, 0]
    is_sum = folded(word).rstrip(":") in ("total", "totals", "grand total", "sum")
    return is_sum and int((frame.iloc[:, 0] == word).sum()) == 1
