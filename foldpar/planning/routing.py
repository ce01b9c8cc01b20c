"""Send metadata to the estimator, the splitter and the scorers, as scikit-learn does."""

from __future__ import annotations

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from foldpar.internals.sklearn import accepts_weights, add_callback_routing, named_scorers
from foldpar.tasks.job import Data
from foldpar.tasks.scoring import Metric, Scoring
from foldpar.types import Params

_HOOKS = ("on_fit_task_begin", "on_fit_task_end")


class Routed(NamedTuple):
    fit: dict[str, Any]
    split: dict[str, Any]
    score: dict[str, Any]
    callbacks: tuple[Params, Params]  # for the hooks at the beginning and at the end of a task


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def groups_of(groups: Any, params: dict[str, Any] | None) -> Any:
    """With metadata routing, groups come among the other metadata."""
    if not is_routing():
        return groups
    if groups is not None:
        raise ValueError(
            "`groups` can only be passed if metadata routing is not enabled. With routing, pass "
            'them in `params`: params={"groups": groups}.'
        )
    return (params or {}).get("groups")


def route(
    owner: Any,
    estimator: Any,
    splitter: Any,
    scorer: Any,
    params: dict[str, Any] | None,
    groups: Any,
    method: str = "fit",
) -> Routed:
    weights = {name: value for name, value in (params or {}).items() if name == "sample_weight"}
    if not is_routing():
        return Routed(dict(params or {}), {"groups": groups}, {}, (weights, weights))
    if params is None and groups is not None:  # from a function that takes no other metadata
        params = {"groups": groups}
    if not params:
        return Routed({}, {}, {}, ({}, {}))
    router = MetadataRouter(owner=owner)
    parts = {"estimator": (estimator, method), "splitter": (splitter, "split")}
    parts |= {} if scorer is None else {"scorer": (scorer, "score")}
    for name, (part, callee) in parts.items():
        router.add(**{name: part}, method_mapping=MethodMapping().add(caller="fit", callee=callee))
    add_callback_routing(owner, router)
    try:
        routed = process_routing(router, "fit", **params)
    except UnsetMetadataPassedError as error:
        message = (
            str(error).replace(f"{owner}.fit", owner) if isinstance(owner, str) else str(error)
        )
        raise UnsetMetadataPassedError(
            message=message,
            unrequested_params=error.unrequested_params,
            routed_params=error.routed_params,
        ) from None
    score = {} if scorer is None else dict(routed["scorer"]["score"])
    hooks = routed.get("callback")  # since scikit-learn 1.10
    begin, end = (dict(hooks[each]) if hooks else weights for each in _HOOKS)
    fit, split = dict(routed["estimator"][method]), dict(routed["splitter"]["split"])
    return Routed(fit, split, score, (begin, end))


def scoring_of(scorer: Any, params: dict[str, Any], data: Data, error_score: Any) -> Scoring:
    """Give each metric the metadata that is meant for it."""
    scorers = named_scorers(scorer)
    if scorers is None:
        return Scoring({None: Metric(scorer, data.metadata(params))}, error_score)
    if params and is_routing():
        routed = process_routing(scorer, "score", **params)
        own = {name: dict(routed[name]["score"]) for name in scorers}
    else:
        own = {name: params if params and accepts_weights(s) else {} for name, s in scorers.items()}
    metrics = {name: Metric(each, data.metadata(own[name])) for name, each in scorers.items()}
    return Scoring(metrics, error_score)
