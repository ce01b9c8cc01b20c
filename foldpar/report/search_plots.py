"""Pictures of a search. Each returns its matplotlib axes."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from foldpar.report.canvas import BLUE, GREY, ORANGE, RED, axes, count_along_x, label, legend
from foldpar.wording import setting

_MOST_LINES = 10
_MOST_LABELLED_CELLS = 150
_RING = {"markersize": 13, "fillstyle": "none", "color": "black", "label": "best"}


class Outcomes(NamedTuple):
    """Of each candidate. The mean of one that was dropped is of the folds that it ran."""

    title: str
    metric: str
    candidates: list[dict[str, Any]]
    means: np.ndarray
    spreads: np.ndarray
    dropped: np.ndarray
    best: int
    sign: int

    def levels(self) -> dict[str, list[str]]:
        """Of the parameters that vary."""
        names = dict.fromkeys(name for each in self.candidates for name in each)
        found = {n: list(dict.fromkeys(_text(each, n) for each in self.candidates)) for n in names}
        return {name: texts for name, texts in found.items() if len(texts) > 1}


def _text(params: dict[str, Any], name: str) -> str:
    return setting(params[name]) if name in params else "-"


def plot_search(ax: Any, found: Outcomes, param: str | None) -> Any:
    names, levels = (
        dict.fromkeys(name for each in found.candidates for name in each),
        found.levels(),
    )
    if param is not None and param not in names:
        raise ValueError(f"The search has no parameter {param!r}; it has {list(names)}.")
    cells = {tuple(_text(each, name) for name in levels) for each in found.candidates}
    is_grid = len(cells) == len(found.candidates) == np.prod(list(map(len, levels.values())))
    if param is None and len(levels) == 2 and is_grid:
        return _plot_grid(ax, found, levels)
    common = [name for name in levels if "-" not in levels[name]] or levels  # that all have
    widest = max(common, key=lambda name: len(levels[name]), default=next(iter(names), ""))
    return _plot_by_parameter(ax, found, param or widest, levels)


def _plot_grid(ax: Any, found: Outcomes, levels: dict[str, list[str]]) -> Any:
    up, across = sorted(levels, key=lambda name: len(levels[name]))
    ax = axes(ax, found.title, across, up, 4.8)
    rows, columns = (_in_order(found.candidates, name, levels[name]) for name in (up, across))
    places = [(rows.index(_text(e, up)), columns.index(_text(e, across))) for e in found.candidates]
    grid = np.full((len(rows), len(columns)), np.nan)
    grid[tuple(np.transpose(places))] = np.where(found.dropped, np.nan, found.means)
    colours = "viridis" if found.sign > 0 else "viridis_r"
    image = ax.imshow(grid, cmap=colours, origin="lower", aspect="auto")
    ax.set_facecolor("#e4e6e9")
    ax.figure.colorbar(image, ax=ax, label=label(f"mean {found.metric}", 45))
    ax.set_xticks(range(len(columns)), [label(e, max(7, 70 // len(columns))) for e in columns])
    ax.set_yticks(range(len(rows)), [label(each, 22) for each in rows])
    for index, (row, column) in enumerate(places if grid.size <= _MOST_LABELLED_CELLS else ()):
        value, colour = grid[row, column], "black"
        text = "dropped" if found.dropped[index] else "failed"
        if np.isfinite(value):
            text = f"{value:.3g}" + f"\n±{found.spreads[index]:.2g}" * (len(rows) <= 8)
            colour = "white" if sum(image.to_rgba(value)[:2]) < 0.9 else "black"
        size = min(9, 60 / len(columns))
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    row, column = places[found.best]
    corners = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * 0.48
    ax.plot(column + corners[0], row + corners[1], color=RED, linewidth=2.5)
    return ax


def _in_order(candidates: list[dict[str, Any]], name: str, texts: list[str]) -> list[str]:
    """Numbers ascend, and come before other values."""
    values = {_text(each, name): each.get(name) for each in candidates}
    return sorted(texts, key=lambda text: (0, values[text]) if _is_number(values[text]) else (1, 0))


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and np.isfinite(float(value))
    )


def _plot_by_parameter(ax: Any, found: Outcomes, param: str, levels: dict[str, list[str]]) -> Any:
    """A series for each setting of the others. Only a number's values are joined by a line."""
    others = [name for name in levels if name != param]
    ax = axes(ax, found.title, param, f"mean {found.metric} ± std of folds", 4.8)
    x, is_ordered = _positions(ax, found.candidates, param)
    series: dict[str, list[int]] = {}
    for index in np.flatnonzero(~found.dropped).tolist():
        text = ", ".join(_text(found.candidates[index], name) for name in others)
        series.setdefault(text, []).append(index)
    heading = None
    if 0 < len(series) <= _MOST_LINES and (len(series) < (~found.dropped).sum() or not is_ordered):
        heading = label(", ".join(name.rpartition("__")[2] for name in others), 70) or None
    else:
        series, is_ordered = {"candidates": list(np.flatnonzero(~found.dropped))}, False
    for position, (text, members) in enumerate(series.items()):
        members.sort(key=x.__getitem__)
        for each in () if is_ordered or len(series) == 1 else members:  # side by side
            x[each] += 0.5 * (position - (len(series) - 1) / 2) / len(series)
        style = {
            "fmt": "o-" if is_ordered else "o",
            "markersize": 4,
            "elinewidth": 0.7,
            "capsize": 2,
        }
        bars = x[members], found.means[members], found.spreads[members]
        ax.errorbar(*bars, **style, label=label(text, 26) or None)
    if (shown := found.dropped & np.isfinite(found.means)).any():
        crosses = {"color": GREY, "markersize": 5, "label": "dropped; mean of its first folds"}
        ax.plot(x[shown], found.means[shown], "x", **crosses)
    ax.plot(x[found.best], found.means[found.best], "o", **_RING)
    legend(ax, heading, 4)
    return ax


def _positions(ax: Any, candidates: list[dict[str, Any]], name: str) -> tuple[np.ndarray, bool]:
    """With whether they are on a scale."""
    if all(_is_number(each.get(name)) for each in candidates):
        x = np.array([each[name] for each in candidates], dtype=float)
        if _is_spread_by_ratio(np.unique(x[x > 0])) and x.min() >= 0:
            ax.set_xscale("log") if x.min() else ax.set_xscale("symlog", linthresh=x[x > 0].min())
        elif (x == np.round(x)).all():
            count_along_x(ax)
        return x, True
    texts = [_text(each, name) for each in candidates]
    distinct = _in_order(candidates, name, list(dict.fromkeys(texts)))
    ax.set_xticks(range(len(distinct)), [label(e, max(7, 80 // len(distinct))) for e in distinct])
    ax.set_xlim(-0.5, len(distinct) - 0.5)
    return np.array(list(map(distinct.index, texts)), dtype=float), False


def _is_spread_by_ratio(values: np.ndarray) -> bool:
    """Whether these sorted values lie more evenly on a log axis than on a plain one."""
    if len(values) < 3 or values[-1] < 10 * values[0]:
        return len(values) == 2 and bool(values[-1] >= 100 * values[0])

    def unevenness(x: np.ndarray) -> float:
        return float(np.abs((x - x[0]) / (x[-1] - x[0]) - np.linspace(0, 1, len(x))).mean())

    return unevenness(np.log(values)) < unevenness(values)


def plot_rounds(ax: Any, found: Outcomes, resources: np.ndarray, resource: str) -> Any:
    """Of successive halving: each setting's score on ever more of the resource."""
    ax = axes(ax, found.title, resource, f"mean {found.metric}", 4.8)
    paths: dict[str, list[int]] = {}
    for index, params in enumerate(found.candidates):
        paths.setdefault(repr({k: v for k, v in params.items() if k != resource}), []).append(index)
    styles = {"dropped": (GREY, 1), "in the last round": (BLUE, 2), "best": (ORANGE, 3)}
    told = set()
    for path in paths.values():
        name = (
            "best"
            if found.best in path
            else "dropped"
            if found.dropped[path[-1]]
            else "in the last round"
        )
        style = {
            "color": styles[name][0],
            "zorder": styles[name][1],
            "label": "_" * (name in told) + name,
        }
        ax.plot(resources[path], found.means[path], "o-", markersize=4, linewidth=1, **style)
        told.add(name)
    ax.set_xscale("log")
    ax.set_xticks(ticks := np.unique(resources), [f"{each:,}" for each in ticks])
    ax.minorticks_off()
    legend(ax)
    return ax


def plot_trials(ax: Any, found: Outcomes) -> Any:
    ax = axes(ax, found.title, "trial", f"mean {found.metric} ± std of folds", 4.8)
    trials, ended = np.arange(len(found.means)), ~found.dropped
    bars = {"fmt": "o", "markersize": 4, "elinewidth": 0.7, "color": BLUE, "label": "finished"}
    ax.errorbar(trials[ended], found.means[ended], found.spreads[ended], **bars)
    if found.dropped.any():
        crosses = {"color": GREY, "markersize": 5, "label": "dropped; mean of its first folds"}
        ax.plot(trials[~ended], found.means[~ended], "x", **crosses)
    records = found.sign * np.fmax.accumulate(np.where(ended, found.sign * found.means, np.nan))
    ax.step(trials, records, where="post", color=ORANGE, label="best so far")
    count_along_x(ax)
    legend(ax)
    return ax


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
