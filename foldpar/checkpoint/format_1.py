"""Find the results that foldpar 0.1.0 stored, unless a later fix changes their scores.

Only those of libraries' estimators can be trusted: it did not record what the user's code read.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from foldpar.checkpoint.keys import KEY_BYTES, KeyMaker, library_context
from foldpar.checkpoint.runs import RunDescription
from foldpar.project.patches import is_patched
from foldpar.tasks.inner_splits import parts_that_split
from foldpar.tasks.job import Job

_SHARED_WRONGLY = ("AdaBoost", "Bagging", "IterativeImputer", "KernelRidge", "LGBM")


def keys_of(
    job: Job, maker: KeyMaker, runs: list[RunDescription]
) -> tuple[bytes, list[bytes | None]]:
    """The context, and each candidate's key or None."""

    def digest(obj: Any) -> bytes:
        return maker.fingerprint(obj, "exact").digest[:KEY_BYTES]

    is_ordered = job.chronology is not None and job.chronology.gap is not None
    context = job.recipe.identity(), maker.of_data(job.data).digest, job.seed, is_ordered
    old = digest((context, *library_context()))
    searches = (run for run in runs if run.context == old and len(run.candidates) > 1)
    shared = {key for run in searches for key, _ in run.candidates}
    keys: list[bytes | None] = []
    for each in enumerate(job.candidates):
        key = digest(model := job.recipe.candidate_identity(*each))
        is_shared = key in shared or job.spans_folds
        keys.append(None if _has_changed(model, job, is_shared) else key)
    return old, keys


def _has_changed(model: Any, job: Job, was_shared: bool) -> bool:
    settings = model.get_params() if hasattr(model, "get_params") else {}
    kinds = [type(each) for each in (model, *settings.values()) if hasattr(each, "get_params")]
    names = [each.__name__ for each in kinds]
    if "EarlyStoppingEstimator" in names and job.chronology is not None:
        return job.chronology.gap != 0
    if job.data.groups is not None and parts_that_split(model):
        return True
    if not was_shared:
        return False
    X = job.data.X
    dtypes = np.ravel(getattr(X, "dtypes", getattr(X, "dtype", ()))).tolist()
    has_few_digits = any(each == np.float16 for each in dtypes)
    validates = any(name.endswith("__X_val") for name in getattr(job.recipe, "fit_params", ()))
    is_wrapped = any(is_patched(each, "score") for each in kinds)
    is_affected = any(each.startswith(_SHARED_WRONGLY) for each in names)
    return has_few_digits or validates or is_wrapped or is_affected
