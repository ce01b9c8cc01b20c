"""What sets apart the seeds of the user's own candidates: a salt made of their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline

from foldpar.fingerprints.code import IGNORED_SETTINGS
from foldpar.fingerprints.objects import Fingerprinter
from foldpar.planning.estimators import is_search
from foldpar.project.ownership import is_user_module
from foldpar.sharing.candidate import Candidate
from foldpar.tasks.data import FoldData
from foldpar.tasks.seeding import Salts
from foldpar.types import Estimator, Params


def salts_of_functions(candidates: Sequence[Params]) -> tuple[int | None, ...]:
    """A function that is given no parameters keeps the split's seed."""
    telling = ({k: p[k] for k in sorted(p) if k not in IGNORED_SETTINGS} for p in candidates)
    return tuple(_salt(each) if each else None for each in telling)


def salts_of_estimators(
    estimator: Estimator, candidates: Sequence[Params], outer: FoldData | None
) -> tuple[Salts, ...]:
    """Empty if all are libraries' estimators. The searches of a nested call may have one seed."""
    values = {id(value): value for params in candidates for value in params.values()}
    if not any(map(_holds_own, [estimator, *values.values()])):
        return ()
    start = None if outer is None else outer.index
    return tuple(_salts(Candidate(estimator, params).build(), start) for params in candidates)


def _salts(model: Estimator, salt: int | None) -> Salts:
    """A step's salt comes of all that precedes it, and of nothing that follows."""
    is_pipeline = isinstance(model, Pipeline) and not is_user_module(type(model).__module__)
    salts = {}
    for name, step in model.steps if is_pipeline else [(None, model)]:  # type: ignore[attr-defined]
        settings = step.get_params(deep=False) if _is_estimator(step) else step
        salt = _salt((salt, type(step).__name__, settings))
        if _holds_own(step) and not is_search(step):  # a search seeds its own candidates
            salts[name] = salt
    return salts


def _holds_own(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_own, value))
    if not _is_estimator(value):
        return False
    is_own = is_user_module(type(value).__module__)
    return is_own or any(map(_holds_own, value.get_params(deep=False).values()))


def _is_estimator(value: object) -> bool:
    return hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type)


def _salt(settings: object) -> int:
    return int.from_bytes(Fingerprinter()(settings, "seed").digest[:8])
