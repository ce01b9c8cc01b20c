"""`SelectKBest` and `SelectPercentile`: score the features once."""

import copy
import time
from collections.abc import Iterator

from foldpar.sklearn_private import check_parameters
from foldpar.tasks.sharing.rule import Inputs, Reading, Rule, Spec, is_exactly


class Selectors(Rule):
    varies = frozenset({"k", "percentile"})
    transforms = True
    fit_params = frozenset()

    def accepts(self, spec: Spec) -> bool:
        return is_exactly(spec, "sklearn.feature_selection", "SelectKBest", "SelectPercentile")

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        name, everything = ("k", "all") if hasattr(specs[0].base, "k") else ("percentile", 100)
        started = time.perf_counter()
        X = inputs.X.copy()
        scored = specs[0].build(**{name: everything}).fit(X, inputs.y.copy())
        seconds = time.perf_counter() - started
        for position, spec in enumerate(specs):
            model = copy.copy(scored)
            setattr(model, name, spec.get(name))
            check_parameters(model)
            if name == "k" and model.k != "all" and model.k > model.n_features_in_:
                continue  # the plain fit warns
            yield Reading(position, model, seconds, output=model.transform(X))
