"""Log records of a fold reach the caller's handlers, at the caller's levels."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from foldpar.late_imports import around_imports, is_loaded
from foldpar.project.ownership import is_user_module

_PLAIN = (str, int, float, bool, type(None))


def _loggers() -> dict[str, logging.Logger]:
    named = logging.root.manager.loggerDict.copy().items()
    return {"": logging.root} | {k: v for k, v in named if isinstance(v, logging.Logger)}


def levels() -> dict[str | None, Any]:
    """Of the loggers that are not as they were made; under None, what `logging.disable` set."""
    found: dict[str | None, Any] = {
        name: (each.level, each.propagate, each.disabled)
        for name, each in _loggers().items()
        if each.level or each.disabled or not each.propagate
    }
    return found | {None: logging.root.manager.disable}


def set_levels(wanted: dict[str | None, Any]) -> None:
    """A library's logger that is not named keeps what its import gave it."""
    own: dict[str | None, Any]
    own = {name: (0, True, False) for name in levels() if name and not _is_librarys(name)}
    for name, value in (own | wanted).items():
        if name is None:
            logging.disable(value)
        else:
            logger = logging.getLogger(name)
            logger.level, logger.propagate, logger.disabled = value
    logging.root.setLevel(logging.root.level)  # which clears what every logger has cached


def _is_librarys(name: str) -> bool:
    top = name.partition(".")[0]
    return top in sys.modules and not is_user_module(top)


def loggers_with_handlers() -> list[str]:
    return [name for name, each in _loggers().items() if each.handlers]


@contextlib.contextmanager
def handlers_kept() -> Iterator[None]:
    """A handler that a fold adds, say for a file of its own, serves no later fold."""
    before = {each: each.handlers[:] for each in _loggers().values() if each.handlers}
    try:
        yield
    finally:
        for name, each in _loggers().items():
            kept = before.get(each, [])
            if each.handlers != kept and (each in before or not _is_librarys(name)):
                each.handlers = kept


class Logged(NamedTuple):
    """A record on its way to the handlers of one of the caller's loggers; None is loguru's."""

    logger: str | None
    fields: dict[str, Any]

    def handle(self) -> None:
        if self.logger is None:
            _log_with_loguru(self.fields)
            return
        record = logging.makeLogRecord(self.fields)
        for handler in logging.getLogger(self.logger).handlers:
            if record.levelno >= handler.level:
                handler.handle(record)


class _Forwarder(logging.Handler):
    def __init__(self, logger: str, send: Callable[[Logged], None]) -> None:
        super().__init__()
        self._logger, self._send = logger, send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logging.Formatter().format(record)  # fills in the message and the traceback
            fields = {k: v if type(v) in _PLAIN else str(v) for k, v in vars(record).items()}
            self._send(Logged(self._logger, fields | _texts_only(record)))
        except Exception:
            self.handleError(record)


def _texts_only(record: logging.LogRecord) -> dict[str, Any]:
    return {"msg": record.message, "args": None, "exc_info": None}


@contextlib.contextmanager
def forwarding(names: list[str], send: Callable[[Logged], None], *, loguru: bool) -> Iterator[None]:
    """In a worker. Handlers that an import made here give way: the caller has made them too."""

    @contextlib.contextmanager
    def after_import(library: str) -> Iterator[None]:
        yield
        if library == "loguru" and loguru:
            _forward_loguru(send)

    for name, each in _loggers().items():
        if each.handlers and not _is_librarys(name):
            each.handlers = []
    for name in names:
        logging.getLogger(name).handlers = [_Forwarder(name, send)]
    if loguru and is_loaded("loguru"):
        _forward_loguru(send)
    with around_imports(after_import):
        yield


def _forward_loguru(send: Callable[[Logged], None]) -> None:
    def sink(message: Any) -> None:
        record = message.record
        fields = {name: record[name] for name in ("name", "module", "function", "line")}
        extra = {k: v if type(v) in _PLAIN else str(v) for k, v in record["extra"].items()}
        level = record["level"].name, record["level"].no
        send(Logged(None, fields | {"extra": extra, "said": (*level, message.rstrip("\n"))}))

    logger = sys.modules["loguru"].logger
    logger.remove()
    logger.add(sink, level=0, format="{message}", diagnose=False)


def _log_with_loguru(fields: dict[str, Any]) -> None:
    name, number, text = fields.pop("said")
    logger = sys.modules["loguru"].logger.patch(lambda record: record.update(fields))
    try:
        logger.log(name, text)
    except ValueError:  # a level that only the fold defined
        logger.log(number, text)
