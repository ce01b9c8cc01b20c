"""Open pickles that foldpar stored, also those that name what has since been moved or removed."""

import io
import pickle
from types import ModuleType
from typing import Any

from foldpar.transport import definitions

_FORMAT_1 = {
    "foldpar.transport.pickling": {
        "_cached": definitions.new_cached,
        "_copy": lambda token, place, build, arguments: build(*arguments),
        "_fill": definitions.fill_instance,
        "_globals_of": lambda name, identity: {"__name__": name, **identity},
        "_in_main": lambda name: definitions.find("__main__", *name.split(".")),
        "_shell": ModuleType,
    }
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _FORMAT_1.get(module, {}).get(name) or super().find_class(module, name)


def load_stored(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()
