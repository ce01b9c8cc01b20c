"""Send the user's code by value, and bring results back by name.

A plain cloudpickle round trip would overwrite the caller's live classes and let a class keep
state from fold to fold. Here each class and function gets a token: a fold rebuilds private copies,
and a result that mentions a copy is pickled as the token of the original.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import pickle
import sys
import uuid
import weakref
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
from cloudpickle.cloudpickle import _dynamic_class_reduce

from foldpar.transport import keras_models
from foldpar.transport.scope import active_scope
from foldpar.transport.user_code import imports_in, is_user_module

_PROCESS = uuid.uuid4().hex
_originals: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_CachedFunction = type(functools.cache(len))
_MODULE_PLUMBING = {"__builtins__", "__loader__", "__spec__", "__warningregistry__"}


class CodePickler(cloudpickle.Pickler):
    """Pickles the user's code by value, and notes what else a worker will need.

    With `by_name`, importable modules of the user's are only named, in `imports`.
    """

    def __init__(self, file: IO[bytes], *, by_name: bool = False, **options: Any) -> None:
        super().__init__(file, protocol=5, **options)
        self._by_name = by_name
        self.holds_copies = False
        self.holds_user_code = False
        self.imports: set[str] = set()
        self.libraries: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or issubclass(kind, type):
            return self._reduce_definition(obj)
        if kind is ModuleType and self._travels_by_value(obj.__name__):
            members = {k: v for k, v in vars(obj).items() if k not in _MODULE_PLUMBING}
            return _shell, (obj.__name__,), members, None, None, _fill
        if kind is _CachedFunction and self._travels_by_value(obj.__module__):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if keras_models.is_model(obj):
            return keras_models.reduce(obj)
        return NotImplemented

    def _travels_by_value(self, module: str | None) -> bool:
        if not is_user_module(module):
            self.libraries.add(str(module).partition(".")[0])
            return False
        self.holds_user_code = self.holds_copies = True
        importable = getattr(sys.modules.get(module or ""), "__spec__", None) is not None
        if self._by_name and importable and module != "__main__":
            self.imports.add(str(module))
            return False
        return True

    def _reduce_definition(self, obj: Any) -> Any:
        by_value = self._travels_by_value(obj.__module__)
        if isinstance(obj, type):
            reduced = _dynamic_class_reduce(obj) if by_value else super().reducer_override(obj)
            if reduced is NotImplemented or len(reduced) == 2:
                return reduced
            # Without its tracking id, cloudpickle builds a new class and leaves the old one be.
            arguments = (*reduced[1][:-2], None, reduced[1][-1])
        else:
            reduced = (self._dynamic_function_reduce if by_value else self._function_reduce)(obj)
            if reduced is NotImplemented:
                return reduced
            self.imports |= imports_in(obj.__code__, obj.__globals__.get("__package__"))
            arguments = reduced[1]
            home = sys.modules.get(obj.__globals__.get("__name__", ""))
            if home is not None and vars(home) is obj.__globals__:
                arguments = (arguments[0], _GlobalsOf(home.__name__), *arguments[2:])
        self.holds_copies = True
        token = f"{_PROCESS}-{id(obj)}"
        _originals[token] = obj
        is_global = getattr(sys.modules.get(obj.__module__), obj.__qualname__, None) is obj
        place = (obj.__module__, obj.__qualname__) if by_value and is_global else None
        return (_copy, (token, place, reduced[0], arguments), *reduced[2:])


class _GlobalsOf:
    """Unpickles as the globals that a module's copy and all its functions share."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        members = vars(sys.modules[self._name])
        identity = {k: members[k] for k in ("__package__", "__file__") if k in members}
        return _globals_of, (self._name, identity)


def _shell(name: str) -> ModuleType:
    scope = active_scope.get()
    shell = ModuleType(name)
    vars(shell)["__builtins__"] = vars(builtins)
    return shell if scope is None else scope.shells.setdefault(name, shell)


def _fill(module: ModuleType, members: dict[str, Any]) -> None:
    vars(module).update(members)


def _globals_of(name: str, identity: dict[str, Any]) -> dict[str, Any]:
    members = vars(_shell(name))
    members.update(identity)
    return members


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _copy(
    token: str, place: tuple[str, str] | None, build: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    scope = active_scope.get()
    if scope is None:
        return build(*arguments)
    if token not in scope.copies:
        scope.copies[token] = build(*arguments)
        if place:
            setattr(_shell(place[0]), place[1], scope.copies[token])
    return scope.copies[token]


class _ResultPickler(CodePickler):
    """Names what the caller has already: the originals of copies, and anything importable."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, by_name=True)
        scope = active_scope.get()
        self._tokens = {id(copy): token for token, copy in scope.copies.items()} if scope else {}

    def _reduce_definition(self, obj: Any) -> Any:
        if id(obj) in self._tokens:
            return _original, (self._tokens[id(obj)],)
        if obj.__module__ == "__main__":
            with contextlib.suppress(AttributeError):
                if _in_main(obj.__qualname__) is obj:
                    return _in_main, (obj.__qualname__,)
        return super()._reduce_definition(obj)


def _original(token: str) -> Any:
    return _originals[token]


def _in_main(name: str) -> Any:
    return attrgetter(name)(sys.modules["__main__"])


def dump_result(obj: Any) -> bytes:
    """Pickle something for the caller, or for a later run of the same script."""
    file = io.BytesIO()
    _ResultPickler(file).dump(obj)
    return file.getvalue()


def find_unpicklable(obj: Any, path: str, depth: int = 12) -> tuple[str, Any]:
    """The innermost part of `obj` that cannot be pickled, and the way to it."""
    for step, part in _parts(obj) if depth else ():
        try:
            CodePickler(io.BytesIO(), by_name=True).dump(part)
        except Exception:
            return find_unpicklable(part, path + step, depth - 1)
    return path, obj


def _parts(obj: Any) -> list[tuple[str, Any]]:
    if isinstance(obj, dict):
        return [(f"[{key!r}]", value) for key, value in obj.items()]
    if isinstance(obj, list | tuple):
        return [(f"[{index}]", value) for index, value in enumerate(obj)]
    if isinstance(obj, FunctionType):
        cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
        used = {name: obj.__globals__.get(name) for name in obj.__code__.co_names}
        used |= {name: cell.cell_contents for name, cell in cells}
        defaults = [(" -> a default", value) for value in obj.__defaults__ or ()]
        return [(f" -> {name}", value) for name, value in used.items()] + defaults
    members = [(f".{name}", value) for name, value in getattr(obj, "__dict__", {}).items()]
    return members if isinstance(obj, type) else [*members, ("", type(obj))]


def unpicklable_error(obj: Any, name: str, cause: Exception) -> pickle.PicklingError:
    """An error that names the part of `obj` that stops it from travelling."""
    path, part = find_unpicklable(obj, name)
    return pickle.PicklingError(
        f"{path.lstrip('.')} (a {type(part).__name__}) cannot be pickled, so it cannot travel "
        f"between processes: {cause}. Create it where it is used, and do not keep it."
    )
