"""`SelectKBest` and `SelectPercentile`: score the features once."""

import copy
import time
from collections.abc import Iterator

from foldpar.internals.sklearn import check_parameters
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import Declined, Inputs, Rule, SharedFit, estimators_code


class SelectorRule(Rule):
    package, classes = "sklearn.feature_selection", ("SelectKBest", "SelectPercentile")
    shares = varies = frozenset({"k", "percentile"})
    transforms = gives_models = True
    fit_params = frozenset()

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        name, everything = ("k", "all") if hasattr(family[0].base, "k") else ("percentile", 100)
        started = time.perf_counter()
        X = inputs.X.copy()
        with estimators_code():
            scored = family[0].build(**{name: everything}).fit(X, inputs.y.copy())
        seconds = time.perf_counter() - started
        for position, candidate in enumerate(family):
            model = copy.copy(scored)
            setattr(model, name, candidate.get(name))
            with estimators_code():
                check_parameters(model)
                is_too_many = name == "k" and model.k != "all" and model.k > model.n_features_in_
                output = None if is_too_many else model.transform(X)
            if is_too_many:  # the plain fit warns
                yield Declined("k exceeds the number of features")
            else:
                yield SharedFit(position, model, seconds, output=output)
