"""The commands and their options. All else loads on use, so that --help answers at once."""

import contextlib
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import foldpar
from foldpar.cli import options as o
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
    data: Annotated[str, typer.Argument(help=o.DATA)],
    target: o.Target = None,
    models: o.Models = None,
    params: o.Params = None,
    grids: o.Grids = None,
    race: o.Race = False,
    folds: o.Folds = 5,
    repeats: o.Repeats = 1,
    group: o.Group = None,
    time: o.Time = None,
    gap: o.Gap = None,
    drops: o.Drops = None,
    metrics: o.Metrics = None,
    random_state: o.Seed = 0,
    task: o.TaskOption = None,
    encoding: o.Encoding = "utf-8-sig",
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    missing: o.Missing = None,
    as_text: o.AsText = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    header: o.Header = None,
    id: o.Id = None,
    jobs: o.Jobs = None,
    backend: o.BackendOption = "auto",
    scheduler: o.Scheduler = None,
    checkpoint: o.Checkpoint = None,
    fold_timeout: o.Timeout = None,
    retries: o.Retries = 1,
    devices: o.Devices = None,
    fresh_workers: o.Fresh = False,
    share_work: Annotated[bool, Option(help="Do common work once.")] = True,
    equivalent: Annotated[
        bool, Option("--equivalent", help="Also share what is as good as another seed.")
    ] = False,
    progress: o.ProgressOption = None,
    as_json: o.Json = False,
    predictions: o.OutOfFold = None,
    save: Annotated[Path | None, Option(help="Refit the winner on all rows, and save it.")] = None,
    plot: o.Picture = None,
) -> None:
    """Cross-validate a model, search its parameters, or compare models."""
    options = o.gathered(locals())
    with _explained():
        from foldpar.cli.run import run_command

        succeeded = run_command(options)
    raise typer.Exit(0 if succeeded else FAILED_FOLDS)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="FILE", help="What `run --save` wrote.")],
    data: Annotated[str, typer.Argument(help=o.DATA)],
    predictions: Annotated[Path, Option(help="The file to write: CSV, TSV or Parquet.")],
    id: o.Id = None,
    encoding: o.Encoding = "utf-8-sig",
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    missing: o.Missing = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    header: o.Header = None,
) -> None:
    """Predict new rows with a saved model. Loading one can run code: use only those you trust."""
    options = o.gathered(locals())
    with _explained():
        from foldpar.cli.saving import predict_command

        predict_command(options)


@app.command("exec")
def exec_(
    data: Annotated[str, typer.Argument(help=o.DATA)],
    program: Annotated[list[str], typer.Argument(help="After --, the program and its arguments.")],
    target: o.Target = None,
    params: o.Params = None,
    grids: o.Grids = None,
    metric: Annotated[str | None, Option(help="The key of the JSON object that ranks.")] = None,
    minimize: Annotated[bool, Option("--minimize", help="Lower scores are better.")] = False,
    race: o.Race = False,
    folds: o.Folds = 5,
    repeats: o.Repeats = 1,
    group: o.Group = None,
    time: o.Time = None,
    gap: o.Gap = None,
    drops: o.Drops = None,
    random_state: o.Seed = 0,
    task: o.TaskOption = None,
    encoding: o.Encoding = "utf-8-sig",
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    missing: o.Missing = None,
    as_text: o.AsText = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    header: o.Header = None,
    id: o.Id = None,
    jobs: o.Jobs = None,
    backend: o.BackendOption = "auto",
    scheduler: o.Scheduler = None,
    checkpoint: o.Checkpoint = None,
    fold_timeout: o.Timeout = None,
    retries: o.Retries = 1,
    devices: o.Devices = None,
    fresh_workers: o.Fresh = False,
    progress: o.ProgressOption = None,
    as_json: o.Json = False,
    predictions: o.OutOfFold = None,
    plot: o.Picture = None,
) -> None:
    """Run any program on each fold: foldpar exec DATA --target y -- PROGRAM {train} {test}

    {train} and {test} are CSV files. {fold}, {seed}, {dir}, {predictions} and the names of --grid
    and --param are filled in too. The last line that it prints is a number or a JSON object.
    """
    options = o.gathered(locals() | {"keeps_codes": True})  # a program may join on "007"
    with _explained():
        from foldpar.cli.exec import exec_command

        succeeded = exec_command(options)
    raise typer.Exit(0 if succeeded else FAILED_FOLDS)


@app.command()
def bench(
    data: Annotated[str | None, typer.Argument(help=f"{o.DATA} Default: a built-in job.")] = None,
    target: o.Target = None,
    models: o.Models = None,
    params: o.Params = None,
    grids: o.Grids = None,
    folds: o.Folds = 5,
    repeats: o.Repeats = 1,
    group: o.Group = None,
    time: o.Time = None,
    gap: o.Gap = None,
    drops: o.Drops = None,
    metrics: o.Metrics = None,
    random_state: o.Seed = 0,
    task: o.TaskOption = None,
    encoding: o.Encoding = "utf-8-sig",
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    missing: o.Missing = None,
    as_text: o.AsText = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    header: o.Header = None,
    id: o.Id = None,
    scheduler: o.Scheduler = None,
    plot: o.Picture = None,
) -> None:
    """Time one job serially, on local workers and on Dask, beside scikit-learn."""
    options = o.gathered(locals())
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
