"""Describe arrays, tables and other objects by simpler ones that determine them."""

from __future__ import annotations

import copyreg
import functools
import hashlib
import io
import math
import mmap
import weakref
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy import sparse

from foldpar.fingerprints.libraries import version_of
from foldpar.transport import keras_models

_BYTES_AT_ONCE = 2**24
_LARGEST_READ = 2**26  # of an HDF5 dataset; a larger one is known by its file's size and time
_VALUELESS = ("_thread", "threading", "queue", "_queue", "multiprocessing", "concurrent", "weakref")


class Unhashable(Exception):
    """The object cannot be looked into."""


def digest_of_rows(rows: Any) -> bytes:
    """Of an array that need not be in memory."""
    hasher = hashlib.sha256()
    step = max(1, _BYTES_AT_ONCE // max(math.prod(rows.shape[1:]) * rows.dtype.itemsize, 1))
    for start in range(0, rows.shape[0], step):
        hasher.update(np.asarray(rows[start : start + step]).tobytes())
    return hasher.digest()


def describe(obj: Any) -> Any:
    kind = type(obj)
    library = str(kind.__module__).partition(".")[0]
    if hasattr(kind, "__fingerprint__"):
        return kind, obj.__fingerprint__()
    if sparse.issparse(obj):
        rows = obj.tocsr()
        return kind.__name__, obj.shape, rows.data, rows.indices, rows.indptr
    if library in ("pandas", "polars") and kind.__name__ in ("DataFrame", "Series"):
        return version_of(library), _describe_table(obj)
    if library == "torch" and hasattr(obj, "detach"):
        return kind, str(obj.dtype), obj.requires_grad, tuple(obj.shape), _tensor_values(obj)
    if keras_models.is_model(obj):
        return kind, _without_ids(keras_models.describe(obj)), obj.get_weights()
    if kind in (property, functools.cached_property):
        return [getattr(obj, name, None) for name in ("fget", "fset", "func")]
    if kind in (staticmethod, classmethod):
        return obj.__func__
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet):
        return kind  # a cache
    if hasattr(kind, "__func__") and hasattr(kind, "__self__"):
        return obj.__func__, obj.__self__
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced = reducer(obj) if reducer else obj.__reduce_ex__(4)
    except Exception:
        return kind, _describe_handle(obj, library)
    if isinstance(reduced, str):
        return kind, reduced, getattr(obj, "__wrapped__", None)
    return *reduced[:3], *(list(items or ()) for items in reduced[3:5])


def _describe_handle(obj: Any, library: str) -> Any:
    """What cannot be pickled."""
    if library in _VALUELESS or isinstance(obj, weakref.ref):
        return None
    if isinstance(obj, io.IOBase):
        return name if isinstance(name := getattr(obj, "name", None), str | PurePath) else None
    if isinstance(obj, mmap.mmap | memoryview):
        return hashlib.sha256(obj).digest()
    if library == "h5py" and isinstance(obj, Mapping):
        return dict(obj), dict(getattr(obj, "attrs", ())) if obj else None
    if not (hasattr(obj, "shape") and hasattr(obj, "__getitem__") and hasattr(obj, "dtype")):
        raise Unhashable
    layout = obj.shape, str(obj.dtype), dict(obj.attrs) if library == "h5py" else None
    if library == "h5py" and obj.nbytes > _LARGEST_READ and obj.file.mode == "r":
        return layout, obj.file.filename, obj.name
    is_plain = obj.shape and isinstance(obj.dtype, np.dtype) and not obj.dtype.hasobject
    return layout, digest_of_rows(obj) if is_plain else obj[...]


def _describe_table(table: Any) -> Any:
    index = getattr(table, "index", None)
    if hasattr(table, "items") and hasattr(table, "columns"):
        columns = [column for _, column in table.items()]
    else:
        columns = table.get_columns() if hasattr(table, "columns") else [table]
    return None if index is None else index.to_numpy(), [
        (
            column.name,
            str(column.dtype) + ", ordered" * bool(getattr(column.dtype, "ordered", False)),
            list(getattr(column.dtype, "categories", ())) if index is not None else None,
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_list(),
        )
        for column in columns
    ]


def _tensor_values(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    if "sparse" in str(tensor.layout):
        entries = tensor.to_sparse_coo().coalesce()
        return str(tensor.layout), entries.indices(), entries.values()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.resolve_conj()
    # NumPy lacks some of the dtypes, so the bytes are read as they are.
    return tensor.reshape(-1).contiguous().view(tensor.new_empty(0).byte().dtype).numpy()


def _without_ids(config: Any) -> Any:
    """Keras marks objects that layers share with their memory address."""
    if isinstance(config, dict):
        return {k: _without_ids(v) for k, v in config.items() if k != "shared_object_id"}
    return [_without_ids(each) for each in config] if isinstance(config, list | tuple) else config
