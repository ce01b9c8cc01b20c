"""Places that hold values, read and written alike: containers, variables and attributes."""

from __future__ import annotations

import collections
import contextlib
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from foldpar.transport.definitions import set_member

MAPPINGS = frozenset({dict, collections.defaultdict, collections.OrderedDict, collections.Counter})
CONTAINERS = MAPPINGS | {list, set, collections.deque}


class Variables:
    """Some names of a namespace. The others are left to whoever else uses it."""

    def __init__(self, namespace: Any, names: Iterable[str]) -> None:
        self.owner, self._names = namespace, tuple(names)

    def read(self) -> dict[str, Any]:
        return {name: self.owner[name] for name in self._names if name in self.owner}

    def __setitem__(self, name: str, value: Any) -> None:
        self.owner[name] = value

    def __delitem__(self, name: str) -> None:
        del self.owner[name]


class Attributes(Variables):
    """Those that no `__dict__` holds: slots, a cell's contents, a function's defaults."""

    def read(self) -> dict[str, Any]:
        found = {}
        for name in self._names:
            with contextlib.suppress(AttributeError, ValueError):  # not assigned yet
                found[name] = getattr(self.owner, name)
        return found

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self.owner, name)


class Members(Variables):
    """Of a class."""

    def read(self) -> dict[str, Any]:
        return vars(self.owner).copy()

    def __setitem__(self, name: str, value: Any) -> None:
        set_member(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        type.__delattr__(self.owner, name)


def contents_of(holder: Any) -> Any:
    return holder if type(holder) in CONTAINERS else holder.read()


def copy_of_contents(holder: Any) -> dict[Any, Any] | list[Any]:
    contents = contents_of(holder)
    return dict(contents) if type(contents) in MAPPINGS else list(contents)


def values_in(contents: Any) -> Any:
    return contents.values() if isinstance(contents, dict) else contents


def hold_the_same(holders: Sequence[Any], saved: Sequence[Any]) -> bool:
    """Whether they hold the very objects that were saved. No Python runs for each item."""
    present = list(map(contents_of, holders))
    if list(map(len, present)) != list(map(len, saved)):
        return False
    return all(map(operator.is_, _items(present), _items(saved)))


def _items(contents: Sequence[Any]) -> Iterable[Any]:
    values = (each.values() for each in contents if isinstance(each, dict))
    return itertools.chain.from_iterable(itertools.chain(contents, values))


def refill(holder: Any, contents: Any) -> None:
    """In place. A namespace is never empty meanwhile: another thread may be reading it."""
    if not isinstance(contents, dict):
        holder.clear()
        (holder.update if type(holder) is set else holder.extend)(contents)
        return
    present = copy_of_contents(holder)
    assert isinstance(present, dict)
    for key in present.keys() - contents.keys():
        del holder[key]
    for key, value in contents.items():
        if key not in present or present[key] is not value:
            holder[key] = value
    if type(holder) in MAPPINGS and not all(map(operator.is_, holder, contents)):
        for key in list(holder):
            del holder[key]
        for key, value in contents.items():  # for their order
            holder[key] = value


def replaced(contents: Any, by_id: dict[int, Any]) -> Any:
    if isinstance(contents, dict):
        return {by_id.get(id(k), k): by_id.get(id(v), v) for k, v in contents.items()}
    return [by_id.get(id(each), each) for each in contents]
