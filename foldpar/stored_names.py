"""The names by which pickles know foldpar's classes, whichever module defines them."""

from __future__ import annotations

import importlib.abc
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

Definition = TypeVar("Definition")

# What pickles of foldpar 0.1.0 name, by module. A bare name is now `foldpar.<name>`.
FORMAT_1 = {
    "foldpar.api.compare": ["Comparison"],
    "foldpar.api.executor": ["Executor"],
    "foldpar.api.functions": ["SearchResult"],
    "foldpar.api.out_of_fold": ["Predictions"],
    "foldpar.api.result": ["CVResult", "Scale"],
    "foldpar.api.search": ["GridSearchCV", "RandomizedSearchCV"],
    "foldpar.api.search_table": ["SearchTable"],
    "foldpar.engine.checkpoint_file": ["CheckpointError"],
    "foldpar.records": ["Failure", "FoldRecord", "FoldWarning", "NoScoreError", "RunSummary"],
    "foldpar.report.document": ["Document", "Grid"],
    "foldpar.stats.comparison": ["Difference"],
    "foldpar.stats.scheme": ["Scheme"],
    "foldpar.stats.summary": ["Summary"],
    "foldpar.tasks.density": ["log_predictive_density"],
    "foldpar.tasks.early_stopping": ["EarlyStoppingEstimator"],
    "foldpar.tasks.splitters": ["Bootstrap", "Holdout"],
    "foldpar.transport.keras_models": ["_load=foldpar:load_keras_model"],
    "foldpar.transport.pickling": [
        "_cached=foldpar:new_cached",
        "_copy=foldpar.checkpoint.pickles:built",
        "_fill=foldpar:fill_instance",
        "_globals_of=foldpar.checkpoint.pickles:namespace",
        "_in_main=foldpar.checkpoint.pickles:in_the_script",
        "_shell=types:ModuleType",
    ],
}


def stored(definition: Definition) -> Definition:
    """Have pickles name it `foldpar.<name>`, which `foldpar.__init__` must serve."""
    definition.__module__ = "foldpar"
    return definition


def successor_of(module: str, name: str) -> Any:
    """What an older pickle means by a name, or None if the table does not have it."""
    for old, _, new in (each.partition("=") for each in FORMAT_1.get(module, ())):
        if old == name:
            return pkgutil.resolve_name(new or f"foldpar:{name}")
    return None


class _FormerModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """`pickle.load` imports by name. This is asked last, so only for modules that are gone."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in FORMAT_1 else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(
            {e: successor_of(module.__name__, e) for e in FORMAT_1[module.__name__]}
        )


def serve_former_modules() -> None:
    sys.meta_path.append(_FormerModules())
