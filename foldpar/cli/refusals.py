"""Tell an error that refuses the user's input from one that nobody expected."""

import dis
import pickle

_KINDS = (ValueError, TypeError, RuntimeError, pickle.PicklingError)
_READERS_AND_CHECKERS = ("foldpar", "openpyxl", "pandas", "pyarrow", "sklearn", "skrub")


def is_refusal(error: BaseException) -> bool:
    """Whether the system raised it, or a `raise` in foldpar or in a library that checks for it."""
    if isinstance(error, OSError):
        return True
    last = error.__traceback__
    assert last is not None
    while last.tb_next:
        last = last.tb_next
    package = last.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    is_deliberate = is_raise if package == "foldpar" else isinstance(error, ValueError | TypeError)
    return isinstance(error, _KINDS) and package in _READERS_AND_CHECKERS and is_deliberate
