"""scikit-learn's other ensembles: fit the largest, and read the smaller off its first members."""

import copy
import numbers
from collections.abc import Hashable, Iterator
from typing import Any

from sklearn import config_context

from foldpar.internals.sklearn_trees import count_of_features
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    is_count,
    require,
    require_settings,
)
from foldpar.sharing.rules.prefixes import largest_of, prefixes_of, timed_fit
from foldpar.sharing.rules.trees import canonical_tree, without_out_of_bag_score
from foldpar.tasks.scoring import Questions
from foldpar.types import Params

_KINDS = ("RandomForest", "ExtraTrees", "Bagging", "AdaBoost", "GradientBoosting")
_CLASSES = tuple(kind + role for kind in _KINDS for role in ("Classifier", "Regressor"))

_Latest = dict[Hashable, tuple[Any, float]]  # the latest fit and its seconds, by its settings


class EnsembleRule(Rule):
    package, classes = "sklearn.ensemble", _CLASSES
    varies = frozenset({"n_estimators"})
    shares = varies | {"max_features"}
    chunk = "family"

    def skipping(self, candidate: Candidate, questions: Questions) -> Params:
        return without_out_of_bag_score(candidate)

    def canonical(self, candidate: Candidate) -> Candidate:
        return canonical_tree(candidate)

    def check(self, candidate: Candidate) -> None:
        require(is_count(candidate.get("n_estimators")), "n_estimators is no count")
        # With `oob_score`, it warns or fails by size.
        require_settings(candidate, warm_start=(False, None), oob_score=(False, None))
        members = [candidate.get(name) for name in ("estimator", "init")]
        has_plain_changes = all(
            _is_plain_setting(value) for name, value in candidate.changes.items() if "__" in name
        )
        is_plain = has_plain_changes and all(map(_is_plain_member, members))
        require(is_plain, "its members may draw random numbers that it does not control")

    def kin(self, candidate: Candidate) -> Hashable:
        return candidate.having("max_features", "sqrt", "log2")

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> _Latest:
        return {}

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: _Latest
    ) -> Iterator[SharedFit | Declined]:
        sizes, largest = largest_of(family, "n_estimators")
        key = family[0].key(self.varies)
        if self.kin(family[0]) and family[0].is_valid and hasattr(inputs.X.values, "shape"):
            key = count_of_features(largest.max_features, inputs.X.values.shape[-1]), max(sizes)
        if key not in prepared:
            prepared.clear()
            # Boosting would check its own tree's parameters in every round.
            is_checked = all(
                e.is_valid and e.get("estimator") is e.get("init") is None for e in family
            )
            with config_context(skip_parameter_validation=is_checked or None):
                prepared[key] = largest, timed_fit(largest, inputs)
        largest, seconds = prepared[key]

        def respond(size: int, part: str, method: str) -> Any:
            return getattr(_prefix(largest, size), method)(inputs.queries[part].copy())

        sizes = [min(each, len(largest.estimators_)) for each in sizes]
        return prefixes_of(largest, sizes, seconds, respond)


def _is_plain_member(member: Any) -> bool:
    if not hasattr(member, "get_params"):
        return True
    is_sklearns = type(member).__module__.startswith("sklearn.")
    return is_sklearns and all(map(_is_plain_setting, member.get_params(deep=False).values()))


def _is_plain_setting(value: object) -> bool:
    return isinstance(value, str | numbers.Number | dict | None)


def _prefix(largest: Any, size: int) -> Any:
    model = copy.copy(largest)
    model.n_estimators = size  # bagging divides by it
    for name in ("estimators_", "estimators_features_", "estimator_weights_"):
        if hasattr(largest, name):
            setattr(model, name, getattr(largest, name)[:size])
    return model
