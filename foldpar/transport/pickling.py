"""A pickler that names what can be imported, and sends other definitions by value."""

from __future__ import annotations

import contextlib
import enum
import functools
import io
import marshal
import mmap
import operator
import os
import pickle
import sys
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
import numpy as np

from foldpar.project.ownership import is_user_module
from foldpar.project.sources import source_of
from foldpar.transport import definitions, keras_models
from foldpar.transport.definitions import Reduced, find, variables_of
from foldpar.transport.kinds import ATOMS, home_of_sentinel, is_sentinel, process_wide

STANDS_FOR = "_foldpar_stands_for"  # on a function that replaces another during a fold
_LARGEST_COPIED_MAP = 2**26

# By token, which is the id of the caller's object: that object, or in a worker its counterpart.
_by_token: ContextVar[dict[int, Any]] = ContextVar("by_token")


class Invocation:
    """Unpickles as what the call returns."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> Reduced:
        return self._reduced


class Pickler(cloudpickle.Pickler):
    """Its pickles stand alone: a function of a script takes copies of its globals along."""

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        super().__init__(file, protocol=5, **options)
        self.libraries: set[str] = set()
        self.modules: set[str] = set()  # the user's
        self.known: dict[int, Reduced] = {key: (find, to) for key, to in process_wide().items()}
        self._built: set[type] = set()
        self._namespaces: dict[int, Any] = {}

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self.known:
            return self.known[id(obj)]
        if type(obj) is np.ndarray:
            return NotImplemented
        if type(obj) is BuiltinFunctionType and (address := _by_the_name_of_os(obj)):
            return find, address
        if not definitions.is_definition(obj):
            return self.reduce_own(obj) if is_sentinel(obj) else self.reduce_instance(obj)
        if not definitions.is_librarys(obj):
            return self.reduce_own(obj)
        is_module = isinstance(obj, ModuleType)
        name = obj.__name__ if is_module else obj.__module__
        if name in (os.name, os.path.__name__) and (address := _by_the_name_of_os(obj)):
            return find, address
        self.libraries.add(str(name).partition(".")[0])
        if is_module and sys.modules.get(name) is obj:
            return find, (name,)
        return super().reducer_override(obj)

    def reduce_own(self, obj: Any) -> Any:
        """A sentinel, or a definition that no library offers."""
        address = importable_address(obj)
        if address is None:
            return self.reduce_by_value(obj)
        if is_user_module(address[0]):
            self.modules.add(address[0])
        return find, address

    def reduce_by_value(self, obj: Any) -> Any:
        if type(obj) is FunctionType:
            return definitions.reduce_function(obj, *self.globals_of(obj))
        if isinstance(obj, type):
            self._built.add(obj)
            return definitions.reduce_class(obj)
        if isinstance(obj, ModuleType):
            state = variables_of(vars(obj))
            return ModuleType, (obj.__name__,), state, None, None, definitions.fill_instance
        if type(obj) is definitions.CachedFunction:
            return definitions.new_cached, (obj.__wrapped__, obj.cache_parameters())
        if is_sentinel(obj):  # its own way may be a name, which a script's has not
            return definitions.new_instance, (type(obj), object, ())
        return NotImplemented

    def globals_of(self, function: FunctionType) -> tuple[Any, dict[str, Any]]:
        """What stands for a function's namespace, and the variables to set in it."""
        members = function.__globals__
        home = module_of(members)
        if home and (not is_user_module(home) or source_of(home)):
            return Invocation(vars, sys.modules[home]), {}
        identity = {k: members[k] for k in ("__name__", "__package__", "__file__") if k in members}
        return self._namespaces.setdefault(id(members), identity), definitions.used_globals(
            function
        )

    def reduce_instance(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind is CodeType:
            return _reduce_code(obj)
        if kind is CellType:
            return CellType, ()  # its function fills it
        if kind is functools.cached_property:  # it holds a lock before Python 3.12
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
            return kind, (), None, None, iter(list(obj.items()))
        if kind is io.TextIOWrapper:  # cloudpickle would read it all, and hand out a StringIO
            raise pickle.PicklingError("cannot pickle an open file")
        if kind is np.memmap and isinstance(obj.base, mmap.mmap) and obj.mode != "c":
            is_large = obj.filename and obj.nbytes > _LARGEST_COPIED_MAP
            return _reduce_map(obj) if is_large else NotImplemented
        if kind in self._built and issubclass(kind, enum.Enum):
            return definitions.reduce_enum_member(obj)
        if issubclass(kind, enum.Enum) and vars(kind)["_member_map_"].get(obj._name_) is obj:
            return getattr, (kind, obj._name_)
        if issubclass(kind, PurePath) and kind in ATOMS:
            return self.reduce_path(obj)
        if keras_models.is_model(obj):
            return keras_models.reduce(obj)
        return NotImplemented

    def reduce_path(self, path: PurePath) -> Any:
        return NotImplemented


def _by_the_name_of_os(obj: Any) -> tuple[str, ...] | None:
    """`os.path.join` calls itself `ntpath.join`, which is not what it means on another system."""
    if obj is os.path:
        return "os", "path"
    homes = (
        home for home in ("os", "os.path") if getattr(sys.modules[home], obj.__name__, None) is obj
    )
    return next(((home, obj.__name__) for home in homes), None)


def _reduce_code(code: CodeType) -> Reduced:
    """Marshal's format 2 has no slice, which Python 3.14 makes a constant. Later formats vary."""
    bare = marshal.dumps(code.replace(co_consts=(None,) * len(code.co_consts)), 2)
    fill = operator.methodcaller("replace", co_consts=code.co_consts)
    return fill, (Invocation(marshal.loads, bare),)


def _reduce_map(array: np.memmap) -> Reduced:
    mode, order = "r" if array.mode == "r" else "r+", "C" if array.flags.c_contiguous else "F"
    return np.memmap, (str(array.filename), array.dtype, mode, array.offset, array.shape, order)


def importable_address(obj: Any) -> tuple[str, ...] | None:
    """Where a definition or a sentinel is found by importing, as a script's never is."""
    address = home_of_sentinel(obj) if is_sentinel(obj) else definitions.address_of(obj)
    if address is None or is_user_module(address[0]):
        return address if address and source_of(address[0]) else None
    return None if definitions.is_users_function(obj) else address  # not one patched in


def module_of(namespace: dict[str, Any]) -> str | None:
    name = namespace.get("__name__")
    return name if getattr(sys.modules.get(name), "__dict__", None) is namespace else None  # type: ignore[arg-type]


def counterpart(token: int) -> Any:
    return _by_token.get()[token]


@contextlib.contextmanager
def counterparts(by_token: dict[int, Any]) -> Iterator[None]:
    """While entered, pickles that name definitions by token can be loaded."""
    before = _by_token.set(by_token)
    try:
        yield
    finally:
        _by_token.reset(before)


class _ResultPickler(Pickler):
    """Names what the caller has already."""

    def __init__(self, file: IO[bytes], originals: dict[int, Any]) -> None:
        super().__init__(file)
        self._tokens = {id(each): token for token, each in originals.items()}

    def reduce_path(self, path: PurePath) -> Any:
        """The reader's system may have another kind."""
        return (Path, (path.as_posix(),)) if isinstance(path, Path) else NotImplemented

    def reduce_own(self, obj: Any) -> Any:
        if type(obj) is FunctionType and STANDS_FOR in vars(obj):
            return operator.getitem, ([vars(obj)[STANDS_FOR]], 0)
        if id(obj) in self._tokens:
            return counterpart, (self._tokens[id(obj)],)
        address = None if is_sentinel(obj) else definitions.address_of(obj)
        is_scripts = address and address[0] == "__main__"
        return (find, address) if is_scripts else super().reduce_own(obj)


def dump_result(obj: Any, originals: dict[int, Any] | None = None) -> bytes:
    """Pickle something for the caller or, with no `originals`, for a later run of its script."""
    file = io.BytesIO()
    _ResultPickler(file, originals or {}).dump(obj)
    return file.getvalue()
