"""A candidate as an estimator and the changes to it, and as the steps of its pipeline."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from foldpar.internals.sklearn import has_callbacks
from foldpar.project.patches import patched_methods
from foldpar.types import Params


class Candidate(NamedTuple):
    """An estimator, described without the cost of cloning it."""

    base: Any
    changes: Params

    @property
    def name(self) -> str:
        return type(self.base).__name__

    def build(self, **more: Any) -> Any:
        model = clone(self.base)
        changes = self.changes | more
        return model.set_params(**clone(changes, safe=False)) if changes else model

    def get(self, name: str) -> Any:
        return self.changes[name] if name in self.changes else getattr(self.base, name, None)

    def without(self, *names: str) -> Candidate:
        return Candidate(self.base, {k: v for k, v in self.changes.items() if k not in names})

    def key(self, ignoring: frozenset[str] = frozenset()) -> Hashable:
        """Equal only for candidates that build the same estimator, apart from the ignored names."""
        kept = (item for item in self.changes.items() if item[0] not in ignoring)
        return id(self.base), frozenset((name, _hashable(value)) for name, value in kept)


def _hashable(value: Any) -> Hashable:
    if type(value) in (tuple, list):
        return type(value), *map(_hashable, value)
    # With its type: max_features=1 and max_features=1.0 are different models.
    return (type(value), value) if isinstance(value, str | numbers.Number) else id(value)


class PipelineStep(NamedTuple):
    name: str | None  # None for an estimator that is not in a pipeline
    estimator: Candidate


def steps_of(candidate: Candidate) -> list[PipelineStep]:
    """A pipeline as the steps that do something; anything else as one step."""
    pipeline = candidate.base
    if not _is_plain_pipeline(pipeline):
        return [PipelineStep(None, candidate)]
    bases = dict(pipeline.steps)
    changes: dict[str, dict[str, object]] = {name: {} for name in bases}
    for key, value in candidate.changes.items():
        name, _, inner = key.partition("__")
        if name not in bases:
            return [PipelineStep(None, candidate)]
        if inner:
            changes[name][inner] = value
        else:
            bases[name] = value
    *leading, last = (
        PipelineStep(name, Candidate(base, changes[name])) for name, base in bases.items()
    )
    leading = [step for step in leading if step.estimator.base not in (None, "passthrough")]
    is_valid = hasattr(last.estimator.base, "fit") and all(
        hasattr(step.estimator.base, "fit") for step in leading
    )
    return [*leading, last] if is_valid else [PipelineStep(None, candidate)]


def _is_plain_pipeline(pipeline: Any) -> bool:
    if type(pipeline) is not Pipeline:
        return False
    names = {name for name, _ in pipeline.steps if "__" not in name}
    return (
        0 < len(names) == len(pipeline.steps)
        and pipeline.memory is None
        and not pipeline.verbose
        and pipeline.transform_input in (None, ("X_val",))
        and not has_callbacks(pipeline)
        and not patched_methods(Pipeline)
    )
