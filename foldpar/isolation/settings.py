"""Settings of the whole process: a fold gets the caller's, and what it changes is put back."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from foldpar.internals.pandas import nested_options
from foldpar.internals.python import encoded_environment
from foldpar.isolation import logs
from foldpar.late_imports import around_imports, is_loaded


class Setting(NamedTuple):
    """Both functions are given the library first."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]
    travels: bool = True  # else a worker has its own


def _by_functions(getter: str, setter: str, *, travels: bool = True) -> Setting:
    get, put = operator.attrgetter(getter), operator.attrgetter(setter)
    return Setting(lambda library: get(library)(), lambda library, v: put(library)(v), travels)


def _attribute(dotted: str, *, travels: bool = True) -> Setting:
    owner, _, name = dotted.rpartition(".")
    find = operator.attrgetter(owner) if owner else lambda library: library
    return Setting(operator.attrgetter(dotted), lambda lib, v: setattr(find(lib), name, v), travels)


def _list(name: str, *, travels: bool = True) -> Setting:
    get = operator.attrgetter(name)
    return Setting(lambda s: list(get(s)), lambda s, v: get(s).__setitem__(slice(None), v), travels)


def _jax_flag(name: str) -> Setting:
    return Setting(lambda jax: getattr(jax.config, name), lambda jax, v: jax.config.update(name, v))


def _change_directory(_: Any, folder: str) -> None:
    if os.path.isdir(folder):  # else this is a cluster, and the worker keeps its own
        os.chdir(folder)


def _set_environment(_: Any, encoded: dict[Any, Any]) -> None:
    present, environ = encoded_environment(), os.environ
    for name in present.keys() - encoded.keys():
        del environ[environ.decodekey(name)]
    for name, value in encoded.items() - present.items():
        environ[environ.decodekey(name)] = environ.decodevalue(value)


def _set_start_method(multiprocessing: Any, method: str | None) -> None:
    if method in (None, *multiprocessing.get_all_start_methods()):  # the caller's may have others
        multiprocessing.set_start_method(method, force=True)


def _pandas_options(pandas: Any) -> dict[str, Any]:
    def flat(options: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in options.items():
            if isinstance(value, dict):
                yield from flat(value, f"{prefix}{key}.")
            elif isinstance(value, str | int | float | None):
                yield prefix + key, value

    return dict(flat(nested_options(), ""))


def _set_pandas_options(pandas: Any, options: dict[str, Any]) -> None:
    present = _pandas_options(pandas)
    for name, value in options.items():
        if present.get(name, value) != value:
            pandas.set_option(name, value)


def _changed_styles(matplotlib: Any) -> dict[str, Any]:
    usual = dict(dict.items(matplotlib.rcParamsOrig))
    styles = dict.items(matplotlib.rcParams)
    return {k: v for k, v in styles if k not in _OF_THE_SCREEN and v is not usual.get(k) != v}


def _set_styles(matplotlib: Any, styles: dict[str, Any]) -> None:
    usual = {name: matplotlib.rcParamsOrig[name] for name in _changed_styles(matplotlib)}
    matplotlib.rcParams.update(usual | {k: styles[k] for k in styles.keys() & matplotlib.rcParams})


_OF_THE_SCREEN = ("backend", "interactive")

SETTINGS: dict[str, dict[str, Setting]] = {
    "os": {
        "directory": Setting(lambda _: os.getcwd(), _change_directory),
        "environment": Setting(lambda _: encoded_environment(), _set_environment, False),
    },
    "sys": {
        "arguments": _list("argv"),
        "path": _list("path", travels=False),
        "recursion": _by_functions("getrecursionlimit", "setrecursionlimit"),
        **{name: _attribute(name, travels=False) for name in ("stdin", "stdout", "stderr")},
    },
    "logging": {"loggers": Setting(lambda _: logs.levels(), lambda _, v: logs.set_levels(v))},
    "multiprocessing": {
        "start": Setting(
            lambda library: library.get_start_method(allow_none=True),
            _set_start_method,
        )
    },
    "numpy": {"errors": Setting(lambda np: np.geterr(), lambda np, v: np.seterr(**v))},
    "sklearn": {"config": Setting(lambda s: s.get_config(), lambda s, v: s.set_config(**v))},
    "pandas": {"options": Setting(_pandas_options, _set_pandas_options)},
    "matplotlib": {"styles": Setting(_changed_styles, _set_styles)},
    "torch": {
        "dtype": Setting(
            lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
            lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
        ),
        "device": Setting(
            lambda torch: str(torch.get_default_device()),
            lambda torch, name: torch.set_default_device(None if name == "cpu" else name),
        ),
        "determinism": Setting(
            lambda torch: torch.get_deterministic_debug_mode(),
            lambda torch, mode: torch.set_deterministic_debug_mode(mode),
        ),
        "precision": _by_functions("get_float32_matmul_precision", "set_float32_matmul_precision"),
        "gradients": _by_functions("is_grad_enabled", "set_grad_enabled"),
        "anomalies": _by_functions("is_anomaly_enabled", "set_anomaly_enabled"),
        "threads": _by_functions("get_num_threads", "set_num_threads", travels=False),
        **{n: _attribute(f"backends.cudnn.{n}") for n in ("benchmark", "deterministic", "enabled")},
    },
    "keras": {
        **{
            name: _by_functions(f"config.{name}", f"config.set_{name}")
            for name in ("floatx", "epsilon", "image_data_format")
        },
        "policy": Setting(
            lambda keras: keras.config.dtype_policy().name,
            lambda keras, name: keras.config.set_dtype_policy(name),
        ),
    },
    "jax": {
        name: _jax_flag(name)
        for name in ("jax_enable_x64", "jax_default_matmul_precision", "jax_debug_nans")
    },
}

_USUAL = {
    ("torch", "dtype"): "float32",
    ("torch", "precision"): "highest",
    ("keras", "floatx"): "float32",
    ("keras", "epsilon"): 1e-7,
    ("keras", "image_data_format"): "channels_last",
    ("keras", "policy"): "float32",
    ("jax", "jax_enable_x64"): False,
    ("jax", "jax_default_matmul_precision"): None,
}

Values = dict[str, dict[str, Any]]  # by library and setting


def read_settings() -> Values:
    """Those that travel, of the libraries that are loaded."""
    return {
        name: {key: value for key, value in _read(name).items() if settings[key].travels}
        for name, settings in SETTINGS.items()
        if is_loaded(name)
    }


def unusual_arithmetic() -> dict[str, Any]:
    """Those that change numbers, and are not as a new process has them."""
    found = {(name, k): v for name in SETTINGS if is_loaded(name) for k, v in _read(name).items()}
    return {".".join(k): found[k] for k, usual in _USUAL.items() if found.get(k, usual) != usual}


def _read(library: str) -> dict[str, Any]:
    values, module = {}, sys.modules[library]
    for key, setting in SETTINGS[library].items():
        try:  # noqa: SIM105
            values[key] = setting.read(module)
        except (AttributeError, OSError, RuntimeError):
            pass  # another version of the library, or a directory that is gone
    return values


def _write(library: str, values: dict[str, Any], present: dict[str, Any]) -> None:
    for key, value in values.items():
        if present.get(key, ...) != value:
            with warnings.catch_warnings(action="ignore"):  # the caller has had them
                SETTINGS[library][key].write(sys.modules[library], value)


@contextlib.contextmanager
def using_settings(wanted: Values) -> Iterator[None]:
    """Also for libraries that are imported meanwhile. On leaving, all are as they were."""
    before: Values = {}

    def apply(library: str) -> None:
        before[library] = _read(library)
        _write(library, wanted.get(library, {}), before[library])

    @contextlib.contextmanager
    def apply_after_import(library: str) -> Iterator[None]:
        yield
        if library in SETTINGS:
            apply(library)

    figures = _figures()
    try:
        for library in filter(is_loaded, SETTINGS):
            apply(library)
        with around_imports(apply_after_import), logs.handlers_kept():
            yield
    finally:
        for library, values in before.items():
            _write(library, values, _read(library))
        for number in _figures() - figures:
            sys.modules["matplotlib.pyplot"].close(number)


def _figures() -> set[int]:
    numbers = getattr(sys.modules.get("matplotlib.pyplot"), "get_fignums", list)
    return set(numbers())


@contextlib.contextmanager
def using_attributes(values: dict[str, Any]) -> Iterator[None]:
    """Set attributes of libraries, by dotted name, as the user's code set them in the caller."""
    with contextlib.ExitStack() as undo:
        for dotted, value in values.items():
            way, _, name = dotted.rpartition(".")
            with contextlib.suppress(ImportError):  # then no fold here can be using it
                importlib.import_module(way.partition(".")[0])
                owner = pkgutil.resolve_name(way)
                own = vars(owner) if isinstance(owner, type) else None
                before = getattr(owner, name, ...) if own is None else own.get(name, ...)
                if before is not value:
                    setattr(owner, name, value)
                    restore = functools.partial(setattr, owner, name, before)
                    undo.callback(
                        functools.partial(delattr, owner, name) if before is ... else restore
                    )
        yield
