"""Pack a call's code: modules as source, a script's definitions by value, and the state of both.

The state is one pickle, so that what is shared stays shared: a network and its optimiser, or a
configuration and the defaults that hold it. It is a series of updates, which a worker applies
once it has imported the modules.
"""

from __future__ import annotations

import builtins
import enum
import linecache
import pickle
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from foldpar.internals.pandas import accessors_of
from foldpar.internals.python import annotations_of
from foldpar.isolation.holders import CONTAINERS
from foldpar.project import bytecode, effects
from foldpar.project.ownership import is_user_module, loaded_user_modules
from foldpar.project.paths import is_absolute
from foldpar.project.sources import Source, data_files, source_of, sources_of
from foldpar.transport import definitions
from foldpar.transport.definitions import is_dunder, variables_of
from foldpar.transport.kinds import ATOMS, cached_settings, is_sentinel
from foldpar.transport.payload import Frames, Manifest, Payload, PayloadPickler
from foldpar.transport.pickling import Invocation, importable_address, module_of
from foldpar.transport.unpicklable import can_pickle, unpicklable_error, unpicklable_parts
from foldpar.user_code import loading
from foldpar.user_code.tables import FEWEST_ITEMS, PackedTables

NO_CODE = Payload.of_frames([pickle.dumps(Manifest(False, [])), b""])


class UserCode:
    """What the jobs of one call need. It is packed again only when they come to need more."""

    def __init__(self, *, for_cluster: bool) -> None:
        self.for_cluster = for_cluster
        self.definitions: dict[int, Any] = {}  # that the payloads names, by token
        self.modules: set[str] = set()
        self.names_in_script: set[str] = set()
        self.originals: dict[int, Any] = {}  # all that workers may name by token in their results
        self.cache: dict[Any, Any] = {}  # for folds that run in the caller
        self._libraries: set[str] = set()
        self._packed: tuple[Any, Payload] | None = None

    def packed_for(self, payloads: Sequence[Payload]) -> Payload:
        for each in payloads:
            self._libraries.update(each.manifest.libraries)
            self.definitions |= each.definitions
            self.modules |= each.modules
        sizes = self.extent(), len(self._libraries)
        if self._packed is None or self._packed[0] != sizes:
            self._packed = sizes, self._pack()
        return self._packed[1]

    def extent(self) -> int:
        """Grows whenever more is sent."""
        return len(self.definitions) + len(self.modules) + len(self.names_in_script)

    def send_too(self, needed: str) -> None:
        """Add what a fold has asked for by a computed name; with a module, its whole package."""
        module, _, name = needed.partition(":")
        if name:
            self.names_in_script.add(name)
        else:
            top = module.partition(".")[0]
            self.modules.update(n for n in loaded_user_modules() if n.partition(".")[0] == top)

    def _pack(self) -> Payload:
        done = effects.effects_of(effects.script_texts())
        if not self.extent() and not any(map(self._is_used, done.assigned)):
            return NO_CODE
        loaded = {name: source for name in loaded_user_modules() if (source := source_of(name))}
        assigned, registering = list(done.assigned), set()
        for name, source in loaded.items():
            found = effects.effects_of([source.text])
            assigned += found.assigned
            registering.update([name] if found.registrations else [])
        if not self.extent():
            assigned, registering = list(filter(self._is_used, assigned)), set()
        main = vars(sys.modules["__main__"])
        registrations = [eval(f"lambda: {each}", main) for each in done.registrations]
        roots = {
            "settings": effects.library_attributes(assigned),
            "registrations": list(filter(_is_defined, registrations)) if self.extent() else [],
            "definitions": self.definitions,
        }
        return self._pack_around_handles(roots, self.modules | registering, loaded)

    def _is_used(self, dotted: str) -> bool:
        return dotted.partition(".")[0] in self._libraries

    def _pack_around_handles(
        self, roots: dict[str, Any], modules: set[str], loaded: dict[str, Source]
    ) -> Payload:
        """What a module holds that cannot be pickled stays as the worker's import makes it."""
        handles: dict[int, tuple[Any, Any]] = {}
        unexamined, tables = set(loaded), PackedTables()
        while True:
            pickler = _StatePickler(handles, tables, for_cluster=self.for_cluster)
            try:
                pickler.dump_all(roots, modules, self.names_in_script)
            except Exception as error:
                suspects = unexamined & sources_of(pickler.modules)[0].keys() or unexamined
                if not suspects:
                    raise unpicklable_error(_by_name(roots), error) from error
                for name in sorted(suspects):
                    handles = _handles_of(name) | handles
                unexamined = unexamined - suspects
            else:
                self.originals |= pickler.originals | self.definitions
                return pickler.payload(loaded)


class CodePayload(Payload):
    """The code that goes with some other payloads."""

    def __init__(self, code: UserCode, beside: Sequence[Payload]) -> None:
        super().__init__(code, "code")
        self._beside = beside

    @cached_property
    def _packed(self) -> Payload:
        code: UserCode = self.content
        return code.packed_for(self._beside)

    @cached_property
    def frames(self) -> Frames:
        return self._packed.frames

    @cached_property
    def token(self) -> str:
        return self._packed.token


def _is_defined(function: FunctionType) -> bool:
    """Whether the script has got far enough for all that the function names."""
    known = function.__globals__.keys() | vars(builtins).keys()
    return known >= set(bytecode.globals_in(function.__code__))


def _by_name(roots: dict[str, Any]) -> dict[str, Any]:
    own = [*roots["definitions"].values(), *roots["registrations"]]
    return {getattr(each, "__name__", "function"): each for each in own} | roots["settings"]


def _handles_of(name: str) -> dict[int, tuple[Any, Any]]:
    module = sys.modules[name]
    return {
        id(obj): (obj, (loading.as_imported, (module, path, loading.look_of(obj))))
        for path, obj in unpicklable_parts(module, module=name).items()
    }


class _StatePickler(PayloadPickler):
    def __init__(
        self, handles: dict[int, tuple[Any, Any]], tables: PackedTables, *, for_cluster: bool
    ) -> None:
        super().__init__()
        self._tables, self._for_cluster = tables, for_cluster
        self.originals: dict[int, Any] = {}
        self._handles = handles
        self._updates: list[tuple[Any, Any, Any]] = []  # a function, its object and the state
        self._imports: set[str] = set()
        self._sources: dict[str, Source] = {}
        self._scripts: set[str] = {"__main__"}  # modules that cannot be imported
        self._sent_whole: set[str] = set()
        self._submodules: set[str] = set()
        self._filenames: set[str] = set()
        self._names: set[str] = set()

    def dump_all(self, roots: dict[str, Any], modules: set[str], names: set[str]) -> None:
        self.modules |= modules
        main = vars(sys.modules["__main__"])
        self._set_in("__main__", {name: main[name] for name in sorted(names) if name in main})
        self.dump(roots)
        while self._updates or self._find_more_modules():
            updates, self._updates = self._updates, []
            self.dump(updates)
        self.dump(self.originals)

    def _find_more_modules(self) -> bool:
        sources, libraries = sources_of(self.modules | self._imports)
        self.libraries |= libraries
        for name in sorted((sources.keys() - self._sources.keys()) & sys.modules.keys()):
            module = sys.modules[name]
            variables = variables_of(vars(module))
            for lazy in _made_on_first_use(module) if self._handles else ():
                if id(variables.get(lazy)) in self._handles:
                    variables[lazy] = loading.AS_IMPORTED
            self._updates.append((loading.replace_variables, module, variables))
        self._sources = sources
        return bool(self._updates)

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is str:  # it may be the path of a file that a cluster gets under another name
            return obj if self._for_cluster and is_absolute(obj) else None
        is_large = type(obj) in CONTAINERS and len(obj) >= FEWEST_ITEMS
        return self._tables.reference_to(obj) if is_large else None

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) not in self._handles:
            return super().reducer_override(obj)
        members = getattr(obj, "__dict__", {}).items()
        settings = {k: v for k, v in members if type(v) in ATOMS and not k.startswith("_")}
        if settings:
            self._updates.append((definitions.fill_instance, obj, settings))
        return self._handles[id(obj)][1]

    def reduce_own(self, obj: Any) -> Any:
        if type(obj) is FunctionType and definitions.is_users_function(obj):
            self._notice(obj)
        address = importable_address(obj)
        if address is None:
            self.originals[id(obj)] = obj
        elif is_user_module(address[0]) and not is_sentinel(obj):
            self._updates += _updates_of(obj)
        return super().reduce_own(obj)

    def _notice(self, function: FunctionType) -> None:
        code = function.__code__
        self._imports |= bytecode.imports_in(code, function.__globals__.get("__package__"))
        self._names |= bytecode.names_in(code)
        for used in definitions.used_globals(function).values():
            if isinstance(used, ModuleType):
                self._submodules.update(_submodules(used.__name__, bytecode.names_in(code)))

    def reduce_by_value(self, obj: Any) -> Any:
        address = None if is_sentinel(obj) else definitions.address_of(obj)
        if isinstance(obj, ModuleType) and address:
            self._send_whole(obj.__name__)
            return definitions.find, address
        if address and is_user_module(address[0]):  # a fold may pickle it, and that goes by name
            members = vars(sys.modules[address[0]])
            hints = re.findall(r"\w+", str(annotations_of(obj)))
            named = [name for name in hints if isinstance(members.get(name), type | ModuleType)]
            self._set_in(address[0], {name: members[name] for name in (address[1], *named)})
        if settings := cached_settings(obj):
            self._updates.append((loading.renew_wrapper, obj, (None, settings)))
        return super().reduce_by_value(obj)

    def globals_of(self, function: FunctionType) -> tuple[Any, dict[str, Any]]:
        home = module_of(function.__globals__)
        if home is None or not is_user_module(home) or source_of(home):
            return super().globals_of(function)
        self._scripts.add(home)
        self._filenames.add(function.__code__.co_filename)
        if bytecode.may_use_any_global(function.__code__):
            self._send_whole(home)
        return Invocation(loading.namespace_of, home), variables_of(
            definitions.used_globals(function)
        )

    def _send_whole(self, script: str) -> None:
        if script not in self._sent_whole:
            self._sent_whole.add(script)
            wanted = definitions.variables_of_script(vars(sys.modules[script]))
            self._set_in(script, {k: v for k, v in wanted.items() if can_pickle(v)})

    def _set_in(self, script: str, variables: dict[str, Any]) -> None:
        self._scripts.add(script)
        self._updates.append((dict.update, Invocation(loading.namespace_of, script), variables))

    def payload(self, loaded: dict[str, Source]) -> Payload:
        scripts = {name: _identity_of(sys.modules[name]) for name in sorted(self._scripts)}
        lines = {name: linecache.getlines(name) for name in sorted(self._filenames)}
        own = {
            name: Source("".join(lines[path]).encode(), path, None)
            for name, identity in scripts.items()
            if lines.get(path := identity.get("__file__", ""))
        }
        files = {}
        if self._for_cluster:
            files = data_files(self._sources | own) | {e.path: e.text for e in own.values()}
        header = loading.Header(
            self._sources,
            files,
            [name for name in loaded if name in self._sources],
            sorted(self._submodules | _accessor_modules(self._names)),
            [name for name in loaded if name not in self._sources],
            scripts,
            sorted(variables_of(vars(sys.modules["__main__"]))),
            lines,
        )
        manifest = Manifest(True, sorted(self.libraries))
        body = pickle.dumps(header, protocol=5) + self.body.getvalue()
        return Payload.of_frames([pickle.dumps(manifest), body, *self.buffers])


def _updates_of(obj: Any) -> list[Any]:
    """What a script may have changed of a definition that its module makes."""
    if isinstance(obj, type):
        members = {k: v for k, v in definitions.members_of(obj).items() if _is_setting(obj, k, v)}
        each_member = obj if issubclass(obj, enum.Enum) else ()
        own = [(definitions.fill_instance, m, variables_of(vars(m))) for m in each_member]
        return [(definitions.fill_class, obj, (members, [])), *own]
    if definitions.is_users_function(obj):
        return [(definitions.fill_function, obj, (definitions.parts_of_function(obj), {}))]
    if type(obj) is FunctionType and {"dispatch", "registry"} <= vars(obj).keys():
        return [(loading.register_all, obj, dict(obj.registry))]  # type: ignore[attr-defined]
    if isinstance(obj, ModuleType) or "__wrapped__" not in vars(obj):
        return []
    return [(loading.renew_wrapper, obj, (obj.__wrapped__, cached_settings(obj)))]


def _is_setting(cls: type, name: str, value: Any) -> bool:
    """Else it is machinery that a library built, which the import builds best."""
    if isinstance(value, classmethod | staticmethod | property):
        value = getattr(value, "fget", None) or getattr(value, "__func__", None)
        return definitions.is_users_function(value)
    if type(value) is FunctionType:
        return definitions.is_users_function(value) or not is_dunder(name) or name == "__init__"
    is_machinery = is_dunder(name) or name == "_abc_impl" or issubclass(cls, enum.Enum)
    is_descriptor = hasattr(type(value), "__get__") and not definitions.is_definition(value)
    return not is_machinery and (not is_descriptor or is_user_module(type(value).__module__))


def _made_on_first_use(module: ModuleType) -> set[str]:
    """Globals that one function both reads and assigns, as in `if _db is None: _db = ...`."""
    codes = [each.__code__ for each in vars(module).values() if type(each) is FunctionType]
    return {name for code in codes for name in bytecode.globals_read_and_assigned(code)}


def _submodules(package: str, names: Iterable[str]) -> Iterable[str]:
    """Those that code may reach as attributes, having left their import to the script."""
    for name in names:
        if f"{package}.{name}" in sys.modules and not is_user_module(package):
            yield f"{package}.{name}"
            yield from _submodules(f"{package}.{name}", set(names) - {name})


def _accessor_modules(names: set[str]) -> set[str]:
    """Libraries that gave pandas an accessor which the code uses, as in `frame.ta`."""
    pandas = sys.modules.get("pandas")
    owners = (pandas.DataFrame, pandas.Series) if pandas else ()
    found = {
        getattr(each, name).__module__ for each in owners for name in names & accessors_of(each)
    }
    return {name for name in found if not is_user_module(name)}


def _identity_of(module: ModuleType) -> dict[str, Any]:
    members = vars(module)
    identity = {k: members[k] for k in ("__file__", "__package__", "__doc__") if k in members}
    return identity | {"__spec__": getattr(members.get("__spec__"), "name", None)}
