"""What compiled code names: its globals and its imports."""

from __future__ import annotations

import dis
import functools
import importlib.util
from collections.abc import Iterator
from types import CodeType

_USES_OF_GLOBALS = (
    *("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"),
)
_LOOKS_UP_ANY_GLOBAL = {"globals", "eval", "exec", "__subclasses__"}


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
        if {"import_module", "__import__"} & set(part.co_names):
            texts = [text for text in part.co_consts if isinstance(text, str)]
            names.update(text for text in texts if all(map(str.isidentifier, text.split("."))))
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and level.argval <= _depth_of(package):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                names.update([name, *(f"{name}.{member}" for member in members.argval or ())])
    return frozenset(names)


def _depth_of(package: str | None) -> int:
    return package.count(".") + 1 if package else 0
