"""Read a table from a file as people save it. The target's name tells which row is the header."""

from __future__ import annotations

import csv
import itertools
import statistics
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from foldpar import machine
from foldpar.cli import cells
from foldpar.cli.names import find, folded, suggestion

_HEAD_ROWS = 100
_SAMPLE_ROWS = 2000
_BYTES_IN_MEMORY = 4  # for each byte of a file, with the copies that preparing it takes
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]


class Read(NamedTuple):
    """The index of `table` is each row's line in the file."""

    table: pd.DataFrame
    decimal: str


def read(path: Path, options: Any) -> Read:
    if options.decimal not in (None, ".", ","):
        raise ValueError(f'--decimal must be "." or ","; got {options.decimal!r}.')
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".gz", ".zip", ".json"):
        raise ValueError(f"Cannot read {suffix} files. Save {path.name} as CSV, xlsx or Parquet.")
    reader = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _workbook, ".xlsm": _workbook}
    return reader.get(suffix, _text)(path, options)


def _missing_marks(columns: Iterable[Any], options: Any) -> dict[Any, list[str]]:
    """By column. In one that is declared to be text, NA may be Namibia."""
    as_text = {folded(each) for each in options.as_text or ()}
    return {
        name: [*([""] if folded(name) in as_text else _MISSING), *(options.missing or ())]
        for name in columns
    }


def _refuse_if_too_large(path: Path, n_bytes: int) -> None:
    needed, free = n_bytes * _BYTES_IN_MEMORY, machine.free_memory()
    if needed > free:
        raise ValueError(
            f"{path.name} is too large: it needs about {needed / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free. Use a sample of it, or a larger machine."
        )


def _parquet(path: Path, options: Any) -> Read:
    from pyarrow import parquet

    meta = parquet.read_metadata(path)
    stored = sum(meta.row_group(each).total_byte_size for each in range(meta.num_row_groups))
    _refuse_if_too_large(path, max(stored, 4 * meta.num_rows * meta.num_columns))
    table = pd.read_parquet(path)
    table = table.reset_index(drop=not any(table.index.names))
    table.index += 1
    return _with_decimal(
        table.mask(table.isin(options.missing)) if options.missing else table, options
    )


def _workbook(path: Path, options: Any) -> Read:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path.name} is not an xlsx workbook.")
    with zipfile.ZipFile(path) as archive:
        _refuse_if_too_large(path, sum(each.file_size for each in archive.infolist()))
    with pd.ExcelFile(path, engine="openpyxl") as book:
        names = (
            [find(options.sheet, book.sheet_names, "sheet")] if options.sheet else book.sheet_names
        )
        heads = {
            name: book.parse(name, header=None, nrows=_HEAD_ROWS, dtype=str)
            .fillna("")
            .values.tolist()
            for name in names
        }
        found = {name: _header_row(rows, options.target) for name, rows in heads.items()}
        holding = [name for name, row in found.items() if row is not None]
        if not holding:
            raise _no_header(options.target, list(heads.values()))
        if len(holding) > 1:
            raise ValueError(f"The sheets {holding} all hold the target. Choose one with --sheet.")
        (sheet,) = holding
        start: Any = found[sheet]
        _refuse_repeats(heads[sheet][start], options)
        # As objects: what the workbook stores as text must not be guessed at.
        marks = _missing_marks(book.parse(sheet, header=start, nrows=0), options)
        table = book.parse(
            sheet, header=start, dtype=object, na_values=marks, keep_default_na=False
        )
    table.index += start + 2
    return _with_decimal(table.infer_objects(), options)


def _with_decimal(table: pd.DataFrame, options: Any) -> Read:
    return Read(table, options.decimal or cells.decimal_mark(table.head(_SAMPLE_ROWS), options))


def _text(path: Path, options: Any) -> Read:
    _refuse_if_too_large(path, path.stat().st_size)
    try:
        with path.open(encoding=options.encoding) as file:
            separator, start = _layout(list(itertools.islice(file, _HEAD_ROWS)), options)

        def parse(**more: Any) -> pd.DataFrame:
            with path.open(encoding=options.encoding) as file:
                for _ in range(start):
                    file.readline()
                table = pd.read_csv(
                    file,
                    sep=separator,
                    index_col=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    low_memory=False,
                    **more,
                )
            table.index += start + 2
            return table

        marks = _missing_marks(parse(nrows=0), options)
        sample = parse(dtype=str, na_values=marks, nrows=_SAMPLE_ROWS)
        decimal = options.decimal or cells.decimal_mark(sample, options, separator)
        as_text = {find(each, sample.columns, "column"): str for each in options.as_text or ()}
        table = parse(decimal=decimal, dtype=as_text, na_values=marks, float_precision="round_trip")
        return Read(table, decimal)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path.name} is not {options.encoding.removesuffix('-sig')} text ({error}). Name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(
            f"{path.name} is not a regular table: {str(error).strip()} Put quotes around values "
            "that hold the separator."
        ) from None


def _layout(lines: list[str], options: Any) -> tuple[str, int]:
    """The separator that makes the widest header, and the number of lines above that header."""
    readings = {
        separator: [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for line in lines
        ]
        for separator in ",;\t|"
    }
    rows = {separator: _header_row(each, options.target) for separator, each in readings.items()}
    found = [(len(readings[each][row]), each, row) for each, row in rows.items() if row is not None]
    if not found:
        raise _no_header(options.target, list(readings.values()))
    _, separator, start = max(found)
    _refuse_repeats(readings[separator][start], options)
    return separator, start


def _refuse_repeats(header: Sequence[str], options: Any) -> None:
    """pandas would rename the second, and a copy of the target would become a feature."""
    named = {
        folded(e)
        for e in (options.target, options.group, options.time, *(options.drops or ()))
        if e
    }
    spellings: dict[str, list[str]] = {}
    for each in header:
        spellings.setdefault(each.strip(), []).append(each)
    for name, found in spellings.items():
        if name and len(found) > 1 and (folded(name) in named or len(set(found)) > 1):
            raise ValueError(f"More than one column is named {name!r}. Rename or remove one.")


def _header_row(rows: Sequence[Sequence[str]], target: str) -> int | None:
    """The first row that names the target and is as full as the data; a title is not."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    for index, row in enumerate(rows):
        if filled[index] > 1 and folded(target) in map(folded, row):
            below = [count for count in filled[index + 1 :] if count > 1]
            if filled[index] >= statistics.median_low(below or [0]) - 1:
                return index
    return None


def _no_header(target: str, readings: list[Any]) -> ValueError:
    rows = [
        [cell.strip() for cell in row if cell.strip()] for each in readings for row in each[:30]
    ]
    widest = max(rows, key=len, default=[])
    if len(widest) < 2:
        return ValueError(
            "Found no table of two columns or more. Columns must be separated by commas, "
            "semicolons, tabs or bars; for UTF-16 text, give --encoding utf-16."
        )
    header = next(row for row in rows if len(row) >= max(2, len(widest) - 1))
    if folded(target) in map(folded, header):
        return ValueError("The rows have more values than the header has names.")
    return ValueError(f"There is no column {target!r}. {suggestion(target, header)}")
