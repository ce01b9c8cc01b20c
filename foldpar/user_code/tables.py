"""Large containers of plain values, such as a vocabulary: pickled once while they are unchanged."""

from __future__ import annotations

import pickle
import uuid
from typing import Any, NamedTuple

from foldpar.isolation.state import UserState

FEWEST_ITEMS = 10_000


class _Packed(NamedTuple):
    table: Any
    state: UserState
    reference: tuple[str, pickle.PickleBuffer] | None  # None if it holds more than plain values


class PackedTables:
    """In the caller. Only those of the latest pickle are remembered."""

    _latest: dict[int, _Packed] = {}

    def __init__(self) -> None:
        self._earlier, self._own = PackedTables._latest, dict[int, _Packed]()
        PackedTables._latest = self._own

    def reference_to(self, table: Any) -> Any:
        if id(table) not in self._own:
            earlier = self._earlier.get(id(table))
            is_valid = earlier is not None and earlier.state.is_as_surveyed()
            self._own[id(table)] = earlier if earlier and is_valid else _pack(table)
        return self._own[id(table)].reference


def _pack(table: Any) -> _Packed:
    state = UserState([table], models_only=False)
    if not state.is_plain:
        return _Packed(table, state, None)
    pickled = pickle.PickleBuffer(pickle.dumps(table, protocol=5))
    return _Packed(table, state, (uuid.uuid4().hex, pickled))


class LoadedTables:
    """In a worker, likewise."""

    _latest: dict[str, Any] = {}

    def __init__(self) -> None:
        self._earlier, self.by_name = LoadedTables._latest, dict[str, Any]()
        LoadedTables._latest = self.by_name

    def load(self, name: str, pickled: Any) -> Any:
        if name not in self.by_name:
            self.by_name[name] = (
                self._earlier[name] if name in self._earlier else pickle.loads(pickled)
            )
        return self.by_name[name]
