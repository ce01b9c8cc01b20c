"""Any program as a fold's function."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldpar import scratch
from foldpar.backends.protocol import WORKER_NAME
from foldpar.inputs import watching
from foldpar.recipes.fold import Fold
from foldpar.tasks.line import caller_line

PLACES = ("train", "test", "fold", "seed", "dir", "predictions")
_SHOWN_CHARACTERS = 4000
_ENDING_SECONDS = 3


class ProgramError(RuntimeError):
    """Its message ends with the program's output."""


@dataclass
class Program:
    """X is the whole table, with its target."""

    arguments: list[str]
    spellings: dict[str, dict[str, str]]  # of each parameter's values, by their `repr`
    files: dict[str, bytes] = field(default_factory=dict)  # for a worker that lacks them

    @property
    def __name__(self) -> str:
        return " ".join(os.path.basename(each) for each in self.arguments[:2] if "{" not in each)[
            :40
        ]

    def uses(self, name: str) -> bool:
        return any(f"{{{name}}}" in each for each in self.arguments)

    def __call__(self, fold: Fold) -> Any:
        folder, values = self._prepare(fold)
        marks = re.compile("|".join(re.escape(f"{{{name}}}") for name in values))
        command = [
            self._at_hand(each, folder) or marks.sub(lambda found: values[found[0][1:-1]], each)
            for each in self.arguments
        ]
        streams: Any = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        with (
            subprocess.Popen(command, **streams, encoding="utf-8", errors="replace") as process,
            self._saving_at_the_time_limit(process, fold),
        ):
            out, err = process.communicate()
        scores = None if process.returncode else _scores_in(out)
        if scores is None:
            if self.uses("dir"):
                fold.save()
            cause = f"ended with status {process.returncode}"
            cause = cause if process.returncode else "did not end with a number or a JSON object"
            shown = "\n".join(
                filter(None, (each.strip()[-_SHOWN_CHARACTERS:] for each in (out, err)))
            )
            raise ProgramError(f"{self.__name__} {cause}. It printed:\n{shown or '(nothing)'}")
        if self.uses("predictions"):
            import pandas as pd

            written = pd.read_csv(values["predictions"], dtype=str, keep_default_na=False)
            fold.keep(predictions=written.to_dict("records"))
        return scores

    def _prepare(self, fold: Fold) -> tuple[Path, dict[str, str]]:
        """The files go where they are removed even if this process is killed."""
        folder = caller_line.get().scratch
        values: dict[str, Any] = {
            name: self.spellings[name][repr(v)] for name, v in fold.params.items()
        }
        if self.uses("dir"):
            values["dir"] = fold.dir
        else:
            watching.ignore(folder)
            with watching.unwatched():
                scratch.create(folder)
        values |= {name: folder / f"{name}.csv" for name in ("train", "test", "predictions")}
        fold.X_train.to_csv(values["train"], index=False)
        fold.X_test.to_csv(values["test"], index=False)
        values |= {"fold": fold.index, "seed": fold.seed}
        return folder, {name: str(value) for name, value in values.items()}

    def _at_hand(self, argument: str, folder: Path) -> str | None:
        """The path of a copy, if it names a file that this machine lacks."""
        if argument not in self.files or os.path.isfile(argument):
            return None
        copy = folder / "sent" / re.split(r"[\\/]", argument)[-1]
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(self.files[argument])
        copy.chmod(0o700)
        return str(copy)

    @contextlib.contextmanager
    def _saving_at_the_time_limit(self, process: Any, fold: Fold) -> Iterator[None]:
        def pass_on(*_: object) -> None:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_ENDING_SECONDS)
            fold.save()
            raise SystemExit(128 + signal.SIGTERM)

        if self.uses("dir") and multiprocessing.current_process().name == WORKER_NAME:
            signal.signal(signal.SIGTERM, pass_on)
        try:
            yield
        except BaseException:
            process.kill()
            raise

    def __fingerprint__(self) -> Any:
        return self.arguments  # the files that they name are watched


def _scores_in(out: str) -> Any:
    last = out.strip().rpartition("\n")[2].strip()
    with contextlib.suppress(ValueError):
        return float(last.replace("_", " "))
    with contextlib.suppress(ValueError, RecursionError):
        found = json.loads(last)
        return found if isinstance(found, dict) and found else None
    return None
