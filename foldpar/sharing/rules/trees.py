"""Forests, extra trees and single trees: each distinct tree is grown once."""

from __future__ import annotations

import copy
import functools
import itertools
import numbers
from collections.abc import Hashable, Iterator
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_random_state

from foldpar.internals.sklearn import count_rows
from foldpar.internals.sklearn_trees import CRITERIA, NO_LIMIT, Draw, Growth, Limits, TreeBuilder
from foldpar.sharing.candidate import Candidate, hashable
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_count,
    is_exactly,
    require,
    require_memory,
    require_settings,
)
from foldpar.sharing.rules.tree_growing import Answers, Shape, grow_forests
from foldpar.tasks.scoring import Questions
from foldpar.tasks.threads import threads_for_trees
from foldpar.types import Params

_ROLES = ("Classifier", "Regressor")
_FORESTS = tuple(kind + role for kind in ("RandomForest", "ExtraTrees") for role in _ROLES)
_TREES = tuple(kind + role for kind in ("DecisionTree", "ExtraTree") for role in _ROLES)
_LIMITS = frozenset({"n_estimators", "max_depth", "min_samples_split", "ccp_alpha"})
_SAMPLING = ("bootstrap", "max_samples", "class_weight", "random_state", "oob_score")
_KEPT_DRAWS_BYTES = 2**25
_WORTH_A_REMARK = 2 * 10**6  # rows split in one fold; of the order of a second
_REMARK = (
    'trees whose limits matter were grown apart; share_work="equivalent" would cut them back from '
    "one, in half the time or less"
)


def canonical_tree(candidate: Candidate) -> Candidate:
    leaf, split = candidate.get("min_samples_leaf"), candidate.get("min_samples_split")
    if is_count(leaf) and is_count(split):
        candidate = candidate.changed(min_samples_split=int(max(split, 2 * leaf)))
    is_entropy = candidate.having("criterion", "log_loss")
    return candidate.changed(criterion="entropy") if is_entropy else candidate


def without_out_of_bag_score(candidate: Candidate) -> Params:
    is_valid = candidate.having("oob_score", True) and candidate.having("bootstrap", True)
    return {"oob_score": False} if is_valid and not candidate.get("warm_start") else {}


class TreeRule(Rule):
    varies = frozenset({"n_estimators"})
    shares = _LIMITS.union(Growth._fields, _SAMPLING)
    chunk = "family"

    def applies_to(self, candidate: Candidate) -> bool:
        is_forest = is_exactly(candidate, "sklearn.ensemble", *_FORESTS)
        return is_forest or is_exactly(candidate, "sklearn.tree", *_TREES)

    def skipping(self, candidate: Candidate, questions: Questions) -> Params:
        return without_out_of_bag_score(candidate)

    def canonical(self, candidate: Candidate) -> Candidate:
        return canonical_tree(candidate)

    def check(self, candidate: Candidate) -> None:
        require(candidate.is_valid, "a parameter has a value that it refuses")
        require_settings(candidate, warm_start=(False, None), oob_score=(False, None))
        require_settings(candidate, monotonic_cst=(None,), categorical_features=(None,))
        require_settings(candidate, criterion=tuple(CRITERIA))

    def kin(self, candidate: Candidate) -> Hashable:
        is_logarithm = candidate.having("max_features", "log2")  # mostly the same number
        return (candidate.changed(max_features="sqrt") if is_logarithm else candidate).key(_LIMITS)

    def rank(self, candidate: Candidate) -> tuple[float, ...]:
        """A depth that is never reached is commoner than a split size."""
        return candidate.get("min_samples_split"), -(candidate.get("max_depth") or NO_LIMIT)

    def bases(self, kin: list[Candidate]) -> list[Hashable]:
        """The loosest limits among them."""
        may_cut = [not (each.get("max_leaf_nodes") or each.get("ccp_alpha")) for each in kin]
        cut = list(itertools.compress(kin, may_cut))
        limits = {(each.get("max_depth"), each.get("min_samples_split")) for each in cut}
        if len(limits) < 2:
            return []
        depths, splits = zip(*limits, strict=True)
        counts = [int(each) for each in splits if isinstance(each, numbers.Integral)]
        shares = [float(each) for each in splits if not isinstance(each, numbers.Integral)]
        deepest = None if None in depths else int(max(depths))
        basis = deepest, *(min(each) for each in (counts, shares) if each)
        return [basis if each else None for each in may_cut]

    def is_threaded(self, candidate: Candidate) -> bool:
        return candidate.name in _FORESTS

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> dict[Hashable, _Sample]:
        samples: dict[Hashable, list[Candidate]] = {}
        for each in candidates:
            samples.setdefault(_sampling_of(each), []).append(each)
        return {key: _Sample(each, inputs) for key, each in samples.items()}

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: dict[Hashable, _Sample]
    ) -> Iterator[SharedFit | Declined]:
        sample = prepared[_sampling_of(family[0])]
        for position, candidate in enumerate(family):
            yield sample.fit(candidate)._replace(position=position)
        if sample.is_done:
            del prepared[_sampling_of(family[0])]


def _sampling_of(candidate: Candidate) -> Hashable:
    """Poisson's criterion refuses some targets."""
    values = (candidate.get(name) for name in _SAMPLING)
    return *map(hashable, values), candidate.having("criterion", "poisson")


class _Sample:
    """Candidates whose trees draw the same rows and seeds."""

    def __init__(self, candidates: list[Candidate], inputs: Inputs) -> None:
        self._candidates, self._inputs = candidates, inputs
        self._fits: dict[Hashable, SharedFit] = {}
        self._draws: list[Draw] = []
        self._n_left = len(candidates)
        self._rows_split = self._rows_spared = 0

    @property
    def is_done(self) -> bool:
        return not self._n_left

    def fit(self, candidate: Candidate) -> SharedFit:
        if candidate.key() not in self._fits:
            self._grow_with(candidate)
        self._n_left -= 1
        return self._fits.pop(candidate.key())

    @functools.cached_property
    def _builder(self) -> TreeBuilder:
        """From a fit that splits nothing, in which scikit-learn checks the data."""
        first, (X, y) = self._candidates[0], (self._inputs.X, self._inputs.y)
        size = {"n_estimators": 1, "n_jobs": None} if first.name in _FORESTS else {}
        model = first.build(**size, min_samples_split=NO_LIMIT, random_state=0)
        with estimators_code():
            model.fit(X.copy(), y.copy(), **copy.deepcopy(self._inputs.fit_params))
        return TreeBuilder(model, X.values, y.values, self._inputs.weights)

    @functools.cached_property
    def _queries(self) -> dict[str, Any]:
        with estimators_code():
            return {k: self._builder.checked(X.copy()) for k, X in self._inputs.queries.items()}

    @functools.cached_property
    def _groups(self) -> dict[Hashable, list[Candidate]]:
        groups: dict[Hashable, list[Candidate]] = {}
        for each in self._candidates:
            groups.setdefault((self._builder.growth(each.get), each.basis), []).append(each)
        return groups

    @functools.cached_property
    def _generator(self) -> np.random.RandomState:
        return copy.deepcopy(check_random_state(self._candidates[0].get("random_state")))

    @functools.cached_property
    def _seeds(self) -> list[int | None]:
        if not self._builder.is_forest:
            return [None]
        source = self._candidates[0].get("random_state")
        generator = np.random if source is None else self._generator
        return list(generator.randint(NO_LIMIT, size=max(map(_size, self._candidates))))

    def _each_draw(self) -> Iterator[Draw]:
        is_global = self._candidates[0].get("random_state") is None and not self._builder.is_forest
        generator = check_random_state(None) if is_global else self._generator
        yield from self._draws[:]
        for seed in self._seeds[len(self._draws) :]:
            draw = self._builder.draw(generator, seed)
            if 8 * self._builder.n_rows * len(self._draws) < _KEPT_DRAWS_BYTES:
                self._draws.append(draw)
            yield draw

    def _grow_with(self, candidate: Candidate) -> None:
        builder, growth = self._builder, self._builder.growth(candidate.get)
        group = self._groups[growth, candidate.basis]
        shapes = [_shape(builder, growth, each) for each in group]
        sizes: dict[Shape, set[int]] = {}
        for shape, each in zip(shapes, group, strict=True):
            sizes.setdefault(shape, set()).add(_size(each))
        n_threads = self._n_threads(candidate)
        n_values = builder.values_per_row * sum(map(count_rows, self._queries.values()))
        n_held = len(group) + len(sizes) * (1 + 2 * n_threads)
        require_memory(8 * n_values * n_held, self._inputs.n_workers)
        forests = grow_forests(
            *(builder, growth, sizes, self._each_draw(), self._queries),
            cut_from=_loosest(builder, growth, candidate.basis),
            n_threads=n_threads,
        )
        if not (growth.max_leaf_nodes or any(each.ccp_alpha for each in sizes)):
            self._rows_split += forests.rows_split
            self._rows_spared += forests.rows_split - forests.rows_split_by_loosest
        is_much = self._rows_spared > max(self._rows_split / 2, _WORTH_A_REMARK)
        for shape, each in zip(shapes, group, strict=True):
            self._fits[each.key()] = SharedFit(
                0,
                builder.model,
                forests.seconds[shape] * _size(each),
                respond=functools.partial(
                    _respond, builder.model, forests.means[shape, _size(each)]
                ),
                is_new=each is group[0],
                remark=_REMARK if is_much else None,
            )

    def _n_threads(self, candidate: Candidate) -> int:
        n_jobs = candidate.get("n_jobs")
        allowed = int(joblib.effective_n_jobs(n_jobs)) if n_jobs else self._inputs.n_threads
        return min(allowed, threads_for_trees(self._builder.n_rows), _size(candidate))


def _size(candidate: Candidate) -> int:
    return int(candidate.get("n_estimators") or 1)


def _shape(builder: TreeBuilder, growth: Growth, candidate: Candidate) -> Shape:
    limits = builder.limits(growth, candidate.get("max_depth"), candidate.get("min_samples_split"))
    return Shape(limits, candidate.get("ccp_alpha"))


def _loosest(builder: TreeBuilder, growth: Growth, basis: Any) -> Limits | None:
    return basis and min(builder.limits(growth, basis[0], split) for split in basis[1:])


def _respond(model: Any, means: Answers, part: str, method: str) -> Any:
    mean, is_single = means[part], model.n_outputs_ == 1
    if not hasattr(model, "classes_"):
        return mean[:, 0, 0] if is_single else mean[:, :, 0]
    classes = [model.classes_] if is_single else model.classes_
    answers = [mean[:, output, : len(each)] for output, each in enumerate(classes)]
    if method == "predict":
        labels = [c.take(each.argmax(axis=1)) for c, each in zip(classes, answers, strict=True)]
        return labels[0] if is_single else np.column_stack(labels)
    answers = list(map(np.log, answers)) if method == "predict_log_proba" else answers
    return answers[0] if is_single else answers
