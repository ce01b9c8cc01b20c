"""Open pickles that foldpar stored, also those that name what has since been moved or removed."""

import io
import pickle
from collections.abc import Callable
from typing import Any

from foldpar.stored_names import successor_of
from foldpar.transport.definitions import find


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return successor_of(module, name) or super().find_class(module, name)


def load_stored(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()


# Format 1 called the three below under other names.


def built(token: object, place: object, build: Callable[..., Any], arguments: tuple[Any]) -> Any:
    return build(*arguments)


def namespace(name: str, identity: dict[str, Any]) -> dict[str, Any]:
    return {"__name__": name, **identity}


def in_the_script(name: str) -> Any:
    return find("__main__", *name.split("."))
