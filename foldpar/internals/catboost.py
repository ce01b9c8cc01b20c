"""CatBoost's private names, by which it is made to behave as the other boosters do."""

import copy
import functools
import os
import sys
from typing import Any

_SHARE = "LOKY_MAX_CPU_COUNT"  # set in a worker


def adapt_catboost() -> None:
    """If it is loaded. It reads no variable for its threads, and `clone` fails on its lists."""
    core = sys.modules.get("catboost.core")
    if core is not None and hasattr(core, "CatBoost"):
        _adapt(core.CatBoost)


@functools.cache
def _adapt(base: Any) -> None:
    prepare, predict = base._prepare_train_params, base._base_predict

    @functools.wraps(prepare)
    def prepare_within_share(model: Any, *arguments: Any, **options: Any) -> Any:
        prepared = prepare(model, *arguments, **options)
        params = prepared["params"]
        if _SHARE in os.environ:
            if params.get("thread_count", -1) == -1:
                params["thread_count"] = int(os.environ[_SHARE])
            # Workers would race to create one folder for its logs, and write over each other.
            is_wanted = bool(params.get("train_dir") or params.get("save_snapshot"))
            params.setdefault("allow_writing_files", is_wanted)
        return prepared

    @functools.wraps(predict)
    def predict_within_share(model: Any, *arguments: Any) -> Any:
        *before, threads, verbose, task_type = arguments
        threads = int(os.environ.get(_SHARE, -1)) if threads == -1 else threads
        return predict(model, *before, threads, verbose, task_type)

    base._prepare_train_params, base._base_predict = prepare_within_share, predict_within_share
    if not hasattr(base, "__sklearn_clone__"):
        base.__sklearn_clone__ = lambda model: type(model)(**copy.deepcopy(model.get_params()))
