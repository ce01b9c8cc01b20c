"""The report of a search."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldpar.records import FoldRecord, RunSummary
from foldpar.report.document import (
    Document,
    Grid,
    failure_lines,
    figure,
    run_lines,
    scheme_text,
)
from foldpar.stats.scheme import Scheme
from foldpar.wording import counted, plain, settings

_MOST_CANDIDATES = 10
_MOST_REASONS = 5


def describe(
    title: str,
    results: dict[str, Any],
    metrics: list[str],
    deciding: str,
    corrected: float,
    records: Sequence[FoldRecord],
    scheme: Scheme,
    run: RunSummary,
) -> Document:
    ranks, n_candidates = results[f"rank_test_{deciding}"], len(results["params"])
    order = np.argsort(ranks, kind="stable")[:_MOST_CANDIDATES]
    spreads = {name: results[f"std_test_{name}"][order[0]] for name in metrics}
    dropped = results.get("dropped", np.zeros(n_candidates, bool))
    rows = [
        [
            str(ranks[index]),
            *(figure(results[f"mean_test_{name}"][index], spreads[name]) for name in metrics),
            settings(results["params"][index]),
        ]
        for index in order
        if not dropped[index]
    ]
    notes = []
    if not math.isnan(corrected):
        among = " among those that finished" * bool(dropped.any())
        notes.append(
            f"Corrected for choosing the best{among}, its {deciding} is "
            f"{figure(corrected, spreads[deciding])}."
        )
    if any(each.history or each.pruned for each in records) and "dropped" in results:
        n_steps = sum(len(each.history) for each in records)
        n_ended, n_fits = sum(not each.pruned for each in records), n_candidates * scheme.n_splits
        notes.append(
            f"{counted(int(dropped.sum()), 'candidate')} dropped. {n_ended:,} of {n_fits:,} fits "
            f"ran to their end, and {counted(n_steps, 'step')} were reported in all."
        )
    elif "dropped" in results:
        notes.append(
            f"The race dropped {counted(int(dropped.sum()), 'candidate')}, and needed "
            f"{len(records):,} of {n_candidates * scheme.n_splits:,} fits."
        )
    header = ["rank", *(f"mean {name}" for name in metrics), "parameters"]
    return Document(
        f"{title}: {counted(n_candidates, 'candidate')}, {scheme_text(scheme)}",
        Grid(header, rows, ">" * (len(header) - 1) + "<"),
        failure_lines(each.failure for each in records if each.failure),
        notes
        + run_lines(run)
        + [f"Not shared: {plain(each)}." for each in run.not_shared[:_MOST_REASONS]],
    )
