"""The private names of scikit-learn's trees: what `fit` does around the compiled builder."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.ensemble._forest import _generate_sample_indices
from sklearn.tree import _classes, _tree
from sklearn.utils import check_array, compute_sample_weight
from sklearn.utils.validation import _check_sample_weight

CRITERIA = frozenset({*_classes.CRITERIA_CLF, *_classes.CRITERIA_REG})
NO_LIMIT = int(np.iinfo(np.int32).max)  # of depths and of seeds


class Growth(NamedTuple):
    """What decides a tree's splits, but for its limits. Shares of rows are resolved to counts."""

    criterion: str
    max_features: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    splitter: str


class Limits(NamedTuple):
    """A node is split only above this depth, and with at least this many rows."""

    depth: int
    rows: int


class Draw(NamedTuple):
    """All that is random in one tree."""

    weights: np.ndarray | None
    seed: int

    def randint(self, *_: int) -> int:
        """Stands in for the generator, which the splitter asks for one number."""
        return self.seed


def count_of_features(max_features: Any, n_features: int) -> int:
    if isinstance(max_features, numbers.Integral):
        return int(max_features)
    if isinstance(max_features, str):
        return max(1, int({"sqrt": np.sqrt, "log2": np.log2}[max_features](n_features)))
    return n_features if max_features is None else max(1, int(max_features * n_features))


class TreeBuilder:
    """Grows trees like those of a forest or a tree whose fit has checked these rows."""

    def __init__(self, model: Any, X: Any, y: Any, weights: Any) -> None:
        self.model, self.is_forest = model, hasattr(model, "estimators_")
        self._member = model.estimators_[0] if self.is_forest else model
        self._X = check_array(X, accept_sparse="csc", dtype=np.float32, ensure_all_finite=False)
        if sparse.issparse(self._X):
            self._X = self._X.sorted_indices()
        self.n_rows, self._n_features = self._X.shape
        self._missing = self._member._compute_missing_values_in_feature_mask(self._X)
        labels = encoded = np.asarray(y).reshape(self.n_rows, -1)
        if hasattr(model, "classes_"):
            encoded = np.column_stack([np.unique(e, return_inverse=True)[1] for e in labels.T])
        self._y = np.ascontiguousarray(encoded, dtype=np.float64)
        self._weights = model._sample_weight if self.is_forest else self._weighed(labels, weights)
        self._shape = self._member.tree_.__reduce__()[1]
        self.values_per_row = self._member.tree_.value[0].size

    def _weighed(self, labels: np.ndarray, weights: Any) -> Any:
        if weights is not None:
            weights = _check_sample_weight(weights, self._X, dtype=np.float64)
        if getattr(self.model, "class_weight", None) is None:
            return weights
        by_class = compute_sample_weight(self.model.class_weight, labels)
        return by_class if weights is None else weights * by_class

    def checked(self, X: Any) -> Any:
        """Rows to predict, as trees take them."""
        return self.model._validate_X_predict(X, *() if self.is_forest else (True,))

    def _rows(self, number: Any) -> int:
        return int(
            number if isinstance(number, numbers.Integral) else math.ceil(number * self.n_rows)
        )

    def growth(self, get: Callable[[str], Any]) -> Growth:
        return Growth(
            get("criterion"),
            count_of_features(get("max_features"), self._n_features),
            self._rows(get("min_samples_leaf")),
            get("min_weight_fraction_leaf"),
            get("max_leaf_nodes"),
            get("min_impurity_decrease"),
            get("splitter") or self._member.splitter,
        )

    def limits(self, growth: Growth, max_depth: int | None, min_samples_split: float) -> Limits:
        rows = max(self._rows(min_samples_split), 2 * growth.min_samples_leaf)
        return Limits(NO_LIMIT if max_depth is None else min(max_depth, NO_LIMIT), rows)

    def draw(self, generator: np.random.RandomState, seed: int | None) -> Draw:
        """For a forest's tree with this seed; or for a lone tree, from the generator as it is."""
        weights = self._weights
        if self.is_forest and self.model.bootstrap:
            generator.seed(seed)
            n_drawn = self.model._n_samples_bootstrap
            rows = _generate_sample_indices(generator, self.n_rows, n_drawn, weights)
            weights = np.bincount(rows, minlength=self.n_rows)
            if self.model.class_weight == "balanced_subsample":
                weights = weights * compute_sample_weight("balanced", self._y, indices=rows)
        if self.is_forest:
            generator.seed(seed)
        weights = None if weights is None else np.ascontiguousarray(weights, dtype=np.float64)
        return Draw(weights, generator.randint(0, NO_LIMIT))

    def grow(self, growth: Growth, limits: Limits, draw: Draw) -> Any:
        tree = _tree.Tree(*self._shape)
        if growth.criterion in _classes.CRITERIA_CLF:
            criterion = _classes.CRITERIA_CLF[growth.criterion](tree.n_outputs, self._shape[1])
        else:
            criterion = _classes.CRITERIA_REG[growth.criterion](tree.n_outputs, self.n_rows)
        share = growth.min_weight_fraction_leaf
        weight = share and share * (self.n_rows if draw.weights is None else np.sum(draw.weights))
        leaf = growth.min_samples_leaf, weight
        kinds = _classes.SPARSE_SPLITTERS if sparse.issparse(self._X) else _classes.DENSE_SPLITTERS
        splitter = kinds[growth.splitter](criterion, growth.max_features, *leaf, draw, None)
        settings = splitter, limits.rows, *leaf, limits.depth
        if growth.max_leaf_nodes is None:
            builder = _tree.DepthFirstTreeBuilder(*settings, growth.min_impurity_decrease)
        else:
            most = growth.max_leaf_nodes
            builder = _tree.BestFirstTreeBuilder(*settings, most, growth.min_impurity_decrease)
        builder.build(tree, self._X, self._y, draw.weights, self._missing)
        return tree

    def pruned(self, tree: Any, ccp_alpha: float) -> Any:
        if not ccp_alpha:
            return tree
        pruned = _tree.Tree(*self._shape)
        _tree._build_pruned_tree_ccp(pruned, tree, ccp_alpha)
        return pruned
