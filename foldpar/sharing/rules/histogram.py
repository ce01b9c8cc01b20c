"""Histogram boosting: bin a fold once, boost once for all sizes, and read them off the stages."""

import functools
from collections.abc import Iterator
from typing import Any

from foldpar.internals.sklearn import binning_once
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


class HistogramRule(Rule):
    package = "sklearn.ensemble"
    classes = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
    varies = frozenset({"max_iter"})
    shares = varies.union(
        ("learning_rate", "max_leaf_nodes", "max_depth", "min_samples_leaf", "max_features"),
        ("l2_regularization", "n_iter_no_change", "tol"),
    )
    chunk = "family"

    def check(self, candidate: Candidate) -> None:
        require(is_count(candidate.get("max_iter")), "max_iter is no count")
        require_settings(candidate, warm_start=(False,))

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> dict[bool, Any]:
        return {}  # the first fit leaves its bins here

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: dict[bool, Any]
    ) -> Iterator[SharedFit | Declined]:
        sizes, largest = largest_of(family, "max_iter")
        with binning_once(largest, prepared):
            seconds = timed_fit(largest, inputs)
        sizes = [min(each, largest.n_iter_) for each in sizes]

        @functools.cache
        def stages(part: str, method: str) -> dict[int, Any]:
            every = getattr(largest, f"staged_{method}")(inputs.queries[part].copy())
            return {size: stage.copy() for size, stage in enumerate(every, 1) if size in sizes}

        def respond(size: int, part: str, method: str) -> Any:
            if len(sizes) == 1:
                return getattr(largest, method)(inputs.queries[part].copy())
            answer = stages(part, method)[size]
            is_column = method == "decision_function" and answer.shape[1:] == (1,)
            return answer.ravel() if is_column else answer

        return prefixes_of(largest, sizes, seconds, respond)
