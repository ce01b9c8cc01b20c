"""Keras finds custom layers and losses by name when it loads a model, so they travel with it."""

import re
import sys
from collections.abc import Callable
from typing import Any

from foldpar.internals.keras import all_layers
from foldpar.project.ownership import is_user_module, loaded_user_modules
from foldpar.stored_names import stored


def is_model(obj: Any) -> bool:
    model_class = getattr(sys.modules.get("keras"), "Model", None)
    return model_class is not None and issubclass(type(obj), model_class)


def describe(model: Any) -> tuple[Any, dict[str, Any]]:
    """A model's configuration, and the user's classes and functions that it names."""
    config = sys.modules["keras"].saving.serialize_keras_object(model)
    words = set(re.findall(r"\w+", repr(config)))
    modules = [*loaded_user_modules().values(), sys.modules["__main__"]]
    found = [value for each in modules for key, value in vars(each).items() if key in words]
    for layer in all_layers(model):
        found += [type(layer), *vars(layer).values()]  # with a model's loss, and an activation
    return config, {
        each.__name__: each
        for each in found
        if callable(each) and getattr(each, "__name__", "") in words
        if is_user_module(each.__module__)
    }


def reduce(model: Any) -> tuple[Any, ...]:
    load, arguments = model.__reduce__()
    return load_keras_model, (load, arguments, describe(model)[1])


@stored
def load_keras_model(
    load: Callable[..., Any], arguments: tuple[Any, ...], custom: dict[str, Any]
) -> Any:
    with sys.modules["keras"].saving.custom_object_scope(custom):
        return load(*arguments)
