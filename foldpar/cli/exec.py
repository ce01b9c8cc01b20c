"""`foldpar exec`."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import foldpar
from foldpar.cli.cells import whole_as_integers
from foldpar.cli.models import literal, name_value_pairs, split_values
from foldpar.cli.outputs import check_outputs
from foldpar.cli.problem import load
from foldpar.cli.program import PLACES, Program, ProgramError
from foldpar.cli.run import Outcome, executor_of, output_diverted, present, search_outcome
from foldpar.planning.function_jobs import NoDecidingMetric
from foldpar.project.ownership import is_of_the_system
from foldpar.records import Failure, NoScoreError
from foldpar.wording import plain

_LARGEST_SENT = 2**22


def exec_command(options: Any) -> bool:
    """Returns whether every fold gave a score."""
    executor, program = executor_of(options), _program(options)
    check_outputs([options.data], plot=options.plot, predictions=options.predictions)
    with output_diverted() if options.as_json else contextlib.nullcontext():
        problem = load(options, None)
        print(*map(plain, problem.notes), "", sep="\n", flush=True)
        table = whole_as_integers(problem.table)
        common: dict[str, Any] = {
            "cv": problem.splitter,
            "groups": problem.groups,
            "executor": executor,
        }
        grid = {name: list(map(literal, each.values())) for name, each in program.spellings.items()}
        try:
            if grid:
                choice: dict[str, Any] = {
                    "metric": options.metric,
                    "greater_is_better": not options.minimize,
                }
                search = foldpar.search_folds(
                    program, grid, table, problem.y, race=options.race, **choice, **common
                )
                outcome = search_outcome(program.__name__, search, search.best_index_)
            else:
                result = foldpar.run_folds(program, table, problem.y, **common)
                outcome = Outcome(result, result, {program.__name__: result}, result.failures, {})
        except NoScoreError as error:
            _show_output(error.failures)
            raise
        except NoDecidingMetric as error:
            names, _ = error.args
            raise ValueError(
                f"The program gave the scores {names}. Name one with --metric."
            ) from None
    _show_output(outcome.failures)
    return present(outcome, problem, options)


def _program(options: Any) -> Program:
    given = {name: [text.strip()] for name, text in name_value_pairs(options.params)}
    given |= {name: split_values(text) for name, text in name_value_pairs(options.grids)}
    spellings = {
        name: {repr(literal(each)): each for each in texts} for name, texts in given.items()
    }
    program = Program(options.program, spellings)
    for name in given:
        if name in PLACES:
            raise ValueError(f"{{{name}}} is filled in already, so a parameter needs another name.")
        if not program.uses(name):
            raise ValueError(
                f"The program's arguments have no {{{name}}}, so it would never get it."
            )
    if options.race and not options.grids:
        raise ValueError("--race needs a --grid to race.")
    if options.predictions and not program.uses("predictions"):
        raise ValueError(
            "For --predictions, pass {predictions} to the program. It must write a CSV file there, "
            "with a header and a line for each test row."
        )
    if options.scheduler:
        program.files = {
            each: Path(each).read_bytes() for each in filter(_is_sent, program.arguments)
        }
    elif not shutil.which(program.arguments[0]):
        raise ValueError(
            f"There is no program {program.arguments[0]!r} to run. No shell is involved: give the "
            "program and each argument as words of their own, as in `-- python train.py {train}`."
        )
    return program


def _is_sent(argument: str) -> bool:
    """A small file of the user's, such as the script."""
    is_small = os.path.isfile(argument) and os.path.getsize(argument) <= _LARGEST_SENT
    return is_small and not is_of_the_system(os.path.dirname(os.path.abspath(argument)))


def _show_output(failures: list[Failure]) -> None:
    """The report has only a line for each."""
    start = f"{ProgramError.__module__}.{ProgramError.__name__}: "  # a result keeps no exception
    if first := next((each for each in failures if each.message.startswith(start)), None):
        text = f"Fold {first.fold}: {first.message.removeprefix(start)}"
        print(*map(plain, text.splitlines()), "", sep="\n", file=sys.stderr)
