"""Match a name that the user typed to the ones that exist."""

import difflib
import unicodedata
from collections.abc import Iterable

_MOST_LISTED = 12


def folded(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def find(typed: str, names: Iterable[str], noun: str) -> str:
    """The name itself, or the only one that differs from it in letter case or spacing."""
    names = list(names)
    alike = [typed] if typed in names else [each for each in names if folded(each) == folded(typed)]
    if len(alike) == 1:
        return alike[0]
    raise ValueError(f"There is no {noun} {typed!r}. {suggestion(typed, names)}")


def suggestion(typed: str, names: list[str]) -> str:
    close = difflib.get_close_matches(folded(typed), set(map(folded, names)), cutoff=0.6)
    near = list(dict.fromkeys(name for each in close for name in names if folded(name) == each))
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    more = ", ..." * (len(names) > _MOST_LISTED)
    return f"There are: {', '.join(f'{each!r:.40}' for each in names[:_MOST_LISTED])}{more}"
