"""Read a table from a file as people save it."""

from __future__ import annotations

import csv
import itertools
import lzma
import re
import statistics
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from foldpar import machine
from foldpar.cli import cells
from foldpar.cli.headers import check_header, header_row, no_header_error
from foldpar.cli.names import find, folded
from foldpar.internals.pandas import open_compressed

_HEAD_ROWS = 100
_SAMPLE_ROWS = 2000
_BYTES_IN_MEMORY = 4  # for each byte of a file, with the copies that preparing it takes
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]
# Since pandas 3.1 they always are.
_EXACT_FLOATS = {"float_precision": "round_trip"} if pd.__version__[:3] < "3.1" else {}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".zst")
_SEPARATORS = {"blank": " ", " ": " ", "tab": "\t", "\\t": "\t"}


class Read(NamedTuple):
    """The index of `table` is each row's line in the file."""

    table: pd.DataFrame
    decimal: str
    above: Sequence[int] = ()  # lines that hold something, above the header
    nominal: Sequence[str] = ()


def read(path: Path, options: Any) -> Read:
    if options.decimal not in (None, ".", ","):
        raise ValueError(f'--decimal must be "." or ","; got {options.decimal!r}.')
    is_compressed = path.suffix.lower() in _COMPRESSED
    suffix = Path(path.stem if is_compressed else path).suffix.lower()
    readers = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _workbook, ".xlsm": _workbook}
    if suffix in (".xls", ".ods", ".json") or (is_compressed and suffix in readers):
        raise ValueError(f"Cannot read {path.name}. Save it as CSV, ARFF, xlsx or Parquet.")
    try:
        return (readers | {".arff": _arff}).get(suffix, _text)(path, options)
    except (UnicodeError, LookupError) as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise ValueError(
            f"{path.name} is not {options.encoding.removesuffix('-sig')} text ({error}). Name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise ValueError(f"{path.name} is damaged or cut short: {error}.") from None


def _reading_of(columns: Iterable[Any], options: Any) -> dict[str, Any]:
    """pandas' options, by column. In one that is declared to be text, NA may be Namibia."""
    verbatim = {folded(each) for each in (*(options.as_text or ()), options.id) if each}
    marks = {
        name: [*([""] if folded(name) in verbatim else _MISSING), *(options.missing or ())]
        for name in columns
    }
    texts = verbatim.union(map(folded, options.words))
    return {"na_values": marks, "dtype": {name: str for name in marks if folded(name) in texts}}


def _names(rows: Sequence[Sequence[str]], options: Any) -> list[str]:
    """Of a file without a header. After a last separator on every line, there is no column."""
    n_columns = len(rows[0])
    is_open = not any(row[-1].strip() for row in rows if len(row) == n_columns)
    last = f"Unnamed: {n_columns - 1}"  # left out, unless a later row has a value there
    if not options.layouts:
        return [*map(str, range(n_columns - is_open)), *[last] * is_open]
    whole, shorter = (
        next((each for each in options.layouts if len(each) == n), None)
        for n in (n_columns, n_columns - is_open)
    )
    if whole and shorter and whole[: len(shorter)] != shorter:
        raise ValueError(
            f"The lines end in a separator, so either {whole[-1]!r} is empty or the file has "
            f"only {len(shorter)} columns. Give it a header."
        )
    if not whole and not shorter:
        raise ValueError(
            f"The file has {n_columns - is_open} columns and no header, but the model's file had "
            f"{len(options.layouts[0])}, with its target."
        )
    return list(whole) if whole else [*(shorter or ()), last]


def _lines_above(rows: Sequence[Sequence[str]], start: int) -> list[int]:
    return [line for line, row in enumerate(rows[:start], 1) if "".join(row).strip()]


def _size_unpacked(path: Path) -> int:
    """Counted only as far as it takes to refuse it."""
    if path.suffix.lower() not in _COMPRESSED:
        return path.stat().st_size
    n_bytes, most = 0, machine.free_memory() // _BYTES_IN_MEMORY
    with open_compressed(path, None) as opened:
        while n_bytes <= most and (block := opened.handle.read(2**24)):
            n_bytes += len(block)
    return n_bytes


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
        found = {name: header_row(rows, options) for name, rows in heads.items()}
        holding = [name for name, row in found.items() if row is not None]
        if not holding:
            raise no_header_error(options.sought, list(heads.values()))
        if len(holding) > 1:
            raise ValueError(
                f"The sheets {holding} all hold such a table. Choose one with --sheet."
            )
        (sheet,) = holding
        start: Any = found[sheet]
        check_header(heads[sheet], start, options)
        layout: dict[str, Any] = {"header": start}
        if options.header is False:
            layout = {
                "header": None,
                "skiprows": start,
                "names": _names(heads[sheet][start:], options),
            }
        marks = _reading_of(layout.get("names") or book.parse(sheet, nrows=0, **layout), options)[
            "na_values"
        ]
        # As objects: what the workbook stores as text must not be guessed at.
        table = book.parse(sheet, dtype=object, na_values=marks, keep_default_na=False, **layout)
    table.index += start + 1 + (options.header is not False)
    return _with_decimal(table.infer_objects(), options)._replace(
        above=_lines_above(heads[sheet], start)
    )


def _arff(path: Path, options: Any) -> Read:
    from foldpar.internals.sklearn_arff import ArffException, loads

    _refuse_if_too_large(path, _size_unpacked(path))
    with open_compressed(path, options.encoding) as opened:
        text = opened.handle.read()
    try:  # it knows no dates, which are read as in any other file
        found = loads(
            re.sub(r"(?im)^(\s*@attribute\s+(?:'.*?'|\".*?\"|\S+)\s+)date\b.*", r"\1string", text)
        )
    except ArffException as error:
        raise ValueError(f"{path.name} is not valid ARFF: {error}") from None
    table = pd.DataFrame(found["data"], columns=[name for name, _ in found["attributes"]])
    table.index += 1
    nominal = [name for name, kind in found["attributes"] if isinstance(kind, list)]
    return Read(table.mask(table.isin(options.missing or ())), ".", nominal=nominal)


def _with_decimal(table: pd.DataFrame, options: Any) -> Read:
    return Read(table, options.decimal or cells.decimal_mark(table.head(_SAMPLE_ROWS), options))


def _text(path: Path, options: Any) -> Read:
    _refuse_if_too_large(path, _size_unpacked(path))

    def parse(**more: Any) -> pd.DataFrame:
        with open_compressed(path, options.encoding) as opened:
            for _ in range(start):
                opened.handle.readline()
            table = pd.read_csv(
                opened.handle,
                sep=r"\s+" if separator == " " else separator,
                names=names,
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                low_memory=False,
                **more,
            )
        table.index += start + 1 + (names is None)
        return table

    try:
        with open_compressed(path, options.encoding) as opened:
            separator, start, rows = _layout(
                list(itertools.islice(opened.handle, _HEAD_ROWS)), options
            )
        names = _names(rows[start:], options) if options.header is False else None
        reading = _reading_of(names or parse(nrows=0), options)
        sample = parse(**reading | {"dtype": str}, nrows=_SAMPLE_ROWS)
        if options.keeps_codes:
            codes = [name for name, each in sample.items() if cells.are_codes(each.dropna())]
            options.as_text = [*(options.as_text or ()), *codes]
            reading = _reading_of(sample, options)
        decimal = options.decimal or cells.decimal_mark(sample, options, separator)
        table = parse(**reading, decimal=decimal, **_EXACT_FLOATS)
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(
            f"{path.name} is not a regular table: {str(error).strip()} Put quotes around values "
            "that hold the separator."
        ) from None
    return Read(table, decimal, _lines_above(rows, start))


def _layout(lines: list[str], options: Any) -> tuple[str, int, list[list[str]]]:
    """The separator that makes the widest header, the position of that header, and the rows."""
    given = _SEPARATORS.get(options.separator, options.separator)
    if given is not None and len(given) != 1:
        raise ValueError(f'--separator must be one character, "tab" or "blank"; got {given!r}.')
    if given == " ":
        lines = [each.replace("\t", " ").strip() for each in lines]
    readings = {
        each: [
            next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for line in lines
        ]
        for each in given or ",;\t|"
    }
    starts = {each: header_row(rows, options) for each, rows in readings.items()}
    found = [
        (len(readings[each][row]), each, row) for each, row in starts.items() if row is not None
    ]
    if not found:
        raise no_header_error(options.sought, list(readings.values()))
    if options.header is False:  # no name vouches for a row, so most rows must agree
        found = [
            (statistics.median_high(map(len, filter(None, readings[each][start:]))), each, start)
            for _, each, start in found
        ]
        # Commas beside another separator are decimal marks.
        found = [each for each in found if each[1] != "," and each[0] > 1] or found
    _, separator, start = max(found, key=lambda each: (each[0], each[1] == ","))
    check_header(readings[separator], start, options)
    return separator, start, readings[separator]
