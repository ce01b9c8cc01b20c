"""scikit-learn's private names."""

import copy
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.model_selection import _validation
from sklearn.model_selection._validation import _translate_train_sizes as absolute_sizes
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads as openmp_threads
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import _check_sample_weight as check_weights
from sklearn.utils.validation import _num_samples as count_rows

from foldpar.internals.python import overriding, signature_of

__all__ = [
    "absolute_sizes",
    "check_weights",
    "count_rows",
    "openmp_threads",
    "take_rows",
]


def check_arguments(name: str, arguments: dict[str, Any]) -> None:
    """Apply the argument checks of scikit-learn's function of that name."""
    constraints = getattr(_validation, name)._skl_parameter_constraints
    if not sklearn.get_config()["skip_parameter_validation"]:
        # The data is checked later: it may be a Dask future.
        plain = {key: value for key, value in arguments.items() if key not in ("X", "y", "groups")}
        validate_parameter_constraints(constraints, plain, caller_name=name)


def check_parameters(estimator: Any) -> None:
    """Apply the checks that an estimator's `fit` starts with."""
    estimator._validate_params()


@functools.lru_cache(maxsize=256)
def parameter_names(kind: Any) -> tuple[str, ...]:
    """Of one of scikit-learn's own estimators; none for any other class."""
    is_own = issubclass(kind, BaseEstimator) and kind.__module__.startswith("sklearn.")
    return tuple(kind._get_param_names()) if is_own else ()


def plain_parameters(estimator: Any) -> dict[str, Any]:
    """Those of one of scikit-learn's estimators, if `clone` would copy nothing else."""
    kind: Any = type(estimator)
    names = parameter_names(kind)
    own = vars(estimator) if names else {}
    has_more = own.keys() & {"_metadata_request", "_sklearn_output_config", "_skl_callbacks"}
    return {} if has_more or not own.keys() >= set(names) else {name: own[name] for name in names}


def accepts_value(kind: Any, name: str, value: Any) -> bool:
    is_hashable = isinstance(value, str | int | float | None)
    return (_accepts if is_hashable else _accepts.__wrapped__)(kind, name, value)


@functools.lru_cache(maxsize=4096, typed=True)
def _accepts(kind: Any, name: str, value: Any) -> bool:
    try:
        validate_parameter_constraints(
            getattr(kind, "_parameter_constraints", {}), {name: value}, ""
        )
    except ValueError:
        return False
    return True


def has_callbacks(estimator: Any) -> bool:
    return bool(getattr(estimator, "_skl_callbacks", None))


def root_callback_context(estimator: Any, n_subtasks: int) -> Any:
    return estimator._init_callback_context(max_subtasks=n_subtasks)


def add_callback_routing(estimator: Any, router: Any) -> None:
    if has_callbacks(estimator) and hasattr(estimator, "_add_callback_routing"):  # since 1.10
        estimator._add_callback_routing(router)


def best_index(search: Any, metric: str, results: dict[str, Any]) -> Any:
    """By `refit`, or as a subclass decides."""
    return search._select_best_index(search.refit, metric, results)


def is_listing_of_splits(splitter: object) -> bool:
    """Whether `check_cv` made it of pairs of indices."""
    return type(splitter).__name__ == "_CVIterableWrapper"


def named_scorers(scorer: Any) -> dict[str, Any] | None:
    """The parts of a scorer of several metrics."""
    return scorer._scorers if isinstance(scorer, _MultimetricScorer) else None


def calls_score_method(scorer: Any) -> bool:
    return type(scorer) is _PassthroughScorer


def metric_of(
    scorer: Any,
) -> tuple[Callable[..., Any], int, dict[str, Any], tuple[str, ...]] | None:
    """Function, sign, keywords and response methods of a scorer from `make_scorer`."""
    if type(scorer) is not _Scorer:
        return None
    methods = scorer._response_method
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    return scorer._score_func, scorer._sign, scorer._kwargs, methods


def accepts_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in signature_of(scorer).parameters


def binning_once(booster: Any, bins: dict[bool, Any]) -> AbstractContextManager[None]:
    """Around a histogram booster's fit: use the bins that are given, or leave its own there."""

    def binned(*arguments: Any, is_training_data: bool, **keywords: Any) -> Any:
        if is_training_data not in bins:
            keywords["is_training_data"] = is_training_data
            rows = type(booster)._bin_data(booster, *arguments, **keywords)
            bins[is_training_data] = booster._bin_mapper, rows
        booster._bin_mapper, rows = bins[is_training_data]
        return rows

    return overriding(booster, "_bin_data", binned)


def counting_once(vectoriser: Any, counts: list[Any]) -> AbstractContextManager[None]:
    """Around a vectoriser's fit: use the counts that are given, or leave its own there."""

    def counted(documents: Any, fixed_vocab: bool) -> tuple[Any, ...]:
        counts[:] = counts or type(vectoriser)._count_vocab(vectoriser, documents, fixed_vocab)
        return tuple(each.copy() for each in counts)

    return overriding(vectoriser, "_count_vocab", counted)


def drop_rounds_after(histogram_booster: Any, n_rounds: int) -> None:
    del histogram_booster._predictors[n_rounds:]


def neighbour_index(model: Any) -> tuple[str, Any, np.ndarray]:
    """Algorithm, training rows and encoded targets of a fitted nearest-neighbours model."""
    return model._fit_method, model._fit_X, model._y


def encoding_targets_once(machine: Any, known: list[Any]) -> AbstractContextManager[None]:
    """Around an SVM's fit: use the encoded targets that are given, or leave its own there."""

    def encoded(y: Any) -> Any:
        if not known:
            targets = type(machine)._validate_targets(machine, y)
            names = vars(machine).keys() & {"classes_", "class_weight_"}
            known[:] = targets, {name: getattr(machine, name) for name in names}
        vars(machine).update(known[1])
        return known[0]

    return overriding(machine, "_validate_targets", encoded)


def with_own_kernel(precomputed: Any, X_train: np.ndarray, *kernel: Any) -> Any:
    """The machine that equals one fitted on its kernel: name, gamma, coef0 and degree."""
    model = copy.copy(precomputed)
    model.kernel, model._gamma, model.coef0, model.degree = kernel
    model.support_vectors_ = X_train[model.support_]
    model.shape_fit_, model.n_features_in_ = X_train.shape, X_train.shape[1]
    return model
