"""A candidate as the steps of its pipeline, and the metadata that each step gets."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing

from foldpar.internals.sklearn import has_callbacks
from foldpar.project.patches import patched_methods
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import estimators_code, is_exactly, require
from foldpar.types import Params


class PipelineStep(NamedTuple):
    name: str | None  # as `set_params` has it; None for an estimator that is not in a pipeline
    estimator: Candidate
    resamples: bool = False


def steps_of(candidate: Candidate, seeded_apart: Container[str | None] = ()) -> list[PipelineStep]:
    """A pipeline as the steps that do something, at any depth; anything else as one step.

    An inner pipeline with a seed of its own stays one step.
    """
    steps = _steps_in(candidate, seeded_apart)
    is_whole = steps and steps[-1].estimator.base is not None
    return steps if steps and is_whole else [PipelineStep(None, candidate)]


def _steps_in(pipeline: Candidate, whole: Container[str | None]) -> list[PipelineStep] | None:
    """A last step that does nothing is kept, as None."""
    if not _is_plain_pipeline(pipeline):
        return None
    bases, may_resample = dict(pipeline.base.steps), type(pipeline.base) is not Pipeline
    if any(key.partition("__")[0] not in bases for key in pipeline.changes):
        return None
    steps: list[PipelineStep] = []
    for position, (name, base) in enumerate(bases.items(), 1):
        step, is_last = pipeline.part(name, base), position == len(bases)
        if step.base in (None, "passthrough") and not step.changes:
            steps += [PipelineStep(name, Candidate(None, {}))] * is_last
            continue
        resamples = may_resample and not is_last and hasattr(step.base, "fit_resample")
        if not _can_be_a_step(step.base, resamples=resamples, is_flat=may_resample and not is_last):
            return None
        is_open = name not in whole and (is_last or type(step.base) is Pipeline)
        if inner := _steps_in(step, ()) if is_open else None:
            inner = [each for each in inner if is_last or each.estimator.base is not None]
            steps += [each._replace(name=f"{name}__{each.name}") for each in inner]
        else:
            steps.append(PipelineStep(name, step, resamples))
    return steps


def _can_be_a_step(step: Any, *, resamples: bool, is_flat: bool) -> bool:
    """Else the pipeline is left to refuse it. imbalanced-learn's has none inside but at its end."""
    if resamples:
        return not hasattr(step, "transform")
    return hasattr(step, "fit") and not (is_flat and isinstance(step, Pipeline))


def _is_plain_pipeline(candidate: Candidate) -> bool:
    pipeline = candidate.base
    if type(pipeline) is not Pipeline and not is_exactly(candidate, "imblearn", "Pipeline"):
        return False
    names = {name for name, _ in pipeline.steps if "__" not in name}
    return (
        0 < len(names) == len(pipeline.steps)
        and pipeline.memory is None
        and not pipeline.verbose
        and pipeline.transform_input in (None, ("X_val",))
        and not has_callbacks(pipeline)
        and not patched_methods(type(pipeline))
    )


def params_of(step: str | None, params: Params) -> Params:
    if step is None:
        return params
    prefix = f"{step}__"
    return {key.removeprefix(prefix): v for key, v in params.items() if key.startswith(prefix)}


def params_by_step(
    candidates: dict[int, Candidate], steps: dict[int, list[PipelineStep]], params: Params
) -> Params:
    """Fit parameters as `step__name`, if they are the same for all and each is for one step."""
    if not params:
        return params
    kinds = {tuple((e.name, id(e.estimator.base)) for e in own): n for n, own in steps.items()}
    found = [params]
    if get_config()["enable_metadata_routing"]:
        found = [unrouted(candidates[n].build(), steps[n], "fit", params) for n in kinds.values()]
        is_alike = len({frozenset((k, id(v)) for k, v in each.items()) for each in found}) == 1
        require(is_alike, "its candidates' steps request different metadata")
    for kind in kinds:
        prefixes = tuple(f"{name}__" if name else "" for name, _ in kind)
        for key in found[0]:
            # A pipeline sends validation rows through its steps.
            is_plain = key.startswith(prefixes) and not key.endswith("__X_val")
            require(is_plain, f"the fit parameter {key}")
    return found[0]


def unrouted(model: Any, steps: list[PipelineStep], method: str, params: Params) -> Params:
    """Routed metadata as it is passed without routing: `step__name`."""
    if steps[0].name is None or not params:
        return params
    with estimators_code():
        routed = process_routing(model, method, **params)
    found: Params = {}
    for name, part in model.steps:
        own = routed.get(name, {})
        require(not own.get("transform"), f"metadata is routed to the transform of {name}")
        callees = ("fit_resample", "fit_transform") * (name != model.steps[-1][0]) + (method,)
        called = next((each for each in callees if each in own), None)
        given, prefix = dict(own[called]) if called else {}, f"{name}__"
        inner = [
            each._replace(name=each.name.removeprefix(prefix))
            for each in steps
            if each.name and each.name.startswith(prefix)
        ]
        if inner and called:
            given = unrouted(part, inner, called, given)
        found |= {prefix + key: value for key, value in given.items()}
    return found
