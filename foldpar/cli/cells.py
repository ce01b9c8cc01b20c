"""Turn columns of text into numbers and dates where they hold such, or say what is amiss."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import pandas as pd
from pandas.api import types

from foldpar.cli.names import folded

_NO_NUMBER = ["-", "--", "–", "—", "?", ".", "na", "n/a", "n.a.", "nan", "none", "null"]
_ORNAMENTS = "[$€£¥%]"
_SPACES = " '’\u00a0\u202f"
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
_DATE_LIKE = re.compile(rf"{_DATE}|\d{{1,2}}[ -][A-Za-z]{{3}}|[A-Za-z]{{3,9}} \d{{1,2}}, ")
_SERIAL = r"\d{1,7}([.,]\d+)?"  # a spreadsheet's number for a date
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_BLANKS = re.compile(r"[^\S\n]+")
_TRUTHS = {"true": 1.0, "false": 0.0}
_PROBE = 200
_FEW_VALUES = 10


def is_text(column: pd.Series) -> bool:
    return types.is_object_dtype(column) or isinstance(column.dtype, pd.StringDtype)


def are_codes(texts: pd.Series) -> bool:
    """Mostly digits, and with some that a number would lose: a leading zero, or the sixteenth."""
    return bool(texts.str.fullmatch(r"0\d+|\d{16,}").any() and texts.str.isdigit().mean() > 0.5)


def numbers_spelt(texts: pd.Series) -> pd.Series:
    """What another reader could take each for: 7 for "007", 1 for "true", or else NaN."""
    return pd.to_numeric(texts, errors="coerce").fillna(texts.str.lower().map(_TRUTHS))


def whole_as_integers(table: pd.DataFrame) -> pd.DataFrame:
    """One gap, or an empty line, makes pandas read 78 as 78.0."""
    floats = table.select_dtypes(float)
    is_whole = (floats.isna() | ((floats % 1 == 0) & (floats.abs() < 2**53))).all()
    return table.astype(dict.fromkeys(floats.columns[is_whole], "Int64"))


def verbatim(column: pd.Series) -> pd.Series:
    return column.map(str, "ignore")


def words(column: pd.Series) -> pd.Series:
    """As categories or text."""
    return one_form(_trimmed(column)).reindex(column.index)


def one_form(column: pd.Series) -> pd.Series:
    """Values that differ only in the encoding of accents, or in kinds of space, become one."""
    texts = (each for each in column.dropna().unique() if isinstance(each, str))
    forms = {each: _BLANKS.sub(" ", unicodedata.normalize("NFC", each)).strip() for each in texts}
    if all(old == new for old, new in forms.items()):
        return column
    changed = column.astype(object).map(lambda each: forms.get(each, each), "ignore")
    return changed.astype("category" if column.dtype == "category" else column.dtype)


def _trimmed(column: pd.Series) -> pd.Series:
    text = column.dropna().astype(str).str.strip()
    return text[text != ""]


def _bare(text: pd.Series) -> pd.Series:
    """Without currency and per cent signs, and with any minus as a leading hyphen."""
    text = text.str.replace(_ORNAMENTS, "", regex=True).str.strip().str.replace("−", "-")
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(
        r"^(.*\d)-$", r"-\1", regex=True
    )


def _is_number(text: pd.Series, decimal: str) -> pd.Series:
    point, grouping = re.escape(decimal), f"[{'.' if decimal == ',' else ','}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    return text.str.fullmatch(rf"[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|[-+]?inf")


def decimal_mark(sample: pd.DataFrame, options: Any, separator: str = "") -> str:
    """The mark that the file's numbers show. Where 1,234 could be either number, it asks."""
    texts = (*(options.as_text or ()), *(options.drops or ()), *options.words, options.id or "")
    ignored = set(map(folded, texts))
    votes, doubt = {".": 0, ",": 0}, None
    columns = [
        each for name, each in sample.items() if is_text(each) and folded(name) not in ignored
    ]
    for rows in (_PROBE // 10, len(sample)):  # most files show it in their first rows
        for column in columns:
            head = column.head(rows)
            text = _bare(_trimmed(head[[isinstance(each, str) for each in head]]))
            by_point, by_comma = _is_number(text, "."), _is_number(text, ",")
            if 2 * (by_point | by_comma).sum() > len(text):
                votes["."] += (by_point & ~by_comma).sum()
                votes[","] += (by_comma & ~by_point).sum()
                # Where commas separate columns, 1.234 is taken as written.
                unclear = text[
                    by_point & by_comma & text.str.contains("[.,]" if separator == ";" else ",")
                ]
                doubt = doubt or next(((column.name, *item) for item in unclear.items()), None)
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
    if doubt and options.usual_decimal:
        return str(options.usual_decimal)
    if doubt:
        raise ValueError(
            f"Column {doubt[0]!r}, line {doubt[1]}: {doubt[2]!r} could have decimals or thousands. "
            'Name the decimal mark: --decimal "." or --decimal ",".'
        )
    return "."


def typed(column: pd.Series, decimal: str, date_format: str | None) -> pd.Series:
    """Numbers, trimmed text, or dates, whose `attrs` then have their format."""
    if not is_text(column):
        return one_form(column) if column.dtype == "category" else column
    kind = types.infer_dtype(column)
    if kind in ("date", "datetime"):
        return pd.to_datetime(column)
    if kind == "boolean" and column.notna().all():  # its gaps were rows that were left out
        return column.astype(bool)
    if kind in ("boolean", "decimal", "floating", "integer", "mixed-integer-float"):
        return column.astype(float)
    if kind != "string":  # a workbook's column of true numbers and typed ones
        column = column.map(
            lambda v: str(v).replace(".", decimal) if type(v) is float else v, "ignore"
        )
    text = _trimmed(column)
    values = _dates(text, date_format)
    values = _numbers(text, decimal) if values is None else values
    return (one_form(text) if values is None else values).reindex(column.index)


def _numbers(text: pd.Series, decimal: str) -> pd.Series | None:
    text = text[~text.str.lower().isin(_NO_NUMBER)]
    probe = text.iloc[:: 1 + len(text) // _PROBE]
    if 3 * probe.str.contains(r"\d").sum() <= len(probe):
        return None
    bare = _bare(text)
    is_number = _is_number(bare, decimal)
    if is_number.all():
        grouping = f"[{'.' if decimal == ',' else ','}{_SPACES}]"
        values = bare.str.replace(grouping, "", regex=True).str.replace(",", ".").astype(float)
        return values.where(~text.str.contains("%"), values / 100)
    other = "." if decimal == "," else ","
    with_unit = bare.str.fullmatch(r"[-+<>~]? ?\d[\d.,]* ?[^\d\s]{0,3}")
    with_unit &= text.nunique() > _FEW_VALUES  # 1st, 2nd and 3rd are categories
    share, odd = (is_number | _is_number(bare, other) | with_unit).mean(), text[~is_number]
    if share >= 0.9 or (share >= 0.5 and odd.nunique() <= 3):
        line, value = next(iter(odd.items()))
        raise ValueError(
            f"Column {text.name!r} holds numbers, but line {line} has {value!r}, which is no "
            f"number with the decimal mark {decimal!r}. Correct it, or give --missing {value!r} "
            f"or --decimal {other!r}."
        )
    return None


def _dates(text: pd.Series, date_format: str | None) -> pd.Series | None:
    if text.empty:
        return None
    # A spreadsheet may have left a serial number, or a word, where the first date should be.
    first = next(
        (each for each in text.iloc[: _PROBE // 10] if _DATE_LIKE.match(each)), text.iloc[0]
    )
    readings = {}
    for each in [date_format] * bool(date_format) + _formats_of(first):
        if pd.notna(pd.to_datetime(first, format=each, errors="coerce", utc=True)):
            parsed = pd.to_datetime(text, format=each, errors="coerce", utc=True).dt.tz_localize(
                None
            )
            parsed = parsed.mask(text.str.fullmatch(_SERIAL)) if each == "ISO8601" else parsed
            readings[each] = _in_one_run(parsed) if "%y" in str(each) else parsed
    whole = [each for each, parsed in readings.items() if parsed.notna().all()]
    if whole and (whole[0] == date_format or readings[whole[0]].equals(readings[whole[-1]])):
        readings[whole[0]].attrs["format"] = whole[0]
        return readings[whole[0]]
    if whole:
        line = (readings[whole[0]] != readings[whole[-1]]).idxmax()
        raise ValueError(
            f"Column {text.name!r}, line {line}: {text[line]!r} could start with the day or the "
            f"month. Give --date-format {whole[0]!r} or --date-format {whole[-1]!r}."
        )
    best = max(readings.values(), key=lambda each: each.count(), default=None)
    if best is not None and 2 * best.count() > len(text):
        line = best.isna().idxmax()
        raise ValueError(
            f"Column {text.name!r} holds dates, but line {line} has {text[line]!r}. Correct it, or "
            f"give --missing {text[line]!r}."
        )
    return None


def _in_one_run(dates: pd.Series) -> pd.Series:
    """pandas reads the year 68 as 2068, even if the table goes on with 1969."""
    years = dates.dt.year.dropna().drop_duplicates().sort_values()
    gaps = years.diff().fillna(100 - (years.max() - years.min()))
    first = years.iloc[gaps.argmax()]
    if first == years.min() or first <= pd.Timestamp.now().year:
        return dates
    return dates.mask(dates.dt.year >= first, dates - pd.DateOffset(years=100))


def _formats_of(example: str) -> list[str]:
    if not re.match(_DATE, example):
        days = ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"]
    elif re.match(r"\d{4}", example):
        return ["ISO8601"]
    else:
        mark = re.findall(r"\D", example)[0]
        orders = [("%d", "%m")] if mark == "." else [("%d", "%m"), ("%m", "%d")]
        days = [mark.join([*order, year]) for order in orders for year in ("%Y", "%y")]
    return [day + clock for day in days for clock in _CLOCKS] if re.search(r"\d", example) else []
