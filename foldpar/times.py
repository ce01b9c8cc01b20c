"""Times of rows, and spans between them."""

from __future__ import annotations

import datetime
import numbers
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

Span = int | str | datetime.timedelta | np.timedelta64  # a whole number counts distinct times
_UNITS = {"w": "W", "d": "D", "h": "h", "min": "m", "s": "s", "ms": "ms"}


def times_of(groups: Any) -> np.ndarray:
    """As numbers, or as NumPy's dates. Refuses what has no order, or has gaps."""
    if groups is None:
        raise ValueError("TimeSplit needs the time of each row: pass them as groups=.")
    dtype = getattr(groups, "dtype", None)
    if getattr(dtype, "ordered", False):  # pandas' ordered categories
        codes = np.asarray(getattr(groups, "cat", groups).codes)
        values = np.where(codes < 0, np.nan, codes)
    elif getattr(dtype, "tz", None) is not None:
        values = np.asarray(getattr(groups, "dt", groups).tz_convert(None))
    elif str(dtype) == "category":
        raise TypeError("The times in groups= are categories with no order. Give dates or numbers.")
    else:
        values = np.asarray(groups)
    if values.ndim != 1:
        raise ValueError(f"groups= must hold one time for each row; its shape is {values.shape}.")
    values = _from_objects(values) if values.dtype == object else values
    if values.dtype.kind not in "iufMm":
        raise _no_order(values[0].item())
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise ValueError(
            f"The time is missing for {len(missing):,} of the rows in groups=, first for row "
            f"{missing[0]}. Fill the times in, or leave those rows out."
        )
    return values


def _from_objects(values: np.ndarray) -> np.ndarray:
    is_there = np.array([str(each) not in ("None", "nan", "NaT", "<NA>") for each in values])
    present = [
        each.start_time if hasattr(each, "start_time") else each for each in values[is_there]
    ]
    if all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in present):
        found = np.full(len(values), np.nan)
    elif odd := [each for each in present if not isinstance(each, datetime.date | np.datetime64)]:
        raise _no_order(odd[0])
    elif len({getattr(each, "tzinfo", None) is None for each in present}) > 1:
        raise TypeError(
            "Only some of the times in groups= have a time zone, so they have no order."
        )
    else:
        found, present = np.full(len(values), "NaT", "M8[us]"), list(map(_in_utc, present))
    found[is_there] = present
    return found


def _in_utc(time: Any) -> Any:
    has_zone = getattr(time, "tzinfo", None) is not None
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if has_zone else time


def _no_order(example: Any) -> TypeError:
    return TypeError(
        f"The times in groups= must be dates or numbers, and {example!r} is a "
        f"{type(example).__name__}, which has no order in time. For text, use pandas.to_datetime."
    )


def span_of(name: str, given: Any) -> int | np.timedelta64:
    span: Any = None
    if isinstance(given, datetime.timedelta | np.timedelta64):
        span = np.timedelta64(given)
    elif isinstance(given, numbers.Integral):
        span = int(given)
    elif isinstance(given, str) and (parts := re.fullmatch(r"(\d+) ?([a-z]+)", given.lower())):
        unit: Any = _UNITS.get(re.sub(r"(?<=[dwh])(ay|eek|our)s?$", "", parts[2]))
        span = unit and np.timedelta64(int(parts[1]), unit)
    if span is None or not span >= span * 0:
        raise ValueError(
            f'{name} must be a number of distinct times, or a duration such as "14D", "2W", "12h" '
            f'or "30min"; got {given!r}.'
        )
    return span


def count_before(distinct: np.ndarray, position: int, span: int | np.timedelta64) -> int:
    """How many of the sorted times lie more than `span` before the one at `position`."""
    if isinstance(span, int):
        return max(position - span, 0)
    if distinct.dtype.kind not in "Mm":
        raise TypeError(f"A duration ({span}) needs dates in groups=, and these are numbers.")
    return int(np.searchsorted(distinct - distinct[position], -span))


def forward_splits(
    times: np.ndarray, n_splits: int, gap: Span, window: Span | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The distinct times are divided as `TimeSeriesSplit` divides rows."""
    distinct, ranks = np.unique(times, return_inverse=True)
    size, skipped = len(distinct) // (n_splits + 1), span_of("gap", gap)
    if not size:
        raise ValueError(f"{n_splits} folds need more than {len(distinct)} distinct times.")
    for start in range(len(distinct) - n_splits * size, len(distinct), size):
        first, stop = 0, count_before(distinct, start, skipped)
        if window is not None and isinstance(width := span_of("window", window), int):
            first = max(stop - width, 0)
        elif window is not None:
            edge, more = (stop, width) if isinstance(skipped, int) else (start, width + skipped)
            first = count_before(distinct, edge, more)
        if first >= stop:
            raise ValueError(
                f"No training rows are left before {distinct[start]}, with gap={gap!r} and "
                f"window={window!r}. Use a smaller gap, a longer window or fewer folds."
            )
        train, test = (ranks >= first) & (ranks < stop), (ranks >= start) & (ranks < start + size)
        yield np.flatnonzero(train), np.flatnonzero(test)
