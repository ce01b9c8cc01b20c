"""`foldpar status`."""

import itertools
import sys
import time
from pathlib import Path

from rich.console import Console

import foldpar
from foldpar.cli.json_output import as_json
from foldpar.wording import counted

_MOST_RUNS = 10
_WATCH_SECONDS = 2


def status_command(folder: Path, *, is_json: bool, watches: bool) -> None:
    shown = None
    for _ in itertools.count() if watches else [0]:
        began, runs = time.monotonic(), foldpar.load(folder)[::-1]
        facts = as_json({"runs": [each.facts() for each in runs]})
        redraws = watches and not is_json and sys.stdout.isatty()
        if facts != shown or redraws:
            heading = f"{counted(len(runs), 'run')} in {folder}, the latest first."
            text = facts if is_json else "\n\n".join([heading, *map(repr, runs[:_MOST_RUNS])])
            if redraws:
                Console().clear()
            print(text, flush=True)
        shown = facts
        if watches:  # a large checkpoint is read less often, as reading holds up its writer
            time.sleep(max(_WATCH_SECONDS, 4 * (time.monotonic() - began)))
