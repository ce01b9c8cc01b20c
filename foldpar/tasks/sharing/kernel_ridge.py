"""Kernel ridge: one kernel matrix for every alpha."""

import functools
import time
from collections.abc import Iterator
from typing import Any

from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.validation import validate_data

from foldpar.sklearn_private import check_parameters
from foldpar.tasks.sharing.rule import (
    Inputs,
    Reading,
    Rule,
    Spec,
    fits_in_memory,
    is_amount,
    is_exactly,
)


class KernelRidges(Rule):
    varies = frozenset({"alpha"})
    divisible = True

    def accepts(self, spec: Spec) -> bool:
        return (
            is_exactly(spec, "sklearn.kernel_ridge", "KernelRidge")
            and is_amount(spec.get("alpha"))
            and isinstance(spec.get("kernel"), str)
            and spec.get("kernel") != "precomputed"
        )

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        started = time.perf_counter()
        shape = specs[0].build()
        check_parameters(shape)
        check = functools.partial(validate_data, shape, accept_sparse=("csr", "csc"))
        X = check(inputs.X.values)
        if not fits_in_memory(16 * X.shape[0] ** 2):
            return
        options = {name: getattr(shape, name) for name in ("gamma", "degree", "coef0")}
        kernel = functools.partial(
            pairwise_kernels, metric=shape.kernel, filter_params=True, **options
        )
        training = kernel(X)
        prepared = time.perf_counter() - started

        @functools.cache
        def against_training(part: str) -> Any:
            return kernel(check(inputs.queries[part].values, reset=False), X)

        def respond(model: Any, part: str, _: str) -> Any:
            return model.predict(against_training(part))

        for position, spec in enumerate(specs):
            started = time.perf_counter()
            model = spec.build(kernel="precomputed")
            model.fit(training, inputs.y.copy(), **inputs.fit_params)
            seconds = prepared + time.perf_counter() - started
            yield Reading(position, model, seconds, respond=functools.partial(respond, model))
