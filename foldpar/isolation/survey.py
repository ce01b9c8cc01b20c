"""Find the state that some code can reach: its globals, closures, defaults and class attributes."""

from __future__ import annotations

import argparse
import enum
import functools
import logging
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from foldpar.isolation import holders
from foldpar.isolation.copying import reachable
from foldpar.isolation.holders import Attributes, Members, Variables
from foldpar.project import bytecode
from foldpar.project.ownership import is_user_module, loaded_user_modules
from foldpar.transport import definitions
from foldpar.transport.definitions import is_dunder, variables_of
from foldpar.transport.kinds import ATOMS, is_model, is_sentinel, process_wide
from foldpar.transport.payload import OWN_FRAME_BYTES
from foldpar.transport.unpicklable import slots_of

_MOST_WATCHED = 1000  # items of a container in which a fit might leave a model


class Survey:
    """Sorts the state by how a fold's changes to it can be undone.

    With `models_only`, it takes in no more than it takes to find the models, and leaves out
    what is known to be `plain`.
    """

    def __init__(
        self, roots: Iterable[Any], *, models_only: bool, plain: Iterable[Any] = ()
    ) -> None:
        self.holders: list[Any] = []  # can be refilled in place
        self.arrays: list[np.ndarray] = []  # likewise, being small
        self.opaque: list[Any] = []  # models and libraries' objects: a fold must be given copies
        self.loaders: list[Any] = []  # `lru_cache` functions
        self.structure: dict[int, Any] = {}  # all that is never copied
        self.definitions: dict[int, Any] = {}  # and sentinels
        self._models_only = models_only
        self._seen: dict[int, Any] = dict.fromkeys(process_wide())
        self._seen |= {id(each): each for each in plain if models_only}
        waiting = list(roots)
        while waiting:
            obj = waiting.pop()
            if type(obj) not in ATOMS and id(obj) not in self._seen:
                self._seen[id(obj)] = obj
                waiting += self._take_in(obj)

    def _take_in(self, obj: Any) -> Iterable[Any]:
        """Sort one object, and return those that it leads to."""
        kind = type(obj)
        if kind in holders.CONTAINERS and not (self._models_only and len(obj) > _MOST_WATCHED):
            self.structure[id(obj)] = obj
            return self._hold(obj)
        if _is_small_array(obj):
            self.structure[id(obj)] = obj
            self.arrays += [obj] * (obj.flags.writeable and not self._models_only)
            return ()
        if definitions.is_definition(obj) or is_sentinel(obj):
            self.definitions[id(obj)] = obj
        if definitions.is_definition(obj):
            return self._take_in_definition(obj)
        if kind in holders.CONTAINERS or _is_opaque(obj):
            inside = list(reachable([obj]))
            if not self._models_only or any(map(is_model, inside)):
                self.opaque.append(obj)
            return filter(definitions.is_definition, inside)
        self.structure[id(obj)] = obj
        if isinstance(obj, tuple | frozenset):
            return obj if kind is tuple else [kind, *obj]
        if not _is_record(kind):  # type: ignore[arg-type]
            return [kind]
        slots = self._hold(Attributes(obj, names)) if (names := slots_of(obj)) else ()
        return [kind, getattr(obj, "__dict__", None), *slots]

    def _hold(self, holder: Any) -> Iterable[Any]:
        self.holders.append(holder)
        values = holders.values_in(holders.contents_of(holder))
        return () if ATOMS.issuperset(map(type, values)) else list(values)

    def _take_in_definition(self, obj: Any) -> Iterable[Any]:
        if definitions.is_librarys(obj):
            return ()
        if isinstance(obj, ModuleType):
            return self._take_in_namespace(vars(obj))
        if isinstance(obj, type):
            self.holders.append(Members(obj, ()))
            own = definitions.members_of(obj)
            members = {k: v for k, v in own.items() if callable(v) or not is_dunder(k)}
            members.pop("_abc_impl", None)
            descriptors = [members.pop(k) for k, v in list(members.items()) if _is_descriptor(v)]
            inside = filter(definitions.is_definition, reachable(descriptors))
            return [*obj.__bases__, *members.values(), *inside]
        if type(obj) is definitions.CachedFunction:
            self.loaders.append(obj)
        if type(obj) is not FunctionType:
            return [vars(obj)["__wrapped__"]]
        if is_user_module(obj.__globals__.get("__name__")):
            return self._take_in_function(obj)
        # A library's decorator: its state is its own, but it holds the user's function.
        return filter(definitions.is_definition, reachable([obj.__closure__, vars(obj)]))

    def _take_in_function(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        found = [vars(function), *self._hold(Variables(namespace, bytecode.globals_in(code)))]
        if function.__defaults__ or function.__kwdefaults__:
            found += self._hold(Attributes(function, ("__defaults__", "__kwdefaults__")))
        for cell in function.__closure__ or ():
            found += self._hold(Attributes(cell, ["cell_contents"]))
        if bytecode.may_use_any_global(code):
            found += self._take_in_namespace(namespace)
        if bytecode.may_import_any_module(code):
            found += loaded_user_modules().values()
        return found + [
            sys.modules.get(name.rsplit(".", cut)[0])
            for name in bytecode.imports_in(code, namespace.get("__package__"))
            for cut in range(name.count(".") + 1)
        ]

    def _take_in_namespace(self, namespace: dict[str, Any]) -> Iterable[Any]:
        if id(namespace) in self._seen:
            return ()
        self._seen[id(namespace)] = self.structure[id(namespace)] = namespace
        if namespace.get("__name__") == "__main__":
            return self._hold(Variables(namespace, definitions.variables_of_script(namespace)))
        self.holders.append(namespace)
        return variables_of(namespace).values()


def _is_small_array(obj: Any) -> bool:
    return type(obj) is np.ndarray and obj.nbytes < OWN_FRAME_BYTES and not obj.dtype.hasobject


def _is_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__get__") and not definitions.is_definition(value)


def _is_opaque(obj: Any) -> bool:
    kind = type(obj)
    if kind in ATOMS or kind in holders.CONTAINERS or _is_small_array(obj):
        return False
    if issubclass(kind, tuple | frozenset):  # a copy could not be put into it
        return any(map(_is_opaque, obj))
    if issubclass(kind, enum.Enum | logging.Logger) or definitions.is_definition(obj):
        return False
    return is_model(obj) or not (_is_record(kind) or is_sentinel(obj))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=4096)
def _is_record(kind: type) -> bool:
    """Whether attributes are all that its instances have."""
    return kind in (SimpleNamespace, argparse.Namespace) or all(
        each is object or each.__module__ in ("abc", "typing") or is_user_module(each.__module__)
        for each in kind.__mro__
    )
