"""Parallel cross-validation and searches with scikit-learn's names and numbers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldpar.stored_names import serve_former_modules

__version__ = "0.1.0"

if TYPE_CHECKING:
    from foldpar.api.bootstrap import bootstrap_score as bootstrap_score
    from foldpar.api.compare import compare as compare
    from foldpar.api.curves import learning_curve as learning_curve
    from foldpar.api.curves import validation_curve as validation_curve
    from foldpar.api.functions import run_folds as run_folds
    from foldpar.api.functions import search_folds as search_folds
    from foldpar.api.loading import load as load
    from foldpar.api.permutation import permutation_test_score as permutation_test_score
    from foldpar.api.predictions import cross_val_predict as cross_val_predict
    from foldpar.api.search import GridSearchCV as GridSearchCV
    from foldpar.api.search import RandomizedSearchCV as RandomizedSearchCV
    from foldpar.api.validation import cross_val_score as cross_val_score
    from foldpar.api.validation import cross_validate as cross_validate
    from foldpar.checkpoint.file import CheckpointError as CheckpointError
    from foldpar.extensions.density import log_predictive_density as log_predictive_density
    from foldpar.extensions.early_stopping import EarlyStoppingEstimator as EarlyStoppingEstimator
    from foldpar.extensions.splitters import Bootstrap as Bootstrap
    from foldpar.extensions.splitters import Holdout as Holdout
    from foldpar.planning.executor import Executor as Executor
    from foldpar.recipes.fold import Fold as Fold
    from foldpar.results.cv_result import CVResult as CVResult

# Names load on first use, so that workers and `foldpar --help` start quickly.
_PUBLIC = {
    "Bootstrap": "extensions.splitters",
    "CVResult": "results.cv_result",
    "CheckpointError": "checkpoint.file",
    "EarlyStoppingEstimator": "extensions.early_stopping",
    "Executor": "planning.executor",
    "Fold": "recipes.fold",
    "GridSearchCV": "api.search",
    "Holdout": "extensions.splitters",
    "RandomizedSearchCV": "api.search",
    "bootstrap_score": "api.bootstrap",
    "compare": "api.compare",
    "cross_val_predict": "api.predictions",
    "cross_val_score": "api.validation",
    "cross_validate": "api.validation",
    "learning_curve": "api.curves",
    "load": "api.loading",
    "log_predictive_density": "extensions.density",
    "permutation_test_score": "api.permutation",
    "run_folds": "api.functions",
    "search_folds": "api.functions",
    "validation_curve": "api.curves",
}
_ONLY_IN_PICKLES = {
    "records": (
        "Failure",
        "FoldRecord",
        "FoldWarning",
        "NoScoreError",
        "ResultFolder",
        "RunSummary",
    ),
    "scratch": ("TemporaryFolder",),
    "report.document": ("Document", "Grid"),
    "results.comparison": ("Comparison",),
    "results.cv_result": ("Scale",),
    "results.predictions": ("Predictions",),
    "results.search_table": ("SearchTable",),
    "results.searches": ("SearchResult",),
    "stats.comparison": ("Difference",),
    "stats.scheme": ("Scheme",),
    "stats.summary": ("Summary",),
    "transport.definitions": (
        "fill_class",
        "fill_function",
        "fill_instance",
        "find",
        "new_cached",
        "new_class",
        "new_function",
        "new_instance",
    ),
    "transport.keras_models": ("load_keras_model",),
}
_HOMES = _PUBLIC | {name: home for home, names in _ONLY_IN_PICKLES.items() for name in names}
__all__ = list(_PUBLIC)

serve_former_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foldpar' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"foldpar.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
