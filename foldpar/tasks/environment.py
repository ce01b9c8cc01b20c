"""Where a batch runs, with what it takes to give each fit the caller's surroundings there."""

from __future__ import annotations

import contextlib
import gc
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from foldpar.errors import CannotTravel, StaleWorker
from foldpar.isolation import logs, output
from foldpar.isolation.copying import reachable
from foldpar.isolation.settings import using_attributes, using_settings
from foldpar.isolation.state import UserState
from foldpar.project.importer import importer
from foldpar.project.ownership import is_tame
from foldpar.tasks.caller_config import CallerConfig
from foldpar.tasks.data import Labels, Table
from foldpar.tasks.recipe import Recipe
from foldpar.transport.definitions import is_definition, is_librarys
from foldpar.transport.payload import MappedPayload, Payload
from foldpar.types import Params
from foldpar.user_code.loading import LoadedCode

_WORTH_COLLECTING = 2**25


class Environment:
    """The caller, where everything is at hand. The payloads are a job's, then its code."""

    recipe: Recipe
    candidates: list[Params]
    X: Table
    labels: Labels
    pickles_results = False
    is_tame: bool  # then its fits, which may be tiny, are not watched one by one

    def __init__(self, payloads: Sequence[Payload], *, reloads: bool) -> None:
        self.recipe, self.candidates, self.X, self.labels, code = (
            each.content for each in payloads
        )
        self._find_state(code.cache, reloads=reloads)
        self.originals: dict[int, Any] = code.originals
        if self.state and self.recipe.holds_state:
            # What a fold keeps must be set apart from the state, which is about to be put back.
            self.pickles_results = True
            self.originals.update(self.state.definitions)

    def _find_state(self, cache: dict[Any, Any], **options: Any) -> None:
        def code_in(obj: Any) -> tuple[dict[int, Any], bool]:
            if id(obj) not in cache:
                found = [each for each in reachable([obj]) if is_definition(each)]
                own = {id(each): each for each in found if not is_librarys(each)}
                homes = (getattr(each, "__module__", None) or each.__name__ for each in found)
                cache[id(obj)] = obj, own, not own and all(map(is_tame, homes))
            return cache[id(obj)][1:]

        recipe = self.recipe
        whole = {id(recipe): vars(recipe)}, False
        found = [whole if recipe.holds_state else code_in(recipe)]
        found += [code_in(self.candidates), code_in(self.X.dataset)]
        roots = {key: each for own, _ in found for key, each in own.items()}
        self.is_tame = all(tame for _, tame in found)
        key = frozenset(roots)
        if roots and key not in cache:
            models_only = not recipe.holds_state
            cache[key] = UserState(list(roots.values()), models_only=models_only, **options)
        self.state: UserState | None = cache.get(key)

    def around_batch(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def around_fit(self, source: str) -> Iterator[None]:
        if self.state:
            self.state.catch_up()
        with contextlib.nullcontext() if self.is_tame else using_settings({}):
            yield


class _Worker(Environment):
    pickles_results = True

    # A process keeps these from batch to batch.
    _code: LoadedCode | None = None
    _latest: CallerConfig | None = None

    def __init__(
        self, payloads: Sequence[MappedPayload], config: CallerConfig, *, reloads: bool
    ) -> None:
        self._config = config
        *others, code = payloads
        is_new_call = self._take_on(config)
        self.is_tame = all(each.manifest.is_tame for each in payloads)
        self._attributes: dict[str, Any] = {}
        self.originals, self.state = {}, None
        with self._loading():
            if not code.manifest.user_code:
                self.recipe, self.candidates, self.X, self.labels = (e.content for e in others)
                return
            loaded = self._load(code, is_new_call, reloads)
            self.recipe, self.candidates, self.X, self.labels = map(loaded.open, others)
        self.originals, self._attributes = loaded.definitions, loaded.library_attributes
        self._find_state(loaded.cache, plain=loaded.tables, copy_buffers=loaded.copy_buffers)
        self.is_tame = False

    @staticmethod
    def _take_on(config: CallerConfig) -> bool:
        latest, _Worker._latest = _Worker._latest, config
        if latest is None:
            config.set_variables()
        # Libraries read variables as they load, and another script's imports may do anything.
        elif latest.variables != config.variables or (
            importer.has_imported and latest.caller != config.caller
        ):
            raise StaleWorker
        return latest is None or latest.call != config.call

    @staticmethod
    def _load(payload: MappedPayload, is_new_call: bool, reloads: bool) -> LoadedCode:
        before = _Worker._code
        is_new = before is None or before.payload.token != payload.token
        if before is None or is_new or is_new_call:
            _Worker._code = LoadedCode(payload, is_new=is_new or reloads)
            if before and before.payload.nbytes > _WORTH_COLLECTING:
                del before
                gc.collect()  # functions and their globals form cycles
        assert _Worker._code is not None
        return _Worker._code

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        """Silently: what an import prints, logs or warns of, it has done in the caller."""
        try:
            with self._as_in_the_caller(None), warnings.catch_warnings(action="ignore"):
                yield
        except (Exception, SystemExit) as error:
            if isinstance(error, CannotTravel):
                raise
            raise CannotTravel(
                f"A worker cannot load the job's code or data: {type(error).__name__}: {error}"
            ) from error

    @contextlib.contextmanager
    def _as_in_the_caller(self, source: str | None) -> Iterator[None]:
        config, here = self._config, output.current
        assert here is not None
        with (
            here.of(source),
            logs.forwarding(config.loggers, here.send, loguru=config.has_loguru),
            using_settings(config.settings),
            using_attributes(self._attributes),
        ):
            importer.extend_search_paths()
            yield

    def around_batch(self) -> contextlib.AbstractContextManager[Any]:
        return self._as_in_the_caller("") if self.is_tame else contextlib.nullcontext()

    def around_fit(self, source: str) -> contextlib.AbstractContextManager[Any]:  # type: ignore[override]
        assert output.current is not None
        return output.current.of(source) if self.is_tame else self._as_in_the_caller(source)


def environment_of(
    payloads: Sequence[Payload], config: CallerConfig, *, reloads: bool
) -> Environment:
    """With `reloads`, the user's caches start empty, so that what fills them can be watched."""
    if mapped := [each for each in payloads if isinstance(each, MappedPayload)]:
        return _Worker(mapped, config, reloads=reloads)
    return Environment(payloads, reloads=reloads)
