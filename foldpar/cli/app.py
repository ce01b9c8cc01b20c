"""The commands and their options. All else loads on use, so that --help answers at once."""

import contextlib
import enum
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import typer
from typer import Option

import foldpar
from foldpar.cli.refusals import is_refusal
from foldpar.wording import plain

FAILED_FOLDS, BAD_USAGE, UNEXPECTED, INTERRUPTED = 1, 2, 70, 130
_EXTRAS = {
    "pandas": "cli",
    "pyarrow": "cli",
    "openpyxl": "cli",
    "skrub": "cli",
    "matplotlib": "plot",
}

_debugging = ContextVar("debugging", default=False)

app = typer.Typer(
    help="Cross-validate a file in parallel, on this machine or on a Dask cluster.",
    epilog="Exit status: 0 success, 1 some folds failed, 2 bad usage, 70 an unexpected error, "
    "130 interrupted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Task(enum.StrEnum):
    classes = "classes"
    numbers = "numbers"


_DATA = "A CSV, TSV, Parquet or xlsx file; or iris, digits, wine, breast_cancer or diabetes."
Texts = list[str] | None
Target = Annotated[str | None, Option("--target", "-t", help="The column to predict.")]
Models = Annotated[
    Texts,
    Option(
        "--model",
        "-m",
        help="An importable class, or file.py:name. Repeat it to compare models. "
        "Default: histogram gradient boosting.",
    ),
]
Params = Annotated[Texts, Option("--param", "-p", metavar="NAME=VALUE", help="Set a parameter.")]
Grids = Annotated[Texts, Option("--grid", metavar="NAME=A,B,C", help="Search these values.")]
Folds = Annotated[int, Option("--folds", "-k", min=2, help="Number of folds.")]
Repeats = Annotated[int, Option(min=1, help="Times to shuffle and split again.")]
Group = Annotated[str | None, Option("--group", help="Keep rows that share this column together.")]
Time = Annotated[str | None, Option("--time", help="Test only on rows later in this column.")]
Gap = Annotated[str | None, Option(help="With --time: leave out so much before a test, as 14D.")]
Drops = Annotated[Texts, Option("--drop", help="Leave a column out.")]
Metrics = Annotated[Texts, Option("--metric", help="A scikit-learn scorer. The first one ranks.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the splits and the model.")]
TaskOption = Annotated[Task | None, Option("--task", help="What the target holds.")]
Encoding = Annotated[str, Option(help="Of a text file, such as cp1252 or utf-16.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")]
DateFormat = Annotated[str | None, Option(help="Such as %d/%m/%Y.")]
Missing = Annotated[Texts, Option("--missing", help="A value that means missing.")]
AsText = Annotated[Texts, Option("--text", help="Read a column as text, even if it holds numbers.")]
Sheet = Annotated[str | None, Option(help="Of a workbook. Default: the one with the target.")]
Scheduler = Annotated[str | None, Option(help="Address of a Dask scheduler.")]
Picture = Annotated[Path | None, Option("--plot", help="Save a picture to this file.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"foldpar {foldpar.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    debug: Annotated[
        bool, Option("--debug", help="Log each decision, and show the traceback of any error.")
    ] = False,
) -> None:
    _debugging.set(debug)
    if debug:
        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("foldpar").setLevel(logging.DEBUG)


@app.command()
def run(
    data: Annotated[str, typer.Argument(help=_DATA)],
    target: Target = None,
    models: Models = None,
    params: Params = None,
    grids: Grids = None,
    race: Annotated[bool, Option("--race", help="Drop settings that can no longer win.")] = False,
    folds: Folds = 5,
    repeats: Repeats = 1,
    group: Group = None,
    time: Time = None,
    gap: Gap = None,
    drops: Drops = None,
    metrics: Metrics = None,
    random_state: Seed = 0,
    task: TaskOption = None,
    encoding: Encoding = "utf-8-sig",
    decimal: Decimal = None,
    date_format: DateFormat = None,
    missing: Missing = None,
    as_text: AsText = None,
    sheet: Sheet = None,
    jobs: Annotated[int | None, Option("--jobs", "-j", help="Most folds at once.")] = None,
    backend: Annotated[str, Option(help="auto, serial, local or dask.")] = "auto",
    scheduler: Scheduler = None,
    checkpoint: Annotated[
        Path | None, Option(help="Store finished folds here, and resume.")
    ] = None,
    fold_timeout: Annotated[float | None, Option(help="Seconds that one fit may take.")] = None,
    retries: Annotated[int, Option(help="Further attempts after a crash.")] = 1,
    devices: Annotated[list[int] | None, Option("--device", help="A GPU to use.")] = None,
    fresh_workers: Annotated[bool, Option("--fresh-workers", help="A process a fold.")] = False,
    share_work: Annotated[bool, Option(help="Do common work once.")] = True,
    equivalent: Annotated[
        bool, Option("--equivalent", help="Also share what is as good as another seed.")
    ] = False,
    progress: Annotated[bool | None, Option(help="Default: in a terminal.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and nothing else.")] = False,
    predictions: Annotated[Path | None, Option(help="Save out-of-fold predictions.")] = None,
    plot: Picture = None,
) -> None:
    """Cross-validate a model, search its parameters, or compare models."""
    options = SimpleNamespace(**locals())
    with _explained():
        from foldpar.cli.run import run_command

        succeeded = run_command(options)
    raise typer.Exit(0 if succeeded else FAILED_FOLDS)


@app.command()
def bench(
    data: Annotated[str | None, typer.Argument(help=f"{_DATA} Default: a built-in job.")] = None,
    target: Target = None,
    models: Models = None,
    params: Params = None,
    grids: Grids = None,
    folds: Folds = 5,
    repeats: Repeats = 1,
    group: Group = None,
    time: Time = None,
    gap: Gap = None,
    drops: Drops = None,
    metrics: Metrics = None,
    random_state: Seed = 0,
    task: TaskOption = None,
    encoding: Encoding = "utf-8-sig",
    decimal: Decimal = None,
    date_format: DateFormat = None,
    missing: Missing = None,
    as_text: AsText = None,
    sheet: Sheet = None,
    scheduler: Scheduler = None,
    plot: Picture = None,
) -> None:
    """Time one job serially, on local workers and on Dask, beside scikit-learn."""
    options = SimpleNamespace(**locals())
    with _explained():
        from foldpar.cli.bench import bench_command

        are_equal = bench_command(options)
    raise typer.Exit(0 if are_equal else FAILED_FOLDS)


@app.command()
def status(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint directory.")],
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False,
) -> None:
    """Show what a checkpoint holds so far. Its run may still be going."""
    with _explained():
        from foldpar.cli.status import status_command

        status_command(checkpoint, is_json=as_json, watches=watch)


def _say(text: str) -> None:
    print("\n".join(map(plain, f"foldpar: {text.strip()}".splitlines())), file=sys.stderr)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """A user's mistake gets a sentence and an exit status, not a traceback."""
    from foldpar.records import NoScoreError

    warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
    warnings.filterwarnings("ignore", r"\s*\d+ fits failed|Scoring failed")  # the report says it
    try:
        yield
    except KeyboardInterrupt:
        _say("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
    except NoScoreError as error:
        from foldpar.report.document import failure_lines

        _say("\n".join(["No fold gave a score.", *(failure_lines(error.failures) or [str(error)])]))
        raise typer.Exit(FAILED_FOLDS) from None
    except ImportError as error:
        extra = _EXTRAS.get((error.name or "").partition(".")[0])
        how = f'. In a clone of foldpar, run: pip install ".[{extra}]"'
        _say(f"This needs {error.name}, from the {extra} extra{how}" if extra else str(error))
        raise typer.Exit(BAD_USAGE) from None
    except Exception as error:
        if _debugging.get():
            traceback.print_exc()
        if is_refusal(error):
            _say(str(error))
            raise typer.Exit(BAD_USAGE) from None
        how = "" if _debugging.get() else "\nFor its traceback, run `foldpar --debug ...`."
        _say(f"Unexpected error: {type(error).__name__}: {error}{how}")
        raise typer.Exit(UNEXPECTED) from None


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="foldpar")
