"""Parallel cross-validation and searches with scikit-learn's names and numbers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from foldpar.api.bootstrap import bootstrap_score as bootstrap_score
    from foldpar.api.compare import compare as compare
    from foldpar.api.curves import learning_curve as learning_curve
    from foldpar.api.curves import validation_curve as validation_curve
    from foldpar.api.executor import Executor as Executor
    from foldpar.api.functions import run_folds as run_folds
    from foldpar.api.functions import search_folds as search_folds
    from foldpar.api.permutation import permutation_test_score as permutation_test_score
    from foldpar.api.predictions import cross_val_predict as cross_val_predict
    from foldpar.api.result import CVResult as CVResult
    from foldpar.api.search import GridSearchCV as GridSearchCV
    from foldpar.api.search import RandomizedSearchCV as RandomizedSearchCV
    from foldpar.api.validation import cross_val_score as cross_val_score
    from foldpar.api.validation import cross_validate as cross_validate
    from foldpar.checkpoint.file import CheckpointError as CheckpointError
    from foldpar.tasks.density import log_predictive_density as log_predictive_density
    from foldpar.tasks.early_stopping import EarlyStoppingEstimator as EarlyStoppingEstimator
    from foldpar.tasks.function import Fold as Fold
    from foldpar.tasks.splitters import Bootstrap as Bootstrap
    from foldpar.tasks.splitters import Holdout as Holdout

# Names load on first use, so that workers and `foldpar --help` start quickly.
_HOMES = {
    "Bootstrap": "tasks.splitters",
    "CVResult": "api.result",
    "CheckpointError": "checkpoint.file",
    "EarlyStoppingEstimator": "tasks.early_stopping",
    "Executor": "api.executor",
    "Fold": "tasks.function",
    "GridSearchCV": "api.search",
    "Holdout": "tasks.splitters",
    "RandomizedSearchCV": "api.search",
    "bootstrap_score": "api.bootstrap",
    "compare": "api.compare",
    "cross_val_predict": "api.predictions",
    "cross_val_score": "api.validation",
    "cross_validate": "api.validation",
    "learning_curve": "api.curves",
    "log_predictive_density": "tasks.density",
    "permutation_test_score": "api.permutation",
    "run_folds": "api.functions",
    "search_folds": "api.functions",
    "validation_curve": "api.curves",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foldpar' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"foldpar.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
