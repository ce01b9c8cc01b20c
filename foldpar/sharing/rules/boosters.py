"""LightGBM and XGBoost: bin a fold once, boost once for all sizes, predict with the first rounds.

Neither is imported here. In place of a list of versions, each process tries the rule on tiny data.
"""

from __future__ import annotations

import functools
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldpar.internals import lightgbm, xgboost
from foldpar.sharing.candidate import Candidate, is_scalar
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_amount,
    is_count,
    require,
    require_settings,
)
from foldpar.sharing.rules.prefixes import Responder, prefixes_of, timed_fit
from foldpar.tasks.data import Table
from foldpar.types import Params

_OF_BOTH = (
    "learning_rate max_depth min_child_weight subsample colsample_bytree reg_alpha reg_lambda"
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass
class _Bins:
    """The first candidate's own fit checks the data, and leaves these for the others."""

    model: Any = None
    matrix: Any = None
    params: Any = None  # as the wrapper passed them on
    of_base: Any = None


class _BoosterRule(Rule):
    varies = frozenset({"n_estimators"})
    shares: frozenset[str]
    fit_params = frozenset({"sample_weight", "categorical_feature"})
    chunk = "family"
    keywords: frozenset[str]  # harmless ones. Others may alias the number of rounds, or look ahead
    trial: Params

    def check(self, candidate: Candidate) -> None:
        unknown = {name for name in candidate.changes if not hasattr(candidate.base, name)}
        unknown = (unknown | self._keywords_of(candidate.base)) - self.keywords - self.shares
        require(not unknown, f"the keyword {', '.join(sorted(unknown))}")
        require(not callable(candidate.get("objective")), "its objective is a function")
        size = candidate.get("n_estimators")
        require(size is None or is_count(size), "n_estimators is no count")

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> _Bins:
        version = sys.modules[self.package].__version__
        kind: Any = type(candidates[0].base)
        reason = f"on a tiny table, {self.package} {version} gave other predictions when shared"
        require(_passes_trial(self, kind, version), reason)
        return _Bins()

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: _Bins
    ) -> Iterator[SharedFit | Declined]:
        sizes = [int(each.get("n_estimators") or self._usual_size(each)) for each in family]
        largest, started = family[int(np.argmax(sizes))], time.perf_counter()
        if prepared.matrix is None:
            prepared.model, prepared.of_base = largest.build(), largest.base.get_params()
            respond = self._fit_first(prepared, inputs)
        else:
            own = prepared.of_base | largest.changes
            params = {name: v for name, v in prepared.params.items() if name not in self.shares}
            params |= {name: own[name] for name in own if name in self.shares - self.varies}
            with estimators_code():
                respond = self._boost(prepared, params, max(sizes), inputs)
        return prefixes_of(prepared.model, sizes, time.perf_counter() - started, respond)

    def _keywords_of(self, model: Any) -> set[str]:
        raise NotImplementedError

    def _usual_size(self, candidate: Candidate) -> int:
        raise Declined("n_estimators is no count")

    def _fit_first(self, bins: _Bins, inputs: Inputs) -> Responder:
        raise NotImplementedError

    def _boost(self, bins: _Bins, params: Params, n_rounds: int, inputs: Inputs) -> Responder:
        raise NotImplementedError


class LightGBMRule(_BoosterRule):
    package, classes = "lightgbm", ("LGBMClassifier", "LGBMRegressor")
    # Not min_child_samples, by which it drops features as it bins.
    shares = _names(
        f"""n_estimators {_OF_BOTH} num_leaves min_split_gain subsample_freq bagging_fraction
        bagging_freq cat_l2 cat_smooth extra_trees feature_fraction feature_fraction_bynode
        lambda_l1 lambda_l2 min_gain_to_split path_smooth scale_pos_weight"""
    )
    keywords = _names(
        """deterministic force_col_wise force_row_wise is_unbalance max_bin max_cat_to_onehot metric
        min_data_in_bin min_data_in_leaf min_data_per_group monotone_constraints num_threads seed
        silent verbose verbosity"""
    )
    trial = {"min_child_samples": 3, "subsample_freq": 1, "verbose": -1}

    def canonical(self, candidate: Candidate) -> Candidate:
        share, further = candidate.get("subsample"), self._keywords_of(candidate.base)
        has_frequency = candidate.get("subsample_freq") != 0 or any(
            "freq" in name for name in further.union(candidate.changes) - {"subsample_freq"}
        )
        is_ignored = candidate.having("boosting_type", "gbdt") and not has_frequency
        is_valid = is_amount(share) and 0 < share <= 1
        return candidate.changed(subsample=1.0) if is_ignored and is_valid else candidate

    def check(self, candidate: Candidate) -> None:
        require_settings(candidate, boosting_type=("gbdt",))  # dart reweights earlier trees
        super().check(candidate)

    def _keywords_of(self, model: Any) -> set[str]:
        return lightgbm.further_keywords(model)

    def _fit_first(self, bins: _Bins, inputs: Inputs) -> Responder:
        n_trees, seen = [], list[Any]()

        def watch(state: Any) -> None:
            n_trees.append(state.model.current_iteration())
            seen[:] = state.model.train_set, state.params

        timed_fit(bins.model, inputs, callbacks=[watch])
        bins.matrix, bins.params = seen
        return functools.partial(self._respond, bins.model, n_trees, inputs)

    def _boost(self, bins: _Bins, params: Params, n_rounds: int, inputs: Inputs) -> Responder:
        booster, n_trees = sys.modules["lightgbm"].Booster(params, bins.matrix), []
        for _ in range(n_rounds):
            booster.update()
            n_trees.append(booster.current_iteration())  # a round that finds no split adds none
        model = lightgbm.with_booster(bins.model, booster)
        return functools.partial(self._respond, model, n_trees, inputs)

    @staticmethod
    def _respond(
        model: Any, n_trees: list[int], inputs: Inputs, size: int, part: str, method: str
    ) -> Any:
        return getattr(model, method)(inputs.queries[part].copy(), num_iteration=n_trees[size - 1])


class XGBoostRule(_BoosterRule):
    package, classes = "xgboost", ("XGBClassifier", "XGBRegressor")
    shares = _names(
        f"""n_estimators {_OF_BOTH} max_leaves grow_policy gamma max_delta_step colsample_bylevel
        colsample_bynode scale_pos_weight eta alpha lambda min_split_loss"""
    )
    keywords = _names("nthread num_class seed silent use_label_encoder verbose")
    trial = {"min_child_weight": 0}

    def check(self, candidate: Candidate) -> None:
        require_settings(candidate, booster=(None, "gbtree"), early_stopping_rounds=(None, 0))
        require(not candidate.get("callbacks"), "it has callbacks")
        require(is_scalar(candidate.get("random_state")), "it draws a new seed for each fit")
        super().check(candidate)

    def _keywords_of(self, model: Any) -> set[str]:
        return set(getattr(model, "kwargs", None) or ())

    def _usual_size(self, candidate: Candidate) -> int:
        return int(type(candidate.base)().get_num_boosting_rounds())

    def _fit_first(self, bins: _Bins, inputs: Inputs) -> Responder:
        model = bins.model
        with xgboost.keeping_matrices(model) as matrices:
            timed_fit(model, inputs)
        # The other methods keep in the matrix what one fit has worked out.
        if matrices and model.tree_method in (None, "auto", "hist"):
            n_classes = getattr(model, "n_classes_", 0)
            bins.params = model.get_xgb_params() | (
                {"num_class": n_classes} if n_classes > 2 else {}
            )
            bins.matrix = matrices[0]
        return functools.partial(self._respond, model, inputs)

    def _boost(self, bins: _Bins, params: Params, n_rounds: int, inputs: Inputs) -> Responder:
        library = sys.modules["xgboost"]
        with library.config_context(verbosity=bins.model.verbosity):
            booster = library.Booster(params, [bins.matrix])
            with xgboost.checking_features_once(booster):
                for number in range(n_rounds):
                    booster.update(bins.matrix, number)
        return functools.partial(self._respond, xgboost.with_booster(bins.model, booster), inputs)

    @staticmethod
    def _respond(model: Any, inputs: Inputs, size: int, part: str, method: str) -> Any:
        return getattr(model, method)(inputs.queries[part].copy(), iteration_range=(0, size))


@functools.cache
def _passes_trial(rule: _BoosterRule, kind: Any, version: str) -> bool:
    """Whether the rule gives the predictions of plain fits, with sampled rows and columns."""
    X = np.random.default_rng(0).normal(size=(60, 4))
    signal, classifies = X[:, 0] + X[:, 1] * X[:, 2], hasattr(kind, "predict_proba")
    y, method = (
        (np.digitize(signal, [-1, 1]), "predict_proba") if classifies else (signal, "predict")
    )
    base = kind(subsample=0.7, colsample_bytree=0.7, random_state=0, n_jobs=1, **rule.trial)
    inputs, bins = Inputs(Table(X), Table(y), {}, {"test": Table(X)}), _Bins()
    with warnings.catch_warnings(action="ignore"):
        try:
            for depth in (1, 3):
                family = [Candidate(base, {"max_depth": depth, "n_estimators": n}) for n in (2, 3)]
                shared: Any = next(rule.fit(family, inputs, bins))
            plain = getattr(family[0].build().fit(X, y), method)(X)
            return np.array_equal(shared.respond("test", method), plain)
        except Exception:
            return False
