"""The report of a search."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foldpar.records import FoldRecord, RunSummary
from foldpar.report.document import Document, Grid, failure_lines, figure, run_lines
from foldpar.wording import plain, settings

_MOST_CANDIDATES = 10
_MOST_REASONS = 5


class Column(NamedTuple):
    name: str
    values: np.ndarray  # of all candidates
    spread: float  # which decides the digits


def describe(
    heading: str,
    ranked: dict[int, tuple[int, dict[str, Any]]],  # each candidate's rank and parameters
    columns: list[Column],
    notes: list[str],
    records: Sequence[FoldRecord],
    run: RunSummary,
) -> Document:
    rows = [
        [str(rank), *(figure(e.values[index], e.spread) for e in columns), settings(params)]
        for index, (rank, params) in itertools.islice(ranked.items(), _MOST_CANDIDATES)
    ]
    header = ["rank", *(each.name for each in columns), "parameters"]
    reasons = [f"Not shared: {plain(each)}." for each in run.not_shared[:_MOST_REASONS]]
    return Document(
        heading,
        Grid(header, rows, ">" * (len(header) - 1) + "<"),
        failure_lines(each.failure for each in records if each.failure),
        notes + run_lines(run) + reasons,
    )
