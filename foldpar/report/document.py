"""A report as paragraphs and tables, shown as plain text or as HTML."""

from __future__ import annotations

import html
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from foldpar.records import Failure, RunSummary
from foldpar.stats.scheme import Scheme
from foldpar.stored_names import stored
from foldpar.wording import counted, duration, plain, shortened

_MOST_CAUSES = 5


@stored
class Grid(NamedTuple):
    """`align` has a "<" or a ">" for each column."""

    header: list[str]
    rows: list[list[str]]
    align: str


@stored
class Document:
    """Every string in it is text: nothing is taken for markup."""

    def __init__(self, heading: str, *blocks: Grid | list[str]) -> None:
        self._heading = heading
        self._blocks = [block for block in blocks if block]

    def __repr__(self) -> str:
        blocks = [_lines(each) if isinstance(each, Grid) else each for each in self._blocks]
        return "\n\n".join("\n".join(map(plain, lines)) for lines in [[self._heading], *blocks])

    def _repr_html_(self) -> str:
        parts = [f"<p><strong>{_escaped(self._heading)}</strong></p>"]
        for block in self._blocks:
            if isinstance(block, Grid):
                rows = [_html_row(row, "td", block.align) for row in block.rows]
                parts.append(
                    f"<table>{_html_row(block.header, 'th', block.align)}{''.join(rows)}</table>"
                )
            else:
                parts.append(f"<p>{'<br>'.join(map(_escaped, block))}</p>")
        # These classes keep a notebook from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Printable:
    """Prints as its `_document`."""

    def _document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._document())

    def _repr_html_(self) -> str:
        return self._document()._repr_html_()


def _lines(grid: Grid) -> list[str]:
    rows = [list(map(plain, row)) for row in (grid.header, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    layout = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(grid.align, widths, strict=True)
    )
    return [layout.format(*row).rstrip() for row in rows]


def _escaped(text: str) -> str:
    return html.escape(plain(text))


def _html_row(cells: list[str], tag: str, align: str) -> str:
    sides = ("left" if side == "<" else "right" for side in align)
    pairs = zip(sides, map(_escaped, cells), strict=True)
    return (
        "<tr>" + "".join(f'<{tag} style="text-align:{s}">{c}</{tag}>' for s, c in pairs) + "</tr>"
    )


def figure(value: float, spread: float = math.nan) -> str:
    """With enough digits to show differences of the size of `spread`."""
    if not math.isfinite(value):
        return str(value)
    scale = spread if spread > 1e-12 * abs(value) else abs(value) / 100 or 1
    if scale < 1e-7 or abs(value) >= 1e13:
        return f"{value:.4g}"
    usual = 4 if abs(value) < 10 else 0
    return f"{value:.{max(usual, 2 - math.floor(math.log10(scale)) - (abs(value) < 10))}f}"


def scheme_text(scheme: Scheme, n_finished: int | None = None) -> str:
    folds = counted(scheme.n_splits, "fold")
    folds = folds if n_finished in (None, scheme.n_splits) else f"{n_finished} of {folds}"
    return f"{folds} ({scheme.name})" + f" of {counted(scheme.n_rows, 'row')}" * bool(scheme.n_rows)


def failure_lines(failures: Iterable[Failure], prefix: str = "") -> list[str]:
    """One line for each distinct cause."""
    causes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for failure in failures:
        causes[failure.kind, shortened(" ".join(failure.message.split()), 160)].append(failure.fold)
    lines = [
        f"{prefix}{len(folds)} x {kind} in {_listed(sorted(set(folds)))}: {message}"
        for (kind, message), folds in list(causes.items())[:_MOST_CAUSES]
    ]
    more = len(causes) - _MOST_CAUSES
    return lines + [f"{prefix}and {counted(more, 'other cause')}"] * (more > 0)


def _listed(folds: Sequence[int]) -> str:
    numbers = ", ".join(map(str, folds[:6])) + ", ..." * (len(folds) > 6)
    return f"fold{'s' * (len(folds) > 1)} {numbers}"


def run_lines(run: RunSummary) -> list[str]:
    wall, summed = duration(run.wall_seconds), duration(run.fold_seconds)
    lines = [f"Ran {run.where}: {wall} wall time, {summed} summed fold time."]
    if run.n_saved > 0:
        lines.append(f"Sharing saved {counted(run.n_saved, 'fit')} of models and pipeline steps.")
    if run.n_reused:
        lines.append(
            f"Reused {run.n_reused:,} of {counted(run.n_fits, 'result')} from the checkpoint."
        )
    return lines
