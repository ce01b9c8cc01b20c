"""Vectorisers: split a fold's documents into tokens once, whichever of them are then kept."""

import functools
import time
from collections.abc import Iterator
from typing import Any

from foldpar.internals.python import overriding
from foldpar.internals.sklearn import counting_once
from foldpar.randomness import generators_mark
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    require,
    require_memory,
    require_settings,
)

_BYTES_PER_CHARACTER = 60  # as a list of short strings, at the worst


class TextRule(Rule):
    package, classes = "sklearn.feature_extraction", ("CountVectorizer", "TfidfVectorizer")
    shares = varies = frozenset(
        (
            "max_df",
            "min_df",
            "max_features",
            "binary",
            "norm",
            "use_idf",
            "smooth_idf",
            "sublinear_tf",
        )
    )
    transforms = gives_models = True
    fit_params = frozenset()

    def check(self, candidate: Candidate) -> None:
        require_settings(candidate, input=("content",), vocabulary=(None,))

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        tokens, counts, counting = _tokens_of_queries(family[0], inputs), list[Any](), 0.0
        for position, candidate in enumerate(family):
            model, started = candidate.build(), time.perf_counter()
            try:
                with estimators_code(), counting_once(model, counts):
                    output = model.fit_transform(inputs.X.copy())
            except Declined as declined:  # no term may be left
                yield declined
                continue
            seconds = time.perf_counter() - started
            counting = counting or seconds
            respond = functools.partial(_transform, model, tokens)
            yield SharedFit(position, model, max(seconds, counting), output, respond)


def _tokens_of_queries(candidate: Candidate, inputs: Inputs) -> dict[str, list[list[str]]]:
    before = generators_mark()
    with estimators_code():
        documents = {part: list(each.copy()) for part, each in inputs.queries.items()}
        n_characters = sum(len(text) for each in documents.values() for text in each)
        require_memory(_BYTES_PER_CHARACTER * n_characters, inputs.n_workers)
        split = candidate.build().build_analyzer()
        tokens = {part: [list(split(text)) for text in each] for part, each in documents.items()}
    require(generators_mark() == before, "it draws random numbers as it transforms")
    return tokens


def _transform(model: Any, tokens: dict[str, list[list[str]]], part: str, _: str) -> Any:
    with overriding(model, "build_analyzer", lambda: iter):
        return model.transform(tokens[part])
