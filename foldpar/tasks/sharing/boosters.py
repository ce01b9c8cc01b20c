"""LightGBM and XGBoost: boost once, and predict with the first rounds. Neither is imported."""

import sys
from collections.abc import Iterator
from typing import Any

from foldpar.tasks.sharing.ensembles import Responder, read_prefixes
from foldpar.tasks.sharing.rule import Inputs, Reading, Rule, Spec, is_count, is_exactly

_TESTED = {"lightgbm": ("4.7.",), "xgboost": ("3.2.", "3.4.")}

# Keywords beyond the constructors' own. Others may alias the number of rounds, or look ahead.
_LIGHTGBM_KEYWORDS = frozenset(
    """bagging_fraction bagging_freq cat_l2 cat_smooth deterministic extra_trees feature_fraction
    feature_fraction_bynode force_col_wise force_row_wise is_unbalance lambda_l1 lambda_l2 max_bin
    max_cat_to_onehot min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split
    monotone_constraints num_threads path_smooth scale_pos_weight seed verbose verbosity""".split()  # noqa: SIM905
)


class Boosters(Rule):
    varies = frozenset({"n_estimators"})
    fit_params = frozenset({"sample_weight", "categorical_feature"})

    def accepts(self, spec: Spec) -> bool:
        if is_exactly(spec, "lightgbm", "LGBMClassifier", "LGBMRegressor"):
            library, keywords = "lightgbm", _LIGHTGBM_KEYWORDS
            is_additive = spec.get("boosting_type") == "gbdt"  # dart reweights earlier trees
            given = spec.base._other_params
        elif is_exactly(spec, "xgboost", "XGBClassifier", "XGBRegressor"):
            library, keywords = "xgboost", frozenset()
            stops = spec.get("early_stopping_rounds") or spec.get("callbacks")
            is_additive = spec.get("booster") in (None, "gbtree") and not stops
            given = getattr(spec.base, "kwargs", None) or {}
        else:
            return False
        unknown = {*given, *(name for name in spec.changes if not hasattr(spec.base, name))}
        return (
            sys.modules[library].__version__.startswith(_TESTED[library])
            and is_additive
            and unknown <= keywords
            and is_count(spec.get("n_estimators"))
            and not callable(spec.get("objective"))
        )

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        return read_prefixes(specs, inputs, "n_estimators", _responder)


def _responder(largest: Any, sizes: list[int], inputs: Inputs) -> tuple[Responder, int]:
    is_lightgbm = type(largest).__name__.startswith("LGBM")

    def respond(size: int, part: str, method: str) -> Any:
        rounds = {"num_iteration": size} if is_lightgbm else {"iteration_range": (0, size)}
        return getattr(largest, method)(inputs.queries[part].copy(), **rounds)

    return respond, max(sizes)
