"""Parallel cross-validation and searches with scikit-learn's names and numbers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldpar.stored_names import serve_former_modules

__version__ = "0.2.0"

if TYPE_CHECKING:
    from sklearn.model_selection import BaseCrossValidator as BaseCrossValidator
    from sklearn.model_selection import BaseShuffleSplit as BaseShuffleSplit
    from sklearn.model_selection import FixedThresholdClassifier as FixedThresholdClassifier
    from sklearn.model_selection import GroupKFold as GroupKFold
    from sklearn.model_selection import GroupShuffleSplit as GroupShuffleSplit
    from sklearn.model_selection import KFold as KFold
    from sklearn.model_selection import LearningCurveDisplay as LearningCurveDisplay
    from sklearn.model_selection import LeaveOneGroupOut as LeaveOneGroupOut
    from sklearn.model_selection import LeaveOneOut as LeaveOneOut
    from sklearn.model_selection import LeavePGroupsOut as LeavePGroupsOut
    from sklearn.model_selection import LeavePOut as LeavePOut
    from sklearn.model_selection import ParameterGrid as ParameterGrid
    from sklearn.model_selection import ParameterSampler as ParameterSampler
    from sklearn.model_selection import PredefinedSplit as PredefinedSplit
    from sklearn.model_selection import RepeatedKFold as RepeatedKFold
    from sklearn.model_selection import RepeatedStratifiedKFold as RepeatedStratifiedKFold
    from sklearn.model_selection import ShuffleSplit as ShuffleSplit
    from sklearn.model_selection import StratifiedGroupKFold as StratifiedGroupKFold
    from sklearn.model_selection import StratifiedKFold as StratifiedKFold
    from sklearn.model_selection import StratifiedShuffleSplit as StratifiedShuffleSplit
    from sklearn.model_selection import TimeSeriesSplit as TimeSeriesSplit
    from sklearn.model_selection import TunedThresholdClassifierCV as TunedThresholdClassifierCV
    from sklearn.model_selection import ValidationCurveDisplay as ValidationCurveDisplay
    from sklearn.model_selection import check_cv as check_cv
    from sklearn.model_selection import train_test_split as train_test_split

    from foldpar.api.bootstrap import bootstrap_score as bootstrap_score
    from foldpar.api.compare import compare as compare
    from foldpar.api.curves import learning_curve as learning_curve
    from foldpar.api.curves import validation_curve as validation_curve
    from foldpar.api.functions import run_folds as run_folds
    from foldpar.api.functions import search_folds as search_folds
    from foldpar.api.halving import HalvingGridSearchCV as HalvingGridSearchCV
    from foldpar.api.halving import HalvingRandomSearchCV as HalvingRandomSearchCV
    from foldpar.api.loading import load as load
    from foldpar.api.optuna_search import OptunaSearchCV as OptunaSearchCV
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
    from foldpar.extensions.splitters import TimeSplit as TimeSplit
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
    "HalvingGridSearchCV": "api.halving",
    "HalvingRandomSearchCV": "api.halving",
    "Holdout": "extensions.splitters",
    "OptunaSearchCV": "api.optuna_search",
    "RandomizedSearchCV": "api.search",
    "TimeSplit": "extensions.splitters",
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
_SCIKIT_LEARNS = (
    "BaseCrossValidator",
    "BaseShuffleSplit",
    "FixedThresholdClassifier",
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LearningCurveDisplay",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "ParameterGrid",
    "ParameterSampler",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
    "TunedThresholdClassifierCV",
    "ValidationCurveDisplay",
    "check_cv",
    "train_test_split",
)
_ONLY_IN_PICKLES = {
    "cli.saved_model": ("SavedModel",),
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
    "results.scales": ("Scale",),
    "results.predictions": ("Predictions",),
    "results.search_table": ("Rounds", "SearchTable"),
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

serve_former_modules()


def _load(name: str) -> Any:
    if name not in _HOMES and name not in _SCIKIT_LEARNS:
        raise AttributeError(f"module 'foldpar' has no attribute {name!r}")
    home = f"foldpar.{_HOMES[name]}" if name in _HOMES else "sklearn.model_selection"
    globals()[name] = getattr(import_module(home), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_PUBLIC, *_SCIKIT_LEARNS, "__version__"]


if not TYPE_CHECKING:  # a type checker goes by the imports above, and so finds a misspelt name
    __all__ = [*_PUBLIC, *_SCIKIT_LEARNS]
    __getattr__ = _load
