"""The report of one cross-validation."""

from collections import Counter
from collections.abc import Sequence

from foldpar.records import FoldRecord, RunSummary
from foldpar.report.document import (
    Document,
    Grid,
    failure_lines,
    figure,
    run_lines,
    scheme_text,
)
from foldpar.stats.summary import Summary, why_no_interval
from foldpar.wording import counted, settings

WHERE_TRACEBACKS_ARE = "Tracebacks: result.failures[i].traceback"
_MOST_FOLDS = 10


def describe(
    title: str,
    folds: Sequence[FoldRecord],
    summaries: dict[str, Summary],
    labels: dict[str, str],
    train_means: dict[str, float],
    run: RunSummary,
) -> Document:
    scheme = next(iter(summaries.values())).scheme
    has_interval = why_no_interval(scheme) is None
    header = ["metric", "mean", "variance", "std", *["95% interval"] * has_interval]
    header += [*["train"] * bool(train_means), "folds"]
    rows = [
        [
            labels[name],
            figure(summary.mean, summary.std),
            f"{summary.variance:.3g}",
            figure(summary.std, summary.std),
            *([interval_text(summary)] if has_interval else []),
            *([figure(train_means[name], summary.std)] if train_means else []),
            _fold_scores([fold.scores[name] for fold in folds], summary.std),
        ]
        for name, summary in summaries.items()
    ]
    failures = [fold.failure for fold in folds if fold.failure]
    n_finished = sum(fold.failure is None and fold.worker != "" for fold in folds)
    problems = failure_lines(failures)
    if any(each.traceback for each in failures):
        problems.append(WHERE_TRACEBACKS_ARE)
    method = _method_text(next(iter(summaries.values())))
    return Document(
        f"{title}: {scheme_text(scheme, n_finished)}",
        Grid(header, rows, "<" + ">" * (len(header) - 2) + "<"),
        _parameters(folds),
        problems,
        [f"Variance and std are of the fold scores (ddof=1). {method}", *run_lines(run)],
    )


def interval_text(summary: Summary) -> str:
    low, high = summary.interval()
    return f"{figure(low, summary.std)} to {figure(high, summary.std)}"


def _method_text(summary: Summary) -> str:
    if summary.method is None:
        return f"No interval: {why_no_interval(summary.scheme)}."
    return f"Interval: {summary.method}."


def _fold_scores(scores: list[float], spread: float) -> str:
    shown = scores if len(scores) <= _MOST_FOLDS else scores[:5]
    more = f" and {len(scores) - len(shown):,} more" * (len(scores) > len(shown))
    return " ".join(figure(score, spread) for score in shown) + more


def _parameters(folds: Sequence[FoldRecord]) -> list[str]:
    chosen = {fold.index: settings(fold.params) for fold in folds if fold.params}
    counts = Counter(chosen.values())
    if len(counts) == 1:
        return [f"Parameters: {next(iter(counts))}"]
    if len(chosen) <= _MOST_FOLDS:
        return [f"Fold {index} chose {text}" for index, text in chosen.items()]
    return [f"{counted(n, 'fold')} chose {text}" for text, n in counts.most_common(_MOST_FOLDS)]
