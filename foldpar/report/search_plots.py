"""Pictures of a search. Each returns its matplotlib axes."""

import numbers
from typing import Any

import numpy as np

from foldpar.report.canvas import BLUE, GREY, ORANGE, RED, axes, count_along_x, label, legend
from foldpar.wording import setting

_MOST_LINES = 10


def plot_by_parameter(
    ax: Any,
    title: str,
    metric: str,
    scores: np.ndarray,
    best: int,
    candidates: list[dict[str, Any]],
    param: str | None,
) -> Any:
    """One line for each setting of the other parameters; dots if there are too many."""
    names = dict.fromkeys(name for each in candidates for name in each)
    levels = {name: {setting(each.get(name)) for each in candidates} for name in names}
    if param is not None and param not in names:
        raise ValueError(f"The search has no parameter {param!r}; it has {list(names)}.")
    param = param or max(names, key=lambda name: len(levels[name]), default="")
    others = [name for name in names if name != param and len(levels[name]) > 1]
    ax = axes(ax, title, param, f"mean {metric}", 4.8)
    x, means = _positions(ax, [each.get(param) for each in candidates]), scores.mean(axis=1)
    lines: dict[str, list[int]] = {}
    for index, each in enumerate(candidates):
        lines.setdefault(", ".join(setting(each.get(name)) for name in others), []).append(index)
    heading = None
    if len(lines) <= _MOST_LINES and len(lines) < len(candidates):
        heading = label(", ".join(name.rpartition("__")[2] for name in others), 70) or None
        for text, members in lines.items():
            members.sort(key=x.__getitem__)
            ax.plot(x[members], means[members], "o-", markersize=4, label=label(text, 26) or None)
    else:
        ax.scatter(x, means, s=20, color=BLUE, alpha=0.7, label="candidates")
    ring = {"markersize": 13, "fillstyle": "none", "color": "black", "label": "best"}
    ax.plot(x[best], means[best], "o", **ring)
    legend(ax, heading, 4)
    return ax


def _positions(ax: Any, values: list[Any]) -> np.ndarray:
    if all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in values):
        x = np.array(values, dtype=float)
        if x.min() > 0 and x.max() >= 100 * x.min():
            ax.set_xscale("log")
        elif x.min() == 0 < x.max() and x.max() >= 1000 * x[x > 0].min():
            ax.set_xscale("symlog", linthresh=x[x > 0].min())
        elif (x == np.round(x)).all():
            count_along_x(ax)
        return x
    texts = list(map(setting, values))
    distinct = list(dict.fromkeys(texts))
    ax.set_xticks(
        range(len(distinct)), [label(each, max(7, 80 // len(distinct))) for each in distinct]
    )
    return np.array(list(map(distinct.index, texts)))


def plot_race(ax: Any, title: str, metric: str, scores: np.ndarray, best: int, sign: int) -> Any:
    """Each candidate's running mean against the winner's, until it was dropped."""
    ax = axes(ax, f"{title}: the race", "folds run", f"mean {metric}, less the winner's", 4.8)
    folds = np.arange(1, scores.shape[1] + 1)
    gaps = np.cumsum(scores - scores[best], axis=1) / folds
    n_run = np.isfinite(gaps).sum(axis=1)
    dropped = n_run < len(folds)
    for rows, colour in ((dropped, GREY), (~dropped, BLUE)):
        ax.plot(folds, gaps[rows].T, color=colour, linewidth=1, alpha=0.6)
    ax.plot([], [], color=BLUE, label=f"finished ({(~dropped).sum()})")
    ended = np.flatnonzero(dropped & (n_run > 0))
    crosses = {"color": RED, "markersize": 5, "label": f"dropped ({dropped.sum()})"}
    ax.plot(n_run[ended], gaps[ended, n_run[ended] - 1], "x", **crosses)
    ax.plot(folds, gaps[best], color=ORANGE, linewidth=2.5, label="winner")
    # Linear near the winner, where the race is decided; the hopeless are squeezed.
    width = 10 ** np.ceil(np.log10(np.nanpercentile(np.abs(gaps), 70) or 1))
    if np.nanmax(np.abs(gaps)) > 10 * width:
        ax.set_yscale("symlog", linthresh=width)
        ax.yaxis.set_major_formatter("{x:g}")
    if sign < 0:
        ax.invert_yaxis()
    count_along_x(ax)
    legend(ax)
    return ax
