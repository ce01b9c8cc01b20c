"""Pictures of folds and of comparisons. Each returns its matplotlib axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldpar.records import FoldRecord
from foldpar.report.canvas import BLUE, GREY, ORANGE, RED, axes, count_along_x, label, legend
from foldpar.report.document import figure
from foldpar.report.folds import interval_text
from foldpar.stats.comparison import Difference
from foldpar.stats.summary import Summary

_MOST_LABELLED = 30


def _dot_size(count: int) -> float:
    return float(np.clip(1500 / count, 8, 45))


def plot_folds(
    ax: Any, title: str, metric: str, by_fold: dict[int, float], summary: Summary
) -> Any:
    ax = axes(ax, f"{title}, {summary.scheme.name}", "fold", metric)
    folds, scores = np.array(list(by_fold)), np.array(list(by_fold.values()))
    missing = ~np.isfinite(scores)
    ax.scatter(folds, scores, s=_dot_size(len(scores)), color=BLUE, zorder=3, label="fold score")
    if missing.any():
        at_bottom = {"transform": ax.get_xaxis_transform(), "color": RED, "label": "no score"}
        ax.plot(folds[missing], np.full(missing.sum(), 0.04), "x", **at_bottom)
    else:
        ax.axhline(summary.mean, color=ORANGE, label=f"mean {figure(summary.mean, summary.std)}")
        if summary.method:
            text = f"95% interval {interval_text(summary)} ({summary.method})"
            ax.axhspan(*summary.interval(), color=ORANGE, alpha=0.15, linewidth=0, label=text)
    margin = max(0.5, len(scores) / 50)
    ax.set_xlim(folds.min() - margin, folds.max() + margin)
    count_along_x(ax)
    legend(ax)
    return ax


def plot_timeline(ax: Any, title: str, records: Sequence[FoldRecord]) -> Any:
    ran = [each for each in records if each.started and not each.reused]
    ran = sorted(ran or [each for each in records if each.started], key=lambda each: each.started)
    lanes = {worker: lane for lane, worker in enumerate(dict.fromkeys(each.worker for each in ran))}
    height = min(1.6 + 0.4 * len(lanes), 9)
    ax = axes(ax, f"{title}: folds by worker", "seconds since the first fold began", "", height)
    is_few = len(ran) <= _MOST_LABELLED
    bars = ax.barh(
        [lanes[each.worker] for each in ran],
        [each.elapsed for each in ran],
        left=[each.started - ran[0].started for each in ran],
        color=[RED if each.failure else BLUE for each in ran],
        edgecolor="white",
        linewidth=1 if is_few else 0.2,
        height=0.7,
    )
    if is_few:
        ax.bar_label(bars, [each.index for each in ran], label_type="center", color="white")
    step = 1 + len(lanes) // _MOST_LABELLED
    ax.set_yticks(range(0, len(lanes), step), [label(each, 40) for each in lanes][::step])
    ax.invert_yaxis()
    return ax


def plot_comparison(
    ax: Any,
    metric: str,
    scores: dict[str, np.ndarray],
    against_best: dict[str, Difference | None],
    rope: float | None,
) -> Any:
    best = next(iter(against_best))
    x_label = f"{metric}, less that of {label(best, 30)}"
    ax = axes(ax, "Each model against the best", x_label, "", min(2.8 + 0.45 * len(scores), 10))
    ax.axvline(0, color=GREY, linewidth=1)
    if rope:
        ax.axvspan(-rope, rope, color=GREY, alpha=0.15, linewidth=0, label="equivalent")
    for row, (name, gap) in enumerate(against_best.items()):
        if gap is None:
            ax.plot(0, row, "D", color=ORANGE)
            continue
        gaps = scores[name] - scores[best]
        heights = row + np.linspace(-0.22, 0.22, len(gaps))
        dots, bar = ("folds", "mean and 95% interval") if row == 1 else (None, None)
        ax.scatter(gaps, heights, s=_dot_size(4 * len(gaps)), color=BLUE, alpha=0.5, label=dots)
        ax.plot([gap.low, gap.high], [row, row], color=ORANGE, linewidth=2.5, label=bar)
        ax.plot(gap.mean, row, "D", color=ORANGE)
    names = [f"{label(name, 28)}\n{np.mean(scores[name]):.4g}" for name in against_best]
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    legend(ax)
    return ax
