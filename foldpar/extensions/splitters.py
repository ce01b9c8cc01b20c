"""Hold-out, bootstrap and time splitters."""

from __future__ import annotations

import numbers
from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from foldpar.internals.sklearn import count_rows
from foldpar.stored_names import stored
from foldpar.tasks.carving import carve, group_codes
from foldpar.times import Span, forward_splits, span_of, times_of
from foldpar.types import RandomState, Rows


@stored
class Holdout(BaseCrossValidator):
    """One shuffled split, stratified when y holds classes, that keeps groups whole.

    Parameters
    ----------
    test_size : float or int, default=0.2
        A share of the rows, or a number of them. Whole groups meet it as nearly as they can.
    random_state : int, RandomState or None, default=None

    Examples
    --------
    >>> ((train, test),) = Holdout(0.25, random_state=0).split(range(8), [0, 1] * 4)
    >>> len(train), sorted((test % 2).tolist())
    (6, [0, 1])
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, test_size: float = 0.2, random_state: RandomState = None) -> None:
        self.test_size = test_size
        self.random_state = random_state

    def split(
        self, X: Rows, y: Rows | None = None, groups: Rows | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and the test rows."""
        yield carve(count_rows(X), self.test_size, y, groups, self.random_state)

    def get_n_splits(
        self, X: Rows | None = None, y: Rows | None = None, groups: Rows | None = None
    ) -> int:
        """Return 1."""
        return 1


@stored
class Bootstrap(BaseCrossValidator):
    """Train on rows drawn with replacement, and test on those never drawn.

    With `groups`, whole groups are drawn.

    Parameters
    ----------
    n_resamples : int, default=200
    random_state : int, RandomState or None, default=None

    Examples
    --------
    >>> [len(train) for train, test in Bootstrap(3, random_state=0).split(range(10))]
    [10, 10, 10]
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, n_resamples: int = 200, random_state: RandomState = None) -> None:
        self.n_resamples = n_resamples
        self.random_state = random_state

    def split(
        self, X: Rows, y: Rows | None = None, groups: Rows | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the drawn rows, with repeats, and the out-of-bag rows."""
        rows = np.arange(count_rows(X))
        units = rows if groups is None else group_codes(groups)
        n_units = int(units.max(initial=0)) + 1
        if n_units < 2:
            raise ValueError("The bootstrap needs at least two rows, or two groups.")
        generator = check_random_state(self.random_state)
        for _ in range(self.get_n_splits()):
            times = np.ones(n_units, dtype=int)
            while times.all():  # nothing would be left to test on
                times = np.bincount(generator.randint(n_units, size=n_units), minlength=n_units)
            # Shuffled: repeats side by side would fill a mini-batch with one row.
            yield generator.permutation(np.repeat(rows, times[units])), rows[times[units] == 0]

    def get_n_splits(
        self, X: Rows | None = None, y: Rows | None = None, groups: Rows | None = None
    ) -> int:
        """Return `n_resamples`."""
        if not isinstance(self.n_resamples, numbers.Integral) or self.n_resamples < 1:
            raise ValueError(f"n_resamples must be a positive integer, not {self.n_resamples!r}.")
        return self.n_resamples


@stored
class TimeSplit(BaseCrossValidator):
    """Train on the past and test on what follows, by the times given as `groups`, in any row order.

    The distinct times are divided as `TimeSeriesSplit` divides rows, so equal times stay together.
    Early stopping, and a nested search whose `cv` is a number, keep the order and the gap.

    Parameters
    ----------
    n_splits : int, default=5
    gap : int, str or timedelta, default=0
        What is left out before the test rows: a number of distinct times, or a duration such as
        "14D", "2W", "12h" or "30min".
    window : int, str or timedelta, optional
        How far training reaches back from the gap. By default, to the start.

    Examples
    --------
    >>> import numpy as np
    >>> days = np.array(["2024-01-09", "2024-01-01", "2024-01-08", "2024-01-02"], "M8[D]")
    >>> for train, test in TimeSplit(1, gap="6D").split(days, groups=days):
    ...     print(train, test)
    [1] [0 2]
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, n_splits: int = 5, *, gap: Span = 0, window: Span | None = None) -> None:
        if not isinstance(n_splits, numbers.Integral) or n_splits < 1:
            raise ValueError(f"n_splits must be a positive integer, not {n_splits!r}.")
        span_of("gap", gap)
        span_of("window", 0 if window is None else window)
        self.n_splits: int = n_splits
        self.gap: Span = gap
        self.window: Span | None = window

    def split(
        self, X: Rows, y: Rows | None = None, groups: Rows | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and the test rows, the earliest split first."""
        times = times_of(groups)
        if len(times) != count_rows(X):
            raise ValueError(f"X has {count_rows(X)} rows, but groups= has {len(times)} times.")
        return forward_splits(times, self.n_splits, self.gap, self.window)

    def get_n_splits(
        self, X: Rows | None = None, y: Rows | None = None, groups: Rows | None = None
    ) -> int:
        """Return `n_splits`."""
        return self.n_splits
