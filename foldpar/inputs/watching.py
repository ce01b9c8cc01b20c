"""Watch what a fit reads: files by Python's audit events, and variables as they are looked up."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import pickle
import re
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any, NamedTuple

from foldpar.inputs.stamps import Input, Kind, Stamper, digest_of_variable, stamp_of
from foldpar.internals.python import encoded_environment
from foldpar.isolation.output import Spool
from foldpar.project.importer import importer
from foldpar.project.ownership import is_of_the_system, is_user_module
from foldpar.system import system

# These say where a fit runs, not what it computes.
_OF_THE_JOB = re.compile(
    r"(SLURM|PBS|LSB|SGE|LOKY|DASK|OMP|KMP|JPY|PYTEST|FOLDPAR|OMPI|PMI)_.*|.*_THREADS|NSLOTS|JOB_ID"
    r"|.*_VISIBLE_DEVICES|(LOCAL_)?RANK|WORLD_SIZE|MASTER_(ADDR|PORT)|HOSTNAME|TMPDIR|PYTHONPATH"
)
_LISTERS = ("glob", "_glob", "pathlib", "shutil", "tempfile")

_watcher: Watcher | None = None
_is_system_folder = functools.lru_cache(maxsize=4096)(is_of_the_system)


class Accesses(NamedTuple):
    read: list[Input]
    written: list[str]  # absolute paths


class Watcher:
    """For the fits of one batch. Each input is reported once."""

    def __init__(self, sent_variables: Collection[str]) -> None:
        self._sent_variables, self._stamp = sent_variables, Stamper()
        self._seen: set[tuple[str, str]] = set()
        self._pid, self._of_children = os.getpid(), Spool()
        self.ignored: tuple[str, ...] = ()  # folders
        self._is_busy = threading.local()  # with an event, and so deaf to those of its own making

    @contextlib.contextmanager
    def watching(self) -> Iterator[Accesses]:
        """What it yields is complete on leaving."""
        global _watcher
        _install_hook()
        found = self._found = Accesses([], [])
        self._n_told = 0, 0
        self._began, self._folder, self._handed_on = time.time(), os.getcwd(), list[Input]()
        before, _watcher = _watcher, self
        try:
            with self._watching_variables(), self._watching_arguments():
                yield found
        finally:
            _watcher = before
            for item in self._of_children.take_pickles():
                self._report(item)
            for each in self._handed_on:  # a program's arguments name its outputs too
                if stamp_of("file", each.name, by_content=" " not in each.stamp) != each.stamp:
                    found.written.append(os.path.abspath(each.name))

    def latest(self) -> Accesses:
        """What the running fit has accessed since this was last asked."""
        for item in self._of_children.take_pickles():
            self._report(item)
        (n_read, n_written), (read, written) = self._n_told, self._found
        self._n_told = len(read), len(written)
        return Accesses(read[n_read:], written[n_written:])

    @contextlib.contextmanager
    def deaf(self) -> Iterator[None]:
        before, self._is_busy.now = getattr(self._is_busy, "now", False), True
        try:
            yield
        finally:
            self._is_busy.now = before

    def hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        if getattr(self._is_busy, "now", False):
            return
        with self.deaf(), contextlib.suppress(OSError, TypeError, ValueError):  # the call will fail
            self._hear(event, arguments, frame)

    def _hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            self._note_written(arguments[0])
        elif event == "open":
            self._note_path("file", arguments[0], frame)
        elif event in ("os.rename", "os.mkdir", "os.remove"):
            self._note_written(arguments[event == "os.rename"])
        elif event in ("os.listdir", "os.scandir"):
            is_helper = _module_of(frame) in _LISTERS and frame.f_code.co_name != "iterdir"
            if not is_helper:
                self._note_path("folder", arguments[0] or os.curdir, frame)
        elif event == "glob.glob":
            self._note_path("pattern", arguments[0], frame)
        elif event.startswith("pathlib."):
            deep = ["**"] * event.endswith("rglob")
            self._note_path("pattern", os.path.join(arguments[0], *deep, arguments[1]), frame)
        else:
            self._note_command(event, arguments, frame)

    def _note_command(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        given = arguments[event != "os.system"]
        words = list(map(os.fsdecode, given if isinstance(given, list | tuple) else [given]))
        is_line = event == "os.system" or "-c" in words or (os.name == "nt" and len(words) == 1)
        for line in words[-1:] if is_line else ():
            words += (e.strip('"') for e in shlex.split(line, posix=os.name == "posix"))
        folder = os.fsdecode(arguments[2] or "") if event == "subprocess.Popen" else ""
        words += filter(None, [shutil.which(words[0])])
        for path in (os.path.join(folder, word.rpartition("=")[2]) for word in words):
            if os.path.isfile(path) and (noted := self._note_path("file", path, frame)):
                self._handed_on.append(noted._replace(name=os.path.abspath(path)))

    def _note_written(self, given: Any) -> None:
        path = os.path.abspath(os.fsdecode(given))
        is_of_note = "__pycache__" not in path and not path.startswith(self.ignored)
        if is_of_note and self._is_new("written", path):
            self._report(importer.with_the_callers_paths(path))

    def _note_path(self, kind: Kind, given: Any, frame: FrameType) -> Input | None:
        path = os.fsdecode(given)
        whole = os.path.abspath(path)
        folder = whole if kind == "folder" else os.path.dirname(whole)
        if whole.startswith(self.ignored) or _is_system_folder(folder):
            return None
        if {("written", whole), (kind, whole)} & self._seen:
            return None
        if purpose := _purpose_of(frame):
            if purpose != "importlib._bootstrap" or not path.endswith((".py", ".pyc")):
                return None
            path = whole = importlib.util.source_from_cache(whole) if path[-1] == "c" else whole
            kind = "module"
        if not self._is_new(kind, whole) or (kind == "file" and self._is_own_or_odd(whole)):
            return None
        name = path if os.getcwd() == self._folder else whole
        is_on_cluster = importer.is_on_cluster and not importer.is_a_copy(whole)
        name = importer.with_the_callers_paths(name)
        noted = Input(kind, name, self._stamp(kind, path), is_on_cluster)
        self._report(noted)
        return noted

    def _is_own_or_odd(self, path: str) -> bool:
        """Native code may have written it during this fit; and a pipe must not be read twice."""
        if not os.path.exists(path):
            return False
        return (
            not os.path.isfile(path)
            or self._began < system.changed_at(os.stat(path)) <= time.time()
        )

    def _is_new(self, kind: str, name: str) -> bool:
        is_new = (kind, name) not in self._seen
        self._seen.add((kind, name))
        return is_new

    def _report(self, item: Input | str) -> None:
        if os.getpid() != self._pid:  # a data loader's child
            os.write(self._of_children.descriptor, pickle.dumps(item))
        elif isinstance(item, str):
            self._found.written.append(item)
        else:
            self._found.read.append(item)

    @contextlib.contextmanager
    def _watching_variables(self) -> Iterator[None]:
        kind, before = type(os.environ), encoded_environment()
        look_up, iterate = kind.__getitem__, kind.__iter__
        copying: list[Any] = [None]  # where the user's code went through them all, to pass them on

        def noting_iteration(environ: Any) -> Any:
            copying[0] = _users_instruction(sys._getframe(1))
            return iterate(environ)

        def noting_look_up(environ: Any, name: Any) -> Any:
            is_named = _users_instruction(sys._getframe(1)) not in (None, copying[0])
            is_wanted = is_named and type(name) is str and not _OF_THE_JOB.fullmatch(name)
            if is_wanted and self._is_new("variable", name):
                value = before.get(environ.encodekey(name))
                stamp = digest_of_variable(
                    name, None if value is None else environ.decodevalue(value)
                )
                is_remote = importer.is_on_cluster and name not in self._sent_variables
                self._report(Input("variable", name, stamp, is_remote))
            return look_up(environ, name)

        kind.__getitem__, kind.__iter__ = noting_look_up, noting_iteration  # type: ignore[method-assign]
        try:
            yield
        finally:
            kind.__getitem__, kind.__iter__ = look_up, iterate  # type: ignore[method-assign]

    @contextlib.contextmanager
    def _watching_arguments(self) -> Iterator[None]:
        noted = Input("arguments", "", stamp_of("arguments", ""))

        def noting(method: Any) -> Any:
            def noting_use(arguments: Any, *more: Any) -> Any:
                is_users = more != (0,) and _users_instruction(sys._getframe(1))
                if is_users and self._is_new("arguments", ""):
                    self._report(noted)
                return method(arguments, *more)

            return noting_use

        names = ("__getitem__", "__iter__", "__contains__", "__len__", "index")
        members = {name: noting(getattr(list, name)) for name in names}
        members["__reduce__"] = lambda arguments: (list, (list.copy(arguments),))
        before, sys.argv = sys.argv, type("list", (list,), members)(sys.argv)
        try:
            yield
        finally:
            sys.argv = before


def ignore(folder: os.PathLike[str]) -> None:
    """It is the running fit's own, so nothing in it is an input."""
    if _watcher:
        _watcher.ignored = tuple({*_watcher.ignored, os.fspath(folder), os.path.realpath(folder)})


def unwatched() -> contextlib.AbstractContextManager[None]:
    """Around foldpar's own use of files in the midst of a fit."""
    return _watcher.deaf() if _watcher else contextlib.nullcontext()


def latest_accesses() -> Accesses | None:
    return _watcher.latest() if _watcher else None


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _users_instruction(frame: FrameType | None) -> tuple[int, int] | None:
    """The one behind this call, unless it is a library that asks."""
    while frame and _module_of(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    is_users = frame and is_user_module(frame.f_globals.get("__name__"))
    return (id(frame.f_code), frame.f_lasti) if frame and is_users else None


def _purpose_of(frame: FrameType | None) -> str | None:
    """The part of Python that wants a file for itself, if one does."""
    while frame and not is_user_module(name := frame.f_globals.get("__name__")):
        for purpose in ("importlib._bootstrap", "importlib.metadata", "linecache", "pkgutil"):
            if str(name).startswith(purpose) and frame.f_code.co_name != "get_data":
                return purpose
        if name == "foldpar.tasks.runner":  # further out is whoever called foldpar
            break
        frame = frame.f_back
    return None


@functools.cache
def _install_hook() -> None:
    """Once: a hook can never be removed."""
    events = {"open", "os.listdir", "os.scandir", "os.rename", "os.mkdir", "os.remove", "glob.glob"}
    events |= {"pathlib.Path.glob", "pathlib.Path.rglob", "subprocess.Popen", "os.system"}

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watcher is not None and event in events:
            _watcher.hear(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)
