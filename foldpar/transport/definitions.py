"""Functions and classes as pickles: found by name if they can be imported, else built again.

cloudpickle's own way loses file names, `__slots__`, the attributes of an enum's members, and the
cells that closures share.
"""

from __future__ import annotations

import abc
import builtins
import contextlib
import enum
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from foldpar.internals.python import annotations_of, virtual_subclasses
from foldpar.project.bytecode import globals_in
from foldpar.project.ownership import is_user_module
from foldpar.stored_names import stored

Reduced = tuple[Any, ...]
CachedFunction = type(functools.cache(len))

_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__dict__")
_FUNCTION_LABELS = ("__name__", "__qualname__", "__module__", "__doc__")
_WAYS_IN = ("__wrapped__", "__func__", "fget", "fset", "func")
_HEAP_TYPE = 1 << 9  # a flag that built-in classes lack
_NOT_COPIED = ("__dict__", "__weakref__", "_abc_impl", "__slotnames__")


def is_definition(obj: Any) -> bool:
    """A module, class or function, or what a decorator such as `lru_cache` made of one."""
    kind = type(obj)
    if kind is FunctionType or issubclass(kind, type | ModuleType):
        return True
    is_wrapper = callable(obj) and "__wrapped__" in getattr(obj, "__dict__", ())
    return is_wrapper and kind is not types.MethodType and "__qualname__" in vars(obj)


def is_librarys(obj: Any) -> bool:
    """Whether a definition is a library's, and is found there by its name."""
    if isinstance(obj, ModuleType):
        return not is_user_module(obj.__name__)
    if isinstance(obj, type) and not obj.__flags__ & _HEAP_TYPE:
        return True
    if is_user_module(obj.__module__) or is_users_function(obj):
        return False
    try:
        return attrgetter(obj.__qualname__)(sys.modules[obj.__module__]) is obj
    except (AttributeError, KeyError):
        return False


def is_users_function(obj: Any) -> bool:
    """By where its code is from, since a wrapper takes the name of what it wraps."""
    home = obj.__globals__.get("__name__") if type(obj) is FunctionType else None
    return home in sys.modules and is_user_module(home)


def address_of(obj: Any) -> tuple[str, ...] | None:
    """The module and the attributes that lead to a definition, through any decorators."""
    if isinstance(obj, ModuleType):
        return (obj.__name__,) if sys.modules.get(obj.__name__) is obj else None
    address = (obj.__module__, *obj.__qualname__.split("."))
    found = sys.modules.get(obj.__module__)
    for name in address[1:]:
        found = getattr(found, "__dict__", {}).get(name)
    return next((address + way for way, each in _inside(found) if each is obj), None)


def _inside(obj: Any, depth: int = 6) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield (), obj
    is_descriptor = isinstance(obj, property | classmethod | staticmethod)
    for way in _WAYS_IN if depth else ():
        inner = getattr(obj, way, None) if is_descriptor else getattr(obj, "__dict__", {}).get(way)
        if inner is not None:
            yield from (((way, *rest), each) for rest, each in _inside(inner, depth - 1))


@stored
def find(module: str, *names: str) -> Any:
    found = importlib.import_module(module)
    for name in names:
        members = getattr(found, "__dict__", {})
        found = members[name] if name in members else getattr(found, name)
    return found


def members_of(cls: type) -> dict[str, Any]:
    """Without the function that evaluates annotations from Python 3.14 on: it holds the class."""
    return {name: value for name, value in vars(cls).items() if name != "__annotate_func__"}


def parts_of_function(function: FunctionType) -> dict[Any, Any]:
    """Attributes by name, and the contents of its cells by position."""
    parts: dict[Any, Any] = {name: getattr(function, name) for name in _FUNCTION_PARTS}
    for position, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            parts[position] = cell.cell_contents
    return parts


def used_globals(function: FunctionType) -> dict[str, Any]:
    members = function.__globals__
    return {name: members[name] for name in globals_in(function.__code__) if name in members}


def variables_of_script(namespace: dict[str, Any]) -> dict[str, Any]:
    """Without what a notebook keeps there for itself, such as all earlier output."""
    shell = namespace["get_ipython"]() if "get_ipython" in namespace else None
    hidden = getattr(shell, "user_ns_hidden", ())
    return {k: v for k, v in variables_of(namespace).items() if k not in hidden}


def variables_of(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.copy().items() if not is_dunder(name)}


def is_dunder(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def reduce_function(function: FunctionType, namespace: Any, used: dict[str, Any]) -> Reduced:
    """`namespace` unpickles as its globals, in which the `used` ones are then set."""
    labels = {name: getattr(function, name) for name in _FUNCTION_LABELS}
    labels["__annotations__"] = annotations_of(function)
    state = parts_of_function(function) | labels, used
    arguments = function.__code__, namespace, function.__closure__
    return new_function, arguments, state, None, None, fill_function


@stored
def new_function(code: CodeType, namespace: dict[str, Any], cells: tuple[CellType]) -> Any:
    namespace.setdefault("__builtins__", builtins)
    return FunctionType(code, namespace, None, None, cells)


@stored
def fill_function(function: Any, state: tuple[dict[Any, Any], dict[str, Any]]) -> None:
    parts, used = state
    function.__globals__.update(used)
    for key, value in parts.items():
        if isinstance(key, int):
            function.__closure__[key].cell_contents = value
        else:
            setattr(function, key, value)


@stored
def new_cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def reduce_class(cls: type) -> Reduced:
    members = {
        name: value
        for name, value in members_of(cls).items()
        if name not in _NOT_COPIED and not isinstance(value, types.MemberDescriptorType)
    }
    if vars(cls).get("__annotate_func__"):
        members["__annotations__"] = annotations_of(cls)
    early: dict[str, Any]
    early = {k: members[k] for k in ("__module__", "__slots__", "__orig_bases__") if k in members}
    early["__qualname__"] = cls.__qualname__
    virtual = virtual_subclasses(cls) if isinstance(cls, abc.ABCMeta) else []
    arguments = type(cls), cls.__name__, cls.__bases__, early
    return new_class, arguments, (members, virtual), None, None, fill_class


@stored
def new_class(meta: type, name: str, bases: tuple[type, ...], early: dict[str, Any]) -> Any:
    """An empty class. The user's hooks do not run: what they did in the caller travels too."""
    ancestors = {each for base in bases for each in base.__mro__}
    hooks = {
        each: vars(each)["__init_subclass__"]
        for each in ancestors
        if "__init_subclass__" in vars(each) and is_user_module(each.__module__)
    }
    for each in hooks:
        type.__setattr__(each, "__init_subclass__", classmethod(lambda cls, **_: None))
    try:
        maker: Any = _maker_of(meta)
        if maker is meta:
            return types.new_class(name, bases, {"metaclass": meta}, lambda own: own.update(early))
        return maker.__new__(meta, name, bases, early)
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)


def _maker_of(meta: type) -> type:
    usable = (each for each in meta.__mro__ if not issubclass(each, enum.EnumType))
    return next(each for each in usable if not is_user_module(each.__module__))


@stored
def fill_class(cls: Any, state: tuple[dict[str, Any], list[type]]) -> None:
    members, virtual = state
    for name, value in members.items():
        set_member(cls, name, value)
    for each in filter(None, virtual):
        abc.ABCMeta.register(cls, each)


def set_member(cls: type, name: str, value: Any) -> None:
    _maker_of(type(cls)).__setattr__(cls, name, value)  # type: ignore[call-arg,arg-type]


def reduce_enum_member(member: Any) -> Reduced:
    """For a class that is itself being built, and so has no members to look up."""
    base = next(each for each in type(member).__mro__ if not each.__flags__ & _HEAP_TYPE)
    arguments = getattr(base, "__getnewargs__", lambda _: ())(member)
    return new_instance, (type(member), base, arguments), vars(member), None, None, fill_instance


@stored
def new_instance(cls: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    return base.__new__(cls, *arguments)


@stored
def fill_instance(obj: Any, members: dict[str, Any]) -> None:
    vars(obj).update(members)
