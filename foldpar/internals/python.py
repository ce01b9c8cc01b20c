"""The standard library's private names, and what differs between Pythons."""

import abc
import contextlib
import inspect
import multiprocessing.process
import os
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

if sys.version_info >= (3, 14):
    import annotationlib


def virtual_subclasses(cls: abc.ABCMeta) -> list[type]:
    return [each() for each in abc._get_dump(cls)[0]]  # type: ignore[attr-defined]


def encoded_environment() -> dict[Any, Any]:
    """As the system has it. A hundred times as fast as `dict(os.environ)`."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def disown_child(process: Any) -> None:
    """So that `multiprocessing` does not end it when a forked copy of this process exits."""
    multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]


@contextlib.contextmanager
def noting_entropy(note: Callable[[FrameType | None], None]) -> Iterator[None]:
    """Tell of each caller of `secrets.randbits`, from which NumPy seeds a new generator."""
    entropy = random._urandom  # type: ignore[attr-defined]

    def noted(size: int) -> Any:
        note(sys._getframe(1).f_back)
        return entropy(size)

    random._urandom = noted  # type: ignore[attr-defined]
    try:
        yield
    finally:
        random._urandom = entropy  # type: ignore[attr-defined]


@contextlib.contextmanager
def overriding(obj: Any, method: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """For this one object."""
    vars(obj)[method] = replacement
    try:
        yield
    finally:
        del vars(obj)[method]


def annotations_of(obj: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        try:
            return annotationlib.get_annotations(obj)
        except NameError:  # a name that only a type checker imports
            return annotationlib.get_annotations(obj, format=annotationlib.Format.STRING)
    return getattr(obj, "__annotations__", {})


def signature_of(function: Any) -> inspect.Signature:
    """Without evaluating its annotations."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)
