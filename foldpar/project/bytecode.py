"""What compiled code does and names: its globals and its imports."""

from __future__ import annotations

import dis
import functools
import importlib.util
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

_USES_OF_GLOBALS = (
    *("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"),
)
_LOOKS_UP_ANY_GLOBAL = {"globals", "eval", "exec", "__subclasses__"}
_IMPORTS_BY_NAME = {"import_module", "__import__"}
_LOADS_OF_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_HAS_DOCSTRING = 0x4000000  # a flag since Python 3.14

Chain = tuple[str, ...]  # `a.b.c`


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object and those of the functions and classes defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=8192)
def names_in(code: CodeType) -> frozenset[str]:
    """Of globals and attributes alike."""
    return frozenset(name for part in nested_code(code) for name in part.co_names)


@functools.lru_cache(maxsize=8192)
def globals_in(code: CodeType, uses: tuple[str, ...] = _USES_OF_GLOBALS) -> tuple[str, ...]:
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    return tuple(dict.fromkeys(step.argval for step in steps if step.opname in uses))


def globals_read_and_assigned(code: CodeType) -> set[str]:
    return set(globals_in(code, ("LOAD_GLOBAL",))) & set(globals_in(code, ("STORE_GLOBAL",)))


def may_use_any_global(code: CodeType) -> bool:
    """Whether it finds globals by computed names, as `globals()[name]` does."""
    # As an attribute, `eval` is a network's method.
    names = names_in(code) - {"eval", "exec"} | set(globals_in(code))
    return bool(names & _LOOKS_UP_ANY_GLOBAL) or {"modules", "sys", "__name__"} <= names


@functools.lru_cache(maxsize=8192)
def imports_in(code: CodeType, package: str | None) -> frozenset[str]:
    """Names that the code may import when it runs. Some are attributes, not modules."""
    names: set[str] = set()
    for part in nested_code(code):
        if _IMPORTS_BY_NAME & set(part.co_names):
            texts = [text for text in part.co_consts if isinstance(text, str)]
            names.update(text for text in texts if all(map(str.isidentifier, text.split("."))))
        steps = _steps_of(part)
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and level.argval <= _depth_of(package):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                names.update([name, *(f"{name}.{member}" for member in members.argval or ())])
    return frozenset(names)


def _depth_of(package: str | None) -> int:
    return package.count(".") + 1 if package else 0


def may_import_any_module(code: CodeType) -> bool:
    return not _IMPORTS_BY_NAME.isdisjoint(names_in(code))


def _steps_of(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _chains(code: CodeType, loads: tuple[str, ...]) -> Iterator[Chain]:
    """Each variable that such an instruction loads, with the attributes then taken from it."""
    for steps in map(_steps_of, nested_code(code)):
        for position, step in enumerate(steps):
            if any(each in step.opname for each in loads):
                *others, last = step.argval if type(step.argval) is tuple else [step.argval]
                later = (steps[each] for each in range(position + 1, len(steps)))
                taken = itertools.takewhile(lambda s: s.opname in _LOADS_OF_ATTRIBUTES, later)
                yield from ((each,) for each in others if step.opname.startswith("LOAD"))
                yield last, *(each.argval for each in taken)


def global_chains(code: CodeType) -> list[Chain]:
    return list(dict.fromkeys(_chains(code, ("LOAD_GLOBAL", "LOAD_NAME", "OR_GLOBALS"))))


def imported_chains(code: CodeType, package: str | None) -> list[Chain]:
    """What the code takes from the modules that it imports, each from the top package on."""
    aliases: dict[str, set[Chain]] = {}
    for steps in map(_steps_of, nested_code(code)):
        module: Chain = ()
        for before, last, step, following in zip(*(steps[n:] for n in range(4)), strict=False):
            if step.opname == "IMPORT_NAME" and before.argval <= _depth_of(package):
                name = importlib.util.resolve_name("." * before.argval + step.argval, package)
                module = tuple(name.split("."))
                module = module[:1] if last.argval is None else module
                bound = module
            elif step.opname == "IMPORT_FROM":
                bound = (*module, step.argval)
            else:
                continue
            if following.opname.startswith("STORE_"):
                alias = following.argval[0] if type(following.argval) is tuple else following.argval
                aliases.setdefault(alias, set()).add(bound)
    loaded = _chains(code, ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")) if aliases else ()
    found = ((*bound, *rest) for first, *rest in loaded for bound in aliases.get(first, ()))
    return sorted(set(found))


def meaning_of(code: CodeType) -> tuple[Any, ...]:
    """Equal for code that differs only in comments, docstrings and place in its file."""
    steps: list[Any] = []
    for step in _steps_of(code):
        if step.opname == "STORE_NAME" and step.argval in ("__doc__", "__firstlineno__"):
            del steps[-1]
        elif step.opcode in dis.hasconst:
            steps.append((code.co_consts[step.arg or 0],))
        elif step.opname != "NOP":
            name = step.argval if step.opcode in dis.hasname else None
            # As bytes, so that a name is never taken for a file's.
            steps.append(f"{step.opname} {name or step.arg}".encode())
    arguments = code.co_argcount, code.co_kwonlyargcount, " ".join(code.co_varnames).encode()
    flags = code.co_flags & ~_HAS_DOCSTRING
    return tuple(steps), arguments, flags, code.co_exceptiontable
