"""Ordinary Python that is hard to take apart. It runs as a module, a script and a notebook.

`observe` must see in a fold what it sees when the caller calls it.
"""

import abc
import contextlib
import dataclasses
import enum
import functools
import os
import pickle
import random
import typing
from os import environ
from pathlib import Path
from random import shuffle

import attrs
import numba
import numpy as np
import pandas as pd
import pydantic
import scipy.special
import yaml

MISSING = object()
_PRIVATE, LIMITS, REGISTRY = 1, {"depth": [1]}, []


class Unset:
    def __repr__(self):
        return "UNSET"


UNSET = Unset()


class Cost(enum.Enum):
    LOW = ("low", 0.5)
    HIGH = ("high", 2.0)

    def __init__(self, label, weight):
        self.label, self.weight = label, weight


class Stage(enum.IntFlag):
    FIT = 1
    TEST = 2


class Colour(enum.StrEnum):
    RED = enum.auto()


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int
    cost: Cost = Cost.LOW
    tags: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Config:
    rate: float = 0.1
    folder: Path = Path("runs")
    epochs: typing.ClassVar[int] = 1


CONFIG = Config()


class Layer(pydantic.BaseModel):
    width: pydantic.PositiveInt = 4
    colour: Colour = Colour.RED

    @pydantic.field_validator("width")
    @classmethod
    def at_least_private(cls, width):
        return max(width, _PRIVATE)


class Network(pydantic.BaseModel):
    layers: list[Layer]


@attrs.frozen
class Schedule:
    steps: int = attrs.field(converter=int, validator=attrs.validators.gt(0))


class Pair(typing.NamedTuple):
    first: int
    second: int = 2


T = typing.TypeVar("T")


class Box(typing.Generic[T]):
    def __init__(self, content: T):
        self.content = content


class Counting(abc.ABCMeta):
    def __new__(cls, name, bases, namespace, **options):
        REGISTRY.append(namespace["kind"])
        return super().__new__(cls, name, bases, namespace, **options)


class Plugin(metaclass=Counting):
    kind = "base"

    def __init_subclass__(cls, *, order):
        REGISTRY.append(order)

    @abc.abstractmethod
    def run(self): ...

    @functools.cached_property
    def doubled(self):
        return 2 * self.run()

    @classmethod
    def configured(cls, config=CONFIG):
        return config.rate


class Square(Plugin, order=7):
    kind = "square"

    def run(self):
        return super().configured() ** 2

    @functools.singledispatchmethod
    def size(self, value):
        return 0

    @size.register
    def _(self, value: list):
        return len(value)


@functools.singledispatch
def describe(value):
    return "other"


@describe.register
def _(value: Point):
    return "point"


@numba.njit
def inner(value):
    return value + 1


@numba.njit
def compiled(values):
    return inner(values.sum())


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.cache
def get_config():
    return Config()


@contextlib.contextmanager
def rate_of(config=CONFIG):
    yield config.rate


@pd.api.extensions.register_series_accessor("twice")
class Twice:
    def __init__(self, series):
        self.values = (2 * series).tolist()


def counter():
    count = 0

    def add():
        nonlocal count
        count += 1

    return add, lambda: count


add, total = counter()


def only_found_by_name():
    return _PRIVATE


def replaceable():
    return "as written"


def given(value=MISSING, other=UNSET):
    return value is not MISSING, other is not UNSET


def raises(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return type(error).__name__


def observe(params):
    before = total()
    add()
    random.seed(5)
    shuffle(order := list(range(6)))
    with rate_of() as rate:
        pass
    return {
        "enum": (Cost.HIGH.weight, Cost(("low", 0.5)) is Cost.LOW, params["cost"] is Cost.HIGH),
        "flag": (Stage.FIT | Stage.TEST).value + len(Colour("red")),
        "slots": (hasattr(Point(1), "__dict__"), raises(setattr, Point(1), "x", 2)),
        "fields": [each.default is dataclasses.MISSING for each in dataclasses.fields(Point)],
        "replace": dataclasses.replace(Point(1), x=2),
        "pydantic": (Network(layers=[{"width": "2"}]), raises(Layer, width=-1)),
        "attrs": (Schedule("3"), raises(Schedule, 0), attrs.asdict(Schedule(1))),
        "typing": (Pair(1)._replace(second=3), Box[int](4).content),
        "sentinels": (given(), given(params["missing"], params["unset"]), given(1, 2), UNSET),
        "hooks": (REGISTRY, raises(Plugin), [each.kind for each in Plugin.__subclasses__()][-1]),
        "cached": (Square().doubled, fibonacci(30)),
        "dispatch": (describe(Point(1)), describe(1), describe("a"), Square().size([1, 2])),
        "numba": compiled(np.arange(4.0)),
        "by name": globals()["only_found_" + "by_name"](),
        "settings": (_PRIVATE, LIMITS, CONFIG, Config.epochs, rate, replaceable(), get_config()),
        "accessor": pd.Series([1, 2]).twice.values,
        "library": (yaml.SafeLoader.MARK, scipy.special.comb(4, 2)),
        "closures": total() - before,
        "process": (order, environ is os.environ),
        "pickle": pickle.loads(pickle.dumps([Point(1), Cost.LOW, Pair(1), given])),
    }


def train(fold):
    fold.keep(**observe(fold.params))
    return 0


PARAMS = {"cost": Cost.HIGH, "missing": MISSING, "unset": UNSET}
