"""In a worker: import the user's modules, define the script's names, and bring both up to date."""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import io
import pickle
import sys
import weakref
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from foldpar.errors import CannotTravel, StaleWorker
from foldpar.isolation.copying import copy_buffers
from foldpar.project.importer import importer, remember_lines
from foldpar.project.sources import Source
from foldpar.transport.definitions import is_dunder
from foldpar.transport.payload import MappedPayload
from foldpar.transport.pickling import counterparts
from foldpar.transport.unpicklable import Path, parts
from foldpar.user_code.tables import LoadedTables


class Header(NamedTuple):
    """What a worker must know before it can unpickle the state."""

    sources: dict[str, Source]
    files: dict[str, bytes]
    to_import: list[str]  # those of the sources that the caller has imported
    libraries: list[str]  # that the script imported, and its functions rely on
    withheld: list[str]
    scripts: dict[str, dict[str, Any]]  # modules that cannot be imported, with their `__file__`
    names_in_script: list[str]
    lines: dict[str, list[str]]


class _Marker(enum.Enum):
    AS_IMPORTED = enum.auto()


AS_IMPORTED = _Marker.AS_IMPORTED

# The `lru_cache` functions, with any settings that are yet to be put into what they hold.
_caches: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
_registered: set[Any] = set()


class LoadedCode:
    """The user's code as one payload describes it. A process has one at a time."""

    def __init__(self, payload: MappedPayload, *, is_new: bool) -> None:
        """`is_new` unless the same payload was loaded before, and only folds have changed it."""
        self.payload, self.buffers = payload, payload.private_buffers()
        self.cache: dict[Any, Any] = {}
        self._opened: weakref.WeakKeyDictionary[MappedPayload, Any] = weakref.WeakKeyDictionary()
        file = io.BytesIO(payload.frames[1])
        _import(pickle.load(file))
        unpickler = _Unpickler(file, buffers=self.buffers)
        unpickler.tables = LoadedTables()
        roots, updates = unpickler.load(), []
        while isinstance(loaded := unpickler.load(), list):
            updates += loaded
        for update, obj, state in updates:  # only now: handles are looked for as they were imported
            update(obj, state)
        for each in _caches if is_new else ():
            each.cache_clear()  # it may hold what other settings gave
        for each, settings in list(_caches.items()):
            if settings:
                (held if type(held := each()) is dict else vars(held)).update(settings)
                _caches[each] = {}
        self.definitions: dict[int, Any] = loaded | roots["definitions"]
        self.tables = list(unpickler.tables.by_name.values())
        self.library_attributes: dict[str, Any] = roots["settings"]
        for each in roots["registrations"]:
            _register(each)

    def copy_buffers(self, buffers: Sequence[memoryview]) -> list[Any]:
        """Those of the payload are mapped anew, so a large array costs a fold what it writes."""
        mapped = zip(self.buffers, self.payload.private_buffers(), strict=True)
        fresh = {_extent_of(own): new for own, new in mapped}
        return [fresh.get(_extent_of(each)) or copy_buffers([each])[0] for each in buffers]

    def open(self, payload: MappedPayload) -> Any:
        if not payload.manifest.user_code:
            return payload.content
        if payload not in self._opened:
            with counterparts(self.definitions):
                buffers = payload.private_buffers()
                self._opened[payload] = pickle.loads(payload.frames[1], buffers=buffers)
        return self._opened[payload]


def _extent_of(buffer: Any) -> tuple[int, int]:
    return np.frombuffer(buffer, np.uint8).ctypes.data, len(buffer)


class _Unpickler(pickle.Unpickler):
    tables: LoadedTables

    def persistent_load(self, named: Any) -> Any:
        return importer.local_path(named) if type(named) is str else self.tables.load(*named)


def _import(header: Header) -> None:
    importer.offer(header.sources, header.files, header.withheld)
    remember_lines(header.lines)
    for name, identity in header.scripts.items():
        script = sys.modules[name] = ModuleType(name)
        vars(script).update(identity)
        script.__spec__ = identity["__spec__"] and ModuleSpec(identity["__spec__"], None)
        if "__file__" in identity:
            script.__file__ = importer.local_path(identity["__file__"])
    main = sys.modules["__mp_main__"] = sys.modules["__main__"]
    vars(main)["__getattr__"] = functools.partial(_lacking, set(header.names_in_script))
    for name in header.libraries:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    for name in header.to_import:
        with contextlib.suppress(ImportError):  # in a circle, only the right first one succeeds
            importlib.import_module(name)
    for name in header.to_import:
        importlib.import_module(name)


def _lacking(in_the_caller: set[str], name: str) -> NoReturn:
    if name in in_the_caller:
        raise CannotTravel.noted(f"The script's {name} was not sent along.", f"__main__:{name}")
    raise AttributeError(f"module '__main__' has no attribute {name!r}")


def _register(registration: Any) -> None:
    try:
        registration()
    except Exception:
        if registration.__code__ in _registered:  # this library takes each name only once
            raise StaleWorker from None
        raise
    _registered.add(registration.__code__)


def namespace_of(script: str) -> dict[str, Any]:
    return vars(sys.modules[script])


def replace_variables(module: ModuleType, variables: dict[str, Any]) -> None:
    members = vars(module)
    for name in members.keys() - variables.keys():
        if not is_dunder(name) and not isinstance(members[name], ModuleType):
            del members[name]
    members.update({name: each for name, each in variables.items() if each is not AS_IMPORTED})


def register_all(dispatcher: Any, implementations: dict[type, Any]) -> None:
    for kind, function in implementations.items():
        dispatcher.register(kind, function)


def renew_wrapper(wrapper: Any, state: tuple[Any, dict[str, Any]]) -> None:
    """The state names the wrapped function only so that it is brought up to date as well."""
    if hasattr(wrapper, "cache_clear"):
        _caches[wrapper] = state[1]


def look_of(handle: Any) -> tuple[str, str | None]:
    """Enough to tell that a handle is not the one that the import made."""
    name = getattr(handle, "name", None) if isinstance(handle, io.IOBase) else None
    return type(handle).__name__, name if isinstance(name, str) else None


def as_imported(module: ModuleType, path: Path, look: tuple[str, str | None]) -> Any:
    """This process's own lock, file or connection at that place."""
    found: Any = module
    for step in path:
        found = parts(found).get(step)
    kind, name = look
    if look_of(found) in (look, (kind, name and importer.local_path(name))):
        return found
    return _LeftBehind(f"{module.__name__}{''.join(path)} (a {kind})")


class _LeftBehind:
    """Stands for a handle that the script made. A fold that never uses it is none the worse."""

    def __init__(self, description: str) -> None:
        self._description = description

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise CannotTravel.noted(
            f"{self._description} cannot be pickled, and importing the module does not make it, "
            "so it cannot travel between processes. Create it where it is used."
        )

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if is_dunder(name) else self._refuse()

    __bool__ = __call__ = __enter__ = __exit__ = __iter__ = __next__ = _refuse
    __len__ = __getitem__ = __setitem__ = __contains__ = _refuse
