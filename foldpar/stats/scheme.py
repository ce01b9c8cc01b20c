"""What statistics need to know of a set of splits."""

from typing import Literal, NamedTuple

from foldpar.stored_names import stored

Kind = Literal[
    "resampled", "leave-one-out", "time-ordered", "bootstrap", "single", "some", "unknown"
]


@stored
class Scheme(NamedTuple):
    name: str
    kind: Kind
    n_splits: int
    n_rows: int
    test_to_train: float  # mean test size over mean training size
    n_repeats: int
    is_time_ordered: bool  # each split tests only on what comes later than its training rows
    digest: bytes  # equal for equal splits
    gap: int | None = 0  # rows between those two; None if the rows are not sorted by time
