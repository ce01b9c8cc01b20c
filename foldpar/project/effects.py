"""What the user's source does to libraries: attributes that it sets, and things that it registers.

A worker repeats neither by itself: it never runs the script, nor a module's `main`.
"""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from foldpar.project.ownership import is_user_module

_OF_THE_PROCESS = ("foldpar", "multiprocessing", "os", "sys", "threading", "warnings")


class Effects(NamedTuple):
    assigned: list[str]  # dotted names, such as "PIL.ImageFile.LOAD_TRUNCATED_IMAGES"
    registrations: list[str]  # expressions that register something when they are evaluated


def script_texts() -> list[str]:
    """The script's source, or each cell that a notebook has run."""
    main = vars(sys.modules["__main__"])
    if "get_ipython" in main:
        return list(main.get("_ih", ()))
    if "__file__" in main:
        return ["".join(linecache.getlines(main["__file__"]))]
    given = sys.orig_argv
    return [given[len(given) - len(sys.argv)]] if sys.argv[:1] == ["-c"] else []


def effects_of(texts: list[Any]) -> Effects:
    """Of one module, or of the cells of one notebook."""
    parsed = [_parsed(text) for text in texts]
    aliases = {alias: name for each in parsed for alias, name in each.aliases.items()}

    def library_name(dotted: str) -> str | None:
        first, dot, rest = dotted.partition(".")
        top = aliases.get(first, "").partition(".")[0]
        is_library = top in sys.modules and top not in _OF_THE_PROCESS and not is_user_module(top)
        return aliases[first] + dot + rest if is_library else None

    assigned = [name for each in parsed for name in map(library_name, each.assigned) if name]
    registrations = [
        expression
        for each in parsed
        for callee, expression in each.calls
        if "register" in (name := library_name(callee) or "").lower().rpartition(".")[2]
        if name.partition(".")[0] not in sys.stdlib_module_names  # `atexit`, above all
    ]
    return Effects(list(dict.fromkeys(assigned)), list(dict.fromkeys(registrations)))


def library_attributes(assigned: Iterable[str]) -> dict[str, Any]:
    """The present values. If an assignment never ran, that is the library's own."""
    values = {}
    for dotted in dict.fromkeys(assigned):
        top, *way, name = dotted.split(".")
        try:
            owner = functools.reduce(getattr, way, sys.modules[top])
            values[dotted] = vars(owner)[name] if isinstance(owner, type) else getattr(owner, name)
        except (AttributeError, KeyError, ValueError):
            continue
    return values


class _Parsed(NamedTuple):
    aliases: dict[str, str]
    assigned: list[str]
    calls: list[tuple[str, str]]  # made at the top level: what is called, and the whole call


@functools.lru_cache(maxsize=4096)
def _parsed(text: str | bytes) -> _Parsed:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # a cell that failed
        return _Parsed({}, [], [])
    aliases, assigned = {}, []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                aliases[each.asname or top] = each.name if each.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            aliases |= {n.asname or n.name: f"{node.module}.{n.name}" for n in node.names}
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            assigned.append(_dotted(node))
    return _Parsed(aliases, assigned, list(_calls_in(tree.body)))


def _calls_in(statements: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node in statements:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from _calls_in(node.body)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            yield _dotted(node.value.func), ast.unparse(node.value)
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            for each in node.decorator_list:
                callee = each.func if isinstance(each, ast.Call) else each
                yield _dotted(callee), f"{ast.unparse(each)}({node.name})"


def _dotted(node: ast.expr) -> str:
    """`a.b.c` as text. Anything else gets a first part that is no name."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"
