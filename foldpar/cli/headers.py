"""Find a table's header among its first rows, by the names of columns that it must have."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import Any

from foldpar.cli.names import folded, suggestion
from foldpar.wording import listed

Rows = Sequence[Sequence[str]]
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_NO_HEADER = "give --no-header, and name columns by their numbers, from 0"


def header_row(rows: Rows, options: Any) -> int | None:
    """The first row that has one of `options.sought` and is as full as the data; a title is not.

    With --no-header, the first row of data.
    """
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    sought, fewest = set(map(folded, options.sought)), options.fewest_columns
    for index, row in enumerate(rows):
        if options.header is False and filled[index] >= fewest:
            return index
        if filled[index] >= fewest and not sought.isdisjoint(map(folded, row)):
            below = [count for count in filled[index + 1 :] if count >= fewest]
            if filled[index] >= statistics.median_low(below or [0]) - 1:
                return index
    return None


def check_header(rows: Rows, start: int, options: Any) -> None:
    if options.header is None and (cell := _datum_in(rows, start, options.sought)):
        raise ValueError(
            f"The file seems to have no header: {cell!r} is on line {start + 1}, which looks like "
            f"data. If it has none, {_NO_HEADER}. If that line is the header, give --header."
        )
    if options.header is not False:
        _refuse_repeats(rows[start], options)


def _datum_in(rows: Rows, start: int, sought: Sequence[str]) -> str | None:
    """The name that led to this row, if the row is only another row of data."""
    row = [cell.strip() for cell in rows[start]]
    others = [
        [c.strip() for c in e] for e in (*rows[:start], *rows[start + 1 :]) if len(e) == len(row)
    ]
    columns = list(zip(*(each for each in others if each != row), strict=True)) or [()] * len(row)
    is_numeric = [2 * sum(map(_is_number, each)) > len(each) for each in columns]
    if any(
        cell and not _is_number(cell) and over for cell, over in zip(row, is_numeric, strict=True)
    ):
        return None  # a word above numbers
    position = next(i for i, cell in enumerate(row) if folded(cell) in map(folded, sought))
    if not _is_number(row[position]):
        return row[position] if row[position] in columns[position] else None
    # Numbered columns, or years, go up in even steps.
    numbers = [float(cell.replace(",", ".")) for cell in row if _is_number(cell)]
    steps = {round(b - a, 9) for a, b in itertools.pairwise(numbers)}
    is_first = not any(sum(map(_is_number, each)) >= len(numbers) for each in rows[:start])
    is_even = steps == {1} or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)
    return None if is_first and is_even else row[position]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _refuse_repeats(header: Sequence[str], options: Any) -> None:
    """pandas would rename the second, and a copy of the target would become a feature."""
    given = (*options.sought, options.group, options.time, options.id, *(options.drops or ()))
    named = {folded(each) for each in given if each}
    spellings: dict[str, list[str]] = {}
    for each in header:
        spellings.setdefault(each.strip(), []).append(each)
    for name, found in spellings.items():
        if name and len(found) > 1 and (folded(name) in named or len(set(found)) > 1):
            raise ValueError(f"More than one column is named {name!r}. Rename or remove one.")


def no_header_error(sought: Sequence[str], readings: list[Any]) -> ValueError:
    rows = [
        [cell.strip() for cell in row if cell.strip()] for each in readings for row in each[:30]
    ]
    widest = max(rows, key=len, default=[])
    if len(widest) < 2:
        return ValueError(
            "Found no table of two columns or more. Columns must be separated by commas, "
            "semicolons, tabs or bars. For blanks, give --separator blank; for UTF-16 text, "
            "--encoding utf-16."
        )
    header = next(row for row in rows if len(row) >= max(2, len(widest) - 1))
    if folded(sought[0]) in map(folded, header):
        return ValueError("The rows have more values than the header has names.")
    advice = suggestion(sought[0], header)
    if 2 * sum(map(_is_number, header)) >= len(header):
        advice = f"The first row looks like data. If the file has no header, {_NO_HEADER}."
    return ValueError(f"There is no column {listed(list(map(repr, sought)), 12)}. {advice}")
