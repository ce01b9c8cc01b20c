"""Let each fold start from the state that the caller had, and leave that state as it was."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from foldpar.isolation import holders
from foldpar.isolation.copying import Copier, CopyBuffers, copy_buffers, holds_model
from foldpar.isolation.survey import Survey
from foldpar.project.ownership import loaded_user_modules
from foldpar.transport.definitions import new_cached, variables_of
from foldpar.transport.kinds import ATOMS, cached_settings
from foldpar.transport.pickling import STANDS_FOR

_MOST_LOADED = 128  # values of `lru_cache` functions that are remembered to hold a model, or none


class UserState:
    """Containers and records are refilled after a fold, if it changed them. Of models and of
    libraries' objects it gets copies, since nothing could undo a change to those.

    With `models_only`, all other changes last, as they do between fits in scikit-learn. With
    `reloads`, the folds have `lru_cache`s of their own, which start empty.
    """

    def __init__(
        self,
        roots: Sequence[Any],
        *,
        models_only: bool,
        plain: Sequence[Any] = (),
        copy_buffers: CopyBuffers = copy_buffers,
        reloads: bool = False,
    ) -> None:
        self._roots, self._models_only, self._copy_buffers = roots, models_only, copy_buffers
        self._plain = plain
        self._own_caches: dict[Any, Any] | None = {} if reloads else None
        self._loaded: dict[int, tuple[Any, Copier | None]] = {}
        self._copies: list[Any] = []
        self._look()

    def _look(self) -> None:
        survey = self._survey = Survey(
            self._roots, models_only=self._models_only, plain=self._plain
        )
        self._holders = survey.holders
        self._saved = list(map(holders.copy_of_contents, self._holders))
        self._bytes = list(map(np.ndarray.tobytes, survey.arrays))
        swapped = set(map(id, survey.opaque + survey.loaders))
        self._swapping = [
            position
            for position, contents in enumerate(self._saved if swapped else ())
            if not swapped.isdisjoint(map(id, holders.values_in(contents)))
        ]
        self._copier = Copier(survey.opaque, survey.structure, self._copy_buffers)
        self._is_outdated = False

    @property
    def definitions(self) -> dict[int, Any]:
        return self._survey.definitions

    @property
    def is_plain(self) -> bool:
        """Whether it is all containers, numbers, text and small arrays."""
        survey = self._survey
        kinds = set(map(type, survey.structure.values())) - holders.CONTAINERS
        return not survey.opaque and not survey.definitions and kinds <= {tuple, np.ndarray}

    def is_as_surveyed(self) -> bool:
        arrays = list(map(np.ndarray.tobytes, self._survey.arrays))
        return arrays == self._bytes and holders.hold_the_same(self._holders, self._saved)

    def catch_up(self) -> None:
        """In the caller, other code runs between folds. What that changed is to be kept."""
        if not self.is_as_surveyed():
            self._look()

    def models_digest(self) -> Any:
        """Inside `isolated`. Equal for as long as no model is trained."""
        return self._copier.digest(self._copies) if self._copies else None

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        if self._is_outdated:
            self._look()
        survey, modules = self._survey, (len(sys.modules), next(reversed(sys.modules)))
        self._copies = self._copier() if survey.opaque else []
        originals = survey.opaque + survey.loaders
        stand_ins = self._copies + [self._guarded(each) for each in survey.loaders]
        by_original = dict(zip(map(id, originals), stand_ins, strict=True))
        try:
            for each in self._swapping:
                holders.refill(
                    self._holders[each], holders.replaced(self._saved[each], by_original)
                )
            yield
        finally:
            self._undo(dict(zip(map(id, stand_ins), originals, strict=True)))
            self._copies = []
            if modules != (len(sys.modules), next(reversed(sys.modules))):
                self._forget_imports(after=modules[1])

    def _undo(self, by_stand_in: dict[int, Any]) -> None:
        if not self._models_only:
            for each in self._swapping:
                holders.refill(self._holders[each], self._saved[each])
        if self.is_as_surveyed():
            return
        for array, content in zip(self._survey.arrays, self._bytes, strict=True):
            if array.tobytes() != content:
                array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
        for position, (holder, saved) in enumerate(zip(self._holders, self._saved, strict=True)):
            if not holders.hold_the_same([holder], [saved]):
                if self._models_only:
                    present = holders.replaced(holders.contents_of(holder), by_stand_in)
                    saved = _without_new_models(present, saved)
                holders.refill(holder, saved)
                self._saved[position] = holders.copy_of_contents(holder)

    def _forget_imports(self, *, after: str) -> None:
        """A module that the fold imported has state too, and only a new import makes it fresh."""
        names = list(sys.modules)
        new = set(names[names.index(after) + 1 :] if after in sys.modules else ())
        modules = {name: each for name, each in loaded_user_modules().items() if name in new}
        if self._models_only and not holds_model([variables_of(vars(m)) for m in modules.values()]):
            self._is_outdated = bool(modules)
            return
        for name in modules:
            del sys.modules[name]
            package, _, last = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(last, None)

    def _guarded(self, loader: Any) -> Any:
        """The cache keeps what it loaded untouched, and the fold gets a copy of any model."""
        copies: dict[int, tuple[Any, Any]] = {}
        original = loader
        if self._own_caches is not None:
            if loader not in self._own_caches:
                empty = new_cached(loader.__wrapped__, loader.cache_parameters())
                self._own_caches[loader] = loader if cached_settings(loader) else empty
            loader = self._own_caches[loader]

        @functools.wraps(loader)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            value = loader(*arguments, **keywords)
            if type(value) in ATOMS or (copier := self._copier_of(value)) is None:
                return value
            if id(value) not in copies:
                copies[id(value)] = value, copier()
                self._copies.append(copies[id(value)][1])
            return copies[id(value)][1]

        vars(guarded).update(cache_clear=loader.cache_clear, cache_info=loader.cache_info)
        vars(guarded)[STANDS_FOR] = original
        return guarded

    def _copier_of(self, value: Any) -> Copier | None:
        found = self._loaded.pop(id(value), None)
        found = found or (value, Copier(value) if holds_model(value) else None)
        self._loaded[id(value)] = found
        if len(self._loaded) > _MOST_LOADED:
            self._loaded.pop(next(iter(self._loaded)), None)
        return found[1]


def _without_new_models(present: Any, saved: Any) -> Any:
    """A model that a fit made and left in a variable would be the next fit's to go on with."""
    if not isinstance(present, dict):
        return present
    new = [key for key, value in present.items() if saved.get(key) is not value]
    for key in new:
        if type(present[key]) is not list and holds_model(present[key]):
            del present[key]
            present.update({key: saved[key]} if key in saved else {})
    return present
