"""Find the parts of an object that cannot be pickled, such as locks and open files."""

from __future__ import annotations

import collections
import io
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from foldpar.errors import CannotTravel
from foldpar.project.ownership import is_user_module
from foldpar.transport import definitions
from foldpar.transport.definitions import is_dunder, variables_of
from foldpar.transport.kinds import ATOMS, is_model
from foldpar.transport.pickling import Pickler, importable_address

Path = tuple[str, ...]
_DEEPEST = 16


def parts(obj: Any) -> dict[str, Any]:
    """What an object holds, by the step that leads to it."""
    if isinstance(obj, dict):
        return {f"[{key!r}]": value for key, value in obj.items() if type(value) not in ATOMS}
    if isinstance(obj, list | tuple | collections.deque):
        return {f"[{index}]": each for index, each in enumerate(obj) if type(each) not in ATOMS}
    if isinstance(obj, ModuleType):
        return {f".{name}": value for name, value in variables_of(vars(obj)).items()}
    if type(obj) is FunctionType:
        own, free = definitions.parts_of_function(obj), obj.__code__.co_freevars
        used = {} if importable_address(obj) else definitions.used_globals(obj)
        used |= {free[key] if isinstance(key, int) else key: each for key, each in own.items()}
        return {f" -> {name}": value for name, value in used.items()}
    members = dict(getattr(obj, "__dict__", {}))
    if isinstance(obj, type):
        kept = {k: v for k, v in members.items() if callable(v) or not is_dunder(k)}
        return {f".{k}": v for k, v in kept.items() if k != "_abc_impl"} | parts(obj.__bases__)
    members |= {name: getattr(obj, name) for name in slots_of(obj) if hasattr(obj, name)}
    return {f".{name}": value for name, value in members.items()} | {"": type(obj)}


def slots_of(obj: Any) -> list[str]:
    """Attributes that are kept outside `__dict__`."""
    if isinstance(obj, MethodType | classmethod | staticmethod):
        return ["__func__", "__self__"]
    if isinstance(obj, property):
        return ["fget", "fset"]
    members = (item for kind in type(obj).__mro__ for item in vars(kind).items())
    return [name for name, each in members if type(each) is _Slot and not is_dunder(name)]


_Slot = type(FunctionType.__globals__)


def can_pickle(obj: Any) -> bool:
    try:
        Pickler(_Sink(), buffer_callback=lambda _: False).dump(obj)  # type: ignore[arg-type]
    except Exception:
        return False
    return True


class _Sink:
    def write(self, data: bytes) -> None:
        pass


def is_transparent(obj: Any) -> bool:
    """Whether it makes sense with some parts left out. A library's queue or session does not."""
    kind = type(obj)
    is_plain = kind.__module__ in ("builtins", "argparse", "collections", "functools")
    return is_plain or kind is SimpleNamespace or is_user_module(kind.__module__) or is_model(obj)


def unpicklable_parts(
    obj: Any, is_open: Callable[[Any], bool] = is_transparent, module: str | None = None
) -> dict[Path, Any]:
    """The innermost, looking inside what `is_open`, and inside the definitions of `module`."""
    found: dict[Path, Any] = {}
    verdicts: dict[int, tuple[bool, Any]] = {}

    def has_any(obj: Any, path: Path) -> bool:
        if type(obj) in ATOMS:
            return False
        if id(obj) not in verdicts:
            verdicts[id(obj)] = False, obj  # for a way that leads back here
            verdicts[id(obj)] = examine(obj, path), obj
        return verdicts[id(obj)][0]

    def examine(obj: Any, path: Path) -> bool:
        is_definition = definitions.is_definition(obj)
        address = importable_address(obj) if is_definition else None
        if address and address[0] == module:
            inside(parts(obj).items(), path)
            return False
        if can_pickle(obj):
            return False
        may_look = len(path) < _DEEPEST and (is_definition or is_open(obj))
        if not (may_look and inside(parts(obj).items(), path)):
            found[path] = obj
        return True

    def inside(items: Iterable[tuple[str, Any]], path: Path) -> bool:
        return sum(has_any(part, (*path, step)) for step, part in items) > 0

    has_any(obj, ())
    return found


def unpicklable_error(named: dict[str, Any], cause: Exception) -> CannotTravel:
    """An error that names the part of these objects that stops them from travelling."""
    culprits = (
        f"{(name + ''.join(path)).lstrip('.')} (a {type(part).__name__})"
        for name, obj in named.items()
        for path, part in unpicklable_parts(
            obj, lambda each: not isinstance(each, io.IOBase)
        ).items()
    )
    return CannotTravel(
        f"{next(culprits, 'Something')} cannot be pickled, so it cannot travel between processes: "
        f"{cause}. Create it where it is used, and do not keep it."
    )
