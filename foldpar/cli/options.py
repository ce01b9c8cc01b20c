"""The options that several commands take."""

import enum
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

from typer import Option


class Task(enum.StrEnum):
    classes = "classes"
    numbers = "numbers"


DATA = (
    "A CSV, TSV or ARFF file, perhaps compressed; a Parquet or xlsx file; or iris, digits, wine, "
    "breast_cancer or diabetes."
)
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
Separator = Annotated[str | None, Option(help='Of columns: a character, "tab" or "blank".')]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Without one, columns go by number, from 0.")
]
Id = Annotated[str | None, Option("--id", help="A column to copy into the predictions.")]
Race = Annotated[bool, Option("--race", help="Drop settings that can no longer win.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", help="Most folds at once.")]
BackendOption = Annotated[str, Option(help="auto, serial, local or dask.")]
Checkpoint = Annotated[Path | None, Option(help="Store finished folds here, and resume.")]
Timeout = Annotated[float | None, Option(help="Seconds that one fit may take.")]
Retries = Annotated[int, Option(help="Further attempts after a crash.")]
Devices = Annotated[list[int] | None, Option("--device", help="A GPU to use.")]
Fresh = Annotated[bool, Option("--fresh-workers", help="A process a fold.")]
ProgressOption = Annotated[bool | None, Option(help="Default: in a terminal.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
OutOfFold = Annotated[Path | None, Option(help="Save out-of-fold predictions.")]


def gathered(given: dict[str, Any]) -> SimpleNamespace:
    """With what `predict` and `exec` set for the readers, and what `run` alone offers."""
    reading = {"fewest_columns": 2, "words": [], "layouts": [], "usual_decimal": None}
    return SimpleNamespace(
        **reading | {"keeps_codes": False, "share_work": True, "equivalent": False} | given
    )
