"""LightGBM and XGBoost: boost once, and predict with the first rounds. Neither is imported."""

import sys
from collections.abc import Iterator
from typing import Any

from foldpar.internals.lightgbm import further_keywords
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    is_count,
    is_exactly,
    require,
    require_settings,
)
from foldpar.sharing.rules.ensembles import largest_of, prefixes_of, timed_fit

_TESTED = {"lightgbm": ("4.7.",), "xgboost": ("3.2.", "3.4.")}

# Keywords beyond the constructors' own. Others may alias the number of rounds, or look ahead.
_LIGHTGBM_KEYWORDS = frozenset(
    """bagging_fraction bagging_freq cat_l2 cat_smooth deterministic extra_trees feature_fraction
    feature_fraction_bynode force_col_wise force_row_wise is_unbalance lambda_l1 lambda_l2 max_bin
    max_cat_to_onehot min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split
    monotone_constraints num_threads path_smooth scale_pos_weight seed verbose verbosity""".split()  # noqa: SIM905
)


class BoosterRule(Rule):
    shares = varies = frozenset({"n_estimators"})
    fit_params = frozenset({"sample_weight", "categorical_feature"})

    def applies_to(self, candidate: Candidate) -> bool:
        is_lightgbm = is_exactly(candidate, "lightgbm", "LGBMClassifier", "LGBMRegressor")
        return is_lightgbm or is_exactly(candidate, "xgboost", "XGBClassifier", "XGBRegressor")

    def check(self, candidate: Candidate) -> None:
        library = type(candidate.base).__module__.partition(".")[0]
        version = sys.modules[library].__version__
        require(version.startswith(_TESTED[library]), f"{library} {version} has not been tested")
        unknown = {name for name in candidate.changes if not hasattr(candidate.base, name)}
        if library == "lightgbm":
            require_settings(candidate, boosting_type=("gbdt",))  # dart reweights earlier trees
            unknown = (unknown | further_keywords(candidate.base)) - _LIGHTGBM_KEYWORDS
        else:
            require_settings(candidate, booster=(None, "gbtree"), early_stopping_rounds=(None, 0))
            require(not candidate.get("callbacks"), "it has callbacks")
            unknown |= set(getattr(candidate.base, "kwargs", None) or ())
        require(not unknown, f"the keyword {', '.join(sorted(unknown))}")
        require(is_count(candidate.get("n_estimators")), "n_estimators is no count")
        require(not callable(candidate.get("objective")), "its objective is a function")

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        sizes, largest = largest_of(family, "n_estimators")
        is_lightgbm, n_trees = family[0].name.startswith("LGBM"), []

        def count_trees(state: Any) -> None:  # a round that finds no split adds none
            n_trees.append(state.model.current_iteration())

        def respond(size: int, part: str, method: str) -> Any:
            rounds = (
                {"num_iteration": n_trees[size - 1]}
                if is_lightgbm
                else {"iteration_range": (0, size)}
            )
            return getattr(largest, method)(inputs.queries[part].copy(), **rounds)

        seconds = timed_fit(
            largest, inputs, **({"callbacks": [count_trees]} if is_lightgbm else {})
        )
        return prefixes_of(largest, sizes, seconds, respond)
