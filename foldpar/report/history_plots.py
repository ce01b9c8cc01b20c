"""Pictures of what folds reported. Each returns its matplotlib axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldpar.records import FoldRecord
from foldpar.report.canvas import BLUE, GREY, ORANGE, RED, axes, count_along_x, legend

_MOST_NAMED = 10


def plot_history(ax: Any, title: str, folds: Sequence[FoldRecord], metric: str | None) -> Any:
    """The mean goes as far as every fold does: beyond that it would jump as folds drop out."""
    metric = _reported(folds, metric)
    ax = axes(ax, title, "step", metric)
    curves = {each.index: curve for each in folds if (curve := _curve(each, metric))}
    for position, (index, curve) in enumerate(curves.items()):
        style = {"label": f"fold {index}"}
        if len(curves) > _MOST_NAMED:
            style = {"color": BLUE, "label": "_" * bool(position) + "folds"}
        ax.plot(
            *zip(*curve.items(), strict=True),
            "-" if len(curve) > 1 else "o",
            linewidth=1,
            alpha=0.7,
            **style,
        )
    if len(curves) > 1:
        steps = sorted(set.intersection(*map(set, curves.values())))
        means = [np.mean([each[step] for each in curves.values()]) for step in steps]
        ax.plot(steps, means, color="black", linewidth=2.5, label="mean")
    count_along_x(ax)
    legend(ax, columns=6)
    return ax


def plot_histories(
    ax: Any, title: str, folds: Sequence[FoldRecord], metric: str | None, best: int
) -> Any:
    """Of a search: every fit, and where it was pruned."""
    metric = _reported(folds, metric)
    ax = axes(ax, title, "step", metric)
    dropped, told = {each.candidate for each in folds if each.pruned}, set()
    for each in folds:
        name, colour, order = "other settings", BLUE, 2
        if each.candidate == best:
            name, colour, order = "best setting", ORANGE, 3
        elif each.candidate in dropped:
            name, colour, order = "pruned settings", GREY, 1
        if curve := _curve(each, metric):
            style = {"color": colour, "zorder": order, "label": "_" * (name in told) + name}
            ax.plot(list(curve), list(curve.values()), linewidth=1, **style)
            told.add(name)
            if each.pruned:
                ax.plot(*curve.popitem(), "x", color=RED, markersize=5, zorder=4)
    count_along_x(ax)
    legend(ax)
    return ax


def _reported(folds: Sequence[FoldRecord], metric: str | None) -> str:
    names = list(dict.fromkeys(name for each in folds for step in each.history for name in step))
    if not names:
        raise ValueError("No fold reported anything. Call fold.report(loss=...) after each epoch.")
    if metric is not None and metric not in names:
        raise ValueError(f"No fold reported {metric!r}; they reported {names}.")
    return metric or next((each for each in names if each not in ("epoch", "step")), names[0])


def _curve(fold: FoldRecord, metric: str) -> dict[int, float]:
    return {step: each[metric] for step, each in enumerate(fold.history, 1) if metric in each}
