"""The ways to run one job, and the table that compares them."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sklearn import model_selection

import foldpar
from foldpar import machine
from foldpar.bench.timing import Side, Timing, measure
from foldpar.report.document import Document, Grid

EQUAL = 1e-9
Call = Callable[..., Any]  # takes the library, then the keywords that place the work


@dataclass
class Workload:
    """Cross-validation, or with `grid` a search, in the words that both libraries share."""

    estimator: Any
    X: Any
    y: Any
    cv: Any
    grid: Any = None
    scoring: Any = None
    fit_params: dict[str, Any] = field(default_factory=dict)

    def __call__(self, library: Any, **placement: Any) -> list[Any]:
        options = {"cv": self.cv, "scoring": self.scoring, **placement}
        if self.grid is None:
            found = library.cross_validate(
                self.estimator, self.X, self.y, **self.fit_params, **options
            )
            return [found[key] for key in sorted(found) if key.startswith("test_")]
        search = library.GridSearchCV(self.estimator, self.grid, refit=False, **options)
        found = search.fit(self.X, self.y, **self.fit_params).cv_results_
        return [found[key] for key in sorted(found) if key.startswith("split") and "_test_" in key]


@contextlib.contextmanager
def dask_client(address: str | None = None, **shape: Any) -> Iterator[Any]:
    """A client of that scheduler, else of a cluster on loopback with a process for each core."""
    from distributed import Client

    shape = {"n_workers": machine.cores(), "threads_per_worker": 1} | shape
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with Client(address) if address else Client(**shape, **local) as client:
        yield client


def with_sklearn(call: Call, n_jobs: int) -> Side:
    return lambda: contextlib.nullcontext(functools.partial(call, model_selection, n_jobs=n_jobs))


def with_foldpar(call: Call, executor: Any = None) -> Side:
    return lambda: contextlib.nullcontext(functools.partial(call, foldpar, executor=executor))


def with_foldpar_on_dask(call: Call, address: str | None = None, **shape: Any) -> Side:
    @contextlib.contextmanager
    def side() -> Iterator[Any]:
        with dask_client(address, **shape) as client:
            yield functools.partial(call, foldpar, executor=client)

    return side


def time_every_way(call: Call, address: str | None = None) -> dict[str, Timing]:
    """The serial time comes first, with whichever number of threads suits the job better."""
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    serial = {
        "serial, one thread": measure(with_sklearn(call, 1), one_thread),
        "serial, all threads": measure(with_sklearn(call, 1)),
    }
    return dict([min(serial.items(), key=lambda item: item[1].warm)]) | {
        "scikit-learn n_jobs=-1": measure(with_sklearn(call, -1)),
        "foldpar local": measure(with_foldpar(call, "local")),
        "foldpar on Dask": measure(with_foldpar_on_dask(call, address)),
    }


def table(title: str, timings: dict[str, Timing], dask_cores: int | None = None) -> Document:
    serial, rows = next(iter(timings.values())), []
    for name, each in timings.items():
        cores = dask_cores if dask_cores and "Dask" in name else machine.cores()
        speed_up, gap = serial.warm / each.warm, each.gap_to(serial)
        rows.append(
            [
                name,
                f"{each.cold:.2f}",
                f"{each.warm:.2f}",
                f"{speed_up:.2f}x",
                "" if each is serial else f"{speed_up / cores:.0%}",
                "equal" if gap <= EQUAL else f"differ by {gap:.1g}",
            ]
        )
    header = ["", "cold s", "warm s", "speed-up", "efficiency", "scores"]
    note = f"Speed-up is of the warm time; efficiency is speed-up a core ({machine.cores()} here)."
    return Document(title, Grid(header, rows, "<>>>><"), [note])


def chart(timings: dict[str, dict[str, Timing]], path: Any) -> None:
    """Bars of the speed-up over serial, for each job."""
    from foldpar.report.canvas import BLUE, GREY, ORANGE, axes, label, legend

    ax = axes(None, "Speed-up over serial, warm", "times as fast", "", 2.2 + 0.8 * len(timings))
    for row, sides in enumerate(timings.values()):
        serial, *others = sides.items()
        for place, ((name, each), colour) in enumerate(
            zip(others, (GREY, BLUE, ORANGE), strict=False)
        ):
            speed_up, text = serial[1].warm / each.warm, None if row else name
            ax.bar_label(
                ax.barh(row + (place - 1) / 4, speed_up, 0.23, color=colour, label=text),
                fmt=" %.2f",
            )
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_yticks(range(len(timings)), [label(each, 30) for each in timings])
    ax.invert_yaxis()
    legend(ax)
    ax.figure.savefig(path, dpi=110)
