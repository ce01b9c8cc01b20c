"""The report of a comparison."""

import math

from foldpar.records import Failure
from foldpar.report.document import Document, Grid, failure_lines, figure, scheme_text
from foldpar.stats.comparison import Difference
from foldpar.stats.summary import Summary, why_no_interval


def describe(
    metric: str,
    other_metrics: dict[str, dict[str, Summary]],
    summaries: dict[str, Summary],
    against_best: dict[str, Difference | None],
    rope: float | None,
    failures: dict[str, list[Failure]],
) -> Document:
    best = summaries[next(iter(against_best))]
    header = ["rank", "model", f"mean {metric}", "std", "less the best"]
    header += ["95% interval", "p (Holm)"] * (best.method is not None)
    header += ["better", "equivalent", "worse"] * (best.method is not None and rope is not None)
    rows = []
    for rank, (name, gap) in enumerate(against_best.items(), 1):
        own = summaries[name]
        row = [str(rank), str(name), figure(own.mean, best.std), figure(own.std, best.std)]
        row += [""] * 6 if gap is None else _cells(gap, best.std)
        rows.append(row[: len(header)])
    header += [f"mean {each}" for each in other_metrics]
    for row, name in zip(rows, against_best, strict=True):
        row += [
            figure(e[name].mean, e[next(iter(against_best))].std) for e in other_metrics.values()
        ]
    if best.method is None:
        notes = [f"No test: {why_no_interval(best.scheme)}."]
    else:
        notes = [f"Paired by fold; {best.method} test, two-sided, Holm-adjusted over all pairs."]
        if rope is not None:
            notes.append(
                f"Better, equivalent, worse: probabilities against the best, within {rope:g}."
            )
    return Document(
        f"{len(rows)} models on the same {scheme_text(best.scheme)}",
        Grid(header, rows, "><" + ">" * (len(header) - 2)),
        [line for name, some in failures.items() for line in failure_lines(some, f"{name}: ")],
        notes,
    )


def _cells(gap: Difference, spread: float) -> list[str]:
    interval = f"{figure(gap.low, spread)} to {figure(gap.high, spread)}"
    chances = (gap.p_better, gap.p_equivalent, gap.p_worse)
    return [
        figure(gap.mean, spread),
        interval,
        f"{gap.p_adjusted:.2g}",
        *("nan" if math.isnan(each) else f"{each:.0%}" for each in chances),
    ]
