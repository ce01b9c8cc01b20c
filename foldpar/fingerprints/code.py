"""The user's code, as named dependencies: each function, class and setting that it reaches.

A fingerprint holds only the names. What they stand for is compared name by name, so that a change
can be told to the user, and so that code can be vouched for while its settings still count.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

from foldpar.fingerprints.libraries import installed_version
from foldpar.project import bytecode
from foldpar.project.ownership import is_user_module, loaded_user_modules
from foldpar.project.sources import digest_of_source, source_of, sources_of
from foldpar.transport import definitions
from foldpar.transport.definitions import is_dunder
from foldpar.transport.kinds import cached_settings
from foldpar.transport.pickling import module_of

IGNORED_SETTINGS = frozenset({"n_jobs", "verbose", "verbosity"})  # they change no score
_TELLING_MEMBERS = ("__attrs_attrs__", "__pydantic_fields__", "__slots__")


class Name(NamedTuple):
    """Stands in a description for a dependency."""

    kind: Literal["code", "setting"]
    module: str
    label: str

    def __str__(self) -> str:
        return " ".join(self)


class Dependencies:
    """Describes definitions. What each name stands for is worked out when it is asked for."""

    def __init__(self) -> None:
        self.describers: dict[Name, Callable[[], Any]] = {}
        self._names: dict[Hashable, Name] = {}

    def describe(self, obj: Any) -> Any:
        """A module, class or function of the user's, or what a decorator made of one."""
        if isinstance(obj, ModuleType):
            return self._namespace(vars(obj))
        if isinstance(obj, type):
            return self._code_of(obj, id(obj), lambda name: self._class(obj, name))
        if type(obj) is not FunctionType:
            held = obj() if cached_settings(obj) else None
            return type(obj), obj.__wrapped__, getattr(obj, "targetoptions", None), held
        if not is_user_module(obj.__globals__.get("__name__")):  # a library's wrapper
            return obj.__code__.co_qualname, closure_of(obj), vars(obj).get("__wrapped__")
        is_unique = definitions.address_of(obj) is not None
        key = obj.__code__, id(obj.__globals__)
        name = self._code_of(obj, key, lambda name: self._function(obj, name, is_unique))
        own = closure_of(obj), vars(obj), None if is_unique else _defaults(obj)
        if module_of(obj.__globals__) is None:  # made by `exec`
            own += (definitions.used_globals(obj),)  # type: ignore[assignment]
        # A lambda's name says nothing of what it does.
        return name, own, obj.__code__ if obj.__name__ == "<lambda>" else None

    def setting(self, module: str, label: str, value: Any) -> Name | None:
        if label.rpartition(".")[2].lower() in IGNORED_SETTINGS:
            return None
        name = Name("setting", module, label)
        self.describers.setdefault(name, lambda: value)
        return name

    def _code_of(self, obj: Any, key: Hashable, describe: Callable[[Name], Any]) -> Name:
        if key not in self._names:
            name = Name("code", str(obj.__module__), obj.__qualname__)
            if name in self.describers:
                n_alike = sum(e.label.startswith(f"{name.label} ") for e in self._names.values())
                name = name._replace(label=f"{name.label} ({n_alike + 2})")
            self._names[key], self.describers[name] = name, lambda: describe(name)
        return self._names[key]

    def _class(self, cls: type, name: Name) -> Any:
        members = [item for item in vars(cls).items() if _is_telling(*item)]
        named = [self.setting(name.module, f"{name.label}.{k}", v) for k, v in members]
        return type(cls), cls.__bases__, list(filter(None, named))

    def _function(self, function: FunctionType, name: Name, is_unique: bool) -> Any:
        code, namespace = function.__code__, function.__globals__
        package = namespace.get("__package__")
        used = [
            self.setting(name.module, f"{name.label}(...).{argument}", value)
            for argument, value in (_defaults(function).items() if is_unique else ())
        ]
        for chain in bytecode.global_chains(code) if module_of(namespace) else ():
            used += self._follow(namespace, chain)
        for chain in bytecode.imported_chains(code, package):
            if source_of(chain[0]):  # else it is not loaded, so the script has not changed it
                is_whole = len(chain) == 1
                members = vars(sys.modules[chain[0]])
                used += [self._namespace(members)] if is_whole else self._follow(members, chain[1:])
        if bytecode.may_use_any_global(code) and module_of(namespace):
            used.append(self._namespace(namespace))
        if bytecode.may_import_any_module(code):
            used += [self._namespace(vars(each)) for each in loaded_user_modules().values()]
        sources, libraries = sources_of(bytecode.imports_in(code, package))
        for module, source in sources.items():
            used.append(text := Name("code", module, module))
            self.describers[text] = lambda source=source: digest_of_source(source.text)  # type: ignore[misc]
        return code, list(filter(None, used)), sorted(map(installed_version, libraries))

    def _follow(self, namespace: dict[str, Any], chain: tuple[str, ...]) -> Iterator[Name | None]:
        """The variable that `a.b.c` reads. A module that is passed on counts with all its own."""
        first, *rest = chain
        if first not in namespace or first == "__doc__":
            return
        module, value = namespace["__name__"], namespace[first]
        label = first if module == "__main__" else f"{module}.{first}"
        is_users = isinstance(value, ModuleType) and is_user_module(value.__name__)
        if is_users and rest and rest[0] in vars(value):
            yield self.setting(module, f"{label} (a module)", value.__name__)
            yield from self._follow(vars(value), tuple(rest))
        else:
            yield self.setting(module, label, value)

    def _namespace(self, namespace: dict[str, Any]) -> Name:
        name = Name("code", namespace["__name__"], f"{namespace['__name__']}.*")
        variables = sorted(definitions.variables_of_script(namespace))
        self.describers[name] = lambda: [
            each for key in variables for each in self._follow(namespace, (key,))
        ]
        return name


def closure_of(obj: Any) -> list[Any]:
    values = []
    for cell in getattr(obj, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


def _defaults(function: FunctionType) -> dict[str, Any]:
    arguments = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(arguments[::-1], (function.__defaults__ or ())[::-1], strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def _is_telling(name: str, value: Any) -> bool:
    """Else it is a docstring, or machinery that Python or a library derived from the rest."""
    if name in _TELLING_MEMBERS or not is_dunder(name):
        return name != "_abc_impl" and type(value).__name__ != "member_descriptor"
    is_method = isinstance(value, FunctionType | classmethod | staticmethod | property)
    return is_method and not name.startswith("__annotate")
