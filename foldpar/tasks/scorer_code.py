"""Read off a scorer's code whether it does anything with its model but ask for predictions."""

import dis
import re
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType

_SILENT = ("PRECALL", "EXTENDED_ARG", "NOP")
_SEEING_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe"}


def methods_asked(scorer: object, methods: Collection[str]) -> set[str] | None:
    """Those that `scorer(model, X, y)` calls as `model.method(X)`.

    None if it has any other use for `X`, or any for `model` but to read `classes_`.
    """
    if type(scorer) is not FunctionType or (code := scorer.__code__).co_argcount < 2:
        return None
    model, X = code.co_varnames[:2]
    if {model, X} & set(code.co_cellvars) or _SEEING_LOCALS & set(code.co_names):
        return None
    words, asked = " ".join(_words(code)), set()
    for method in methods:
        words, count = re.subn(rf"LOAD:{model} \.{method} LOAD:{X} CALL:1\b", "", words)
        asked |= {method} if count else set()
    words = words.replace(f"LOAD:{model} .classes_ ", "")
    return None if re.search(rf":({model}|{X})\b", words) else asked


def _words(code: CodeType) -> Iterator[str]:
    for each in dis.get_instructions(code):
        if each.is_jump_target:
            yield "|"
        if "_FAST" in each.opname:  # one instruction may load or store two names
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            verbs = re.findall(r"([A-Z]+)_FAST", each.opname)
            yield from (f"{verb}:{name}" for verb, name in zip(verbs, names, strict=True))
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield f".{each.argval}"
        elif each.opname == "CALL":
            yield f"CALL:{each.arg}"
        elif each.opname not in _SILENT:
            yield each.opname
