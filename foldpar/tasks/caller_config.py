"""What a fold needs of the caller's process: warning filters, settings and variables."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import uuid
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from foldpar.isolation import logs
from foldpar.isolation.settings import Values, read_settings
from foldpar.records import FoldWarning
from foldpar.system import system

_CALLER = uuid.uuid4().hex
# These describe the caller's machine, and a worker has its own.
_OF_THE_MACHINE = re.compile(
    r".*_(NUM|MAX|MAXIMUM)_THREADS|TF_NUM_.*|LOKY_.*|MALLOC_.*|.*_VISIBLE_DEVICES|DASK_.*|KMP_.*"
    r"|PYTHONHASHSEED|PYTEST_.*|JPY_.*|MPLBACKEND|COLUMNS|LINES|TERM|PWD|OLDPWD|_"
)


class CallerConfig(NamedTuple):
    """Warning classes go by name, so that a worker imports nothing for their sake."""

    caller: str
    call: str
    filters: list[tuple[str, Any, str, Any, int]]
    settings: Values
    loggers: list[str]  # those that have handlers
    has_loguru: bool
    variables: dict[str, tuple[str | None, str | None]]  # as the script found them, and as they are
    os_name: str

    @classmethod
    def here(cls, *, for_cluster: bool) -> CallerConfig:
        filters = [
            (action if action in ("error", "ignore") else "always", text, _name(kind), module, line)
            for action, text, kinds, module, line in warnings.filters
            for kind in (kinds if isinstance(kinds, tuple) else [kinds])
        ]
        variables = _changed_variables() if for_cluster else {}
        keras = sys.modules.get("keras")
        if backend := keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND"):
            variables["KERAS_BACKEND"] = None, backend
        loggers, call = logs.loggers_with_handlers(), uuid.uuid4().hex
        has_loguru = "loguru" in sys.modules
        return cls(_CALLER, call, filters, read_settings(), loggers, has_loguru, variables, os.name)

    def set_variables(self) -> None:
        """In a worker. What the script added to a search path is added to the worker's own."""
        for name, (found, value) in self.variables.items():
            if name.endswith("PATH") and found and self.os_name != os.name:
                continue  # its folders mean nothing here
            if value is None:
                os.environ.pop(name, None)
            elif found is not None:
                os.environ[name] = value.replace(found, os.environ.get(name, ""), 1)
            else:
                os.environ[name] = value

    def resolve_filters(self) -> list[Any]:
        known = [(a, t, _loaded_class(name), m, n) for a, t, name, m, n in self.filters]
        return [each for each in known if each[2]] + [("always", None, Warning, None, 0)]


def _changed_variables() -> dict[str, tuple[str | None, str | None]]:
    """Those that were set since this process began. All others stay here, with their secrets."""
    first, now = system.first_environment(), dict(os.environ)
    changed = (name for name in sorted({*first, *now}) if first.get(name) != now.get(name))
    return {
        name: (first.get(name) or None if name.endswith("PATH") else None, now.get(name))
        for name in changed
        if not _OF_THE_MACHINE.fullmatch(name)
    }


@contextlib.contextmanager
def recording_warnings(filters: list[Any]) -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filters[:] = filters  # type: ignore[index]
        yield caught


def describe_warnings(caught: list[warnings.WarningMessage]) -> tuple[FoldWarning, ...]:
    described = (
        FoldWarning(
            str(each.message), tuple(map(_name, each.category.__mro__)), each.filename, each.lineno
        )
        for each in caught
    )
    return tuple(dict.fromkeys(described))


def warn_again(warning: FoldWarning) -> None:
    """Raise a worker's warning here, as the nearest class that this process has loaded."""
    classes = filter(None, map(_loaded_class, warning.categories))
    category = next((kind for kind in classes if issubclass(kind, Warning)), UserWarning)
    try:
        message = category(warning.message)
    except TypeError:  # its constructor wants more than a text
        message = category.__new__(category, warning.message)
    warnings.warn_explicit(message, category, warning.filename, warning.lineno)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded_class(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None
