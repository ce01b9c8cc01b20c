"""The quick forms of metrics give scikit-learn's very floats."""

import warnings

import numpy as np
import pytest
from sklearn.metrics import get_scorer

from foldpar.internals.sklearn import metric_of
from foldpar.tasks.metrics import has_quick_form, quickly

BY_CLASS = [a + b for a in ("f1", "precision", "recall") for b in ("", "_macro", "_weighted")]
LABELS = [[0, 1], [1, 2], [-1.0, 1.0], [False, True], ["no", "yes"], [0, 1, 2], [0.5, 1.5]]


@pytest.mark.parametrize("name", [*BY_CLASS, "balanced_accuracy", "roc_auc", "neg_log_loss"])
def test_a_quick_metric_is_scikit_learns_or_leaves_it_to_scikit_learn(name):
    metric, _, keywords, methods = metric_of(get_scorer(name))
    assert has_quick_form(metric, keywords)
    draw, n_quick = np.random.default_rng(0), 0
    for labels in LABELS * 8:
        truth, guess = draw.choice(labels, (2, draw.choice([2, 5, 30, 300])))
        if methods != ("predict",):
            guess = (
                draw.random(len(truth)).round(draw.choice([1, 9])).astype(draw.choice(["f4", "f8"]))
            )
        if (value := quickly(metric, truth, guess, keywords)) is not None:
            with warnings.catch_warnings(action="error"):
                assert value == metric(truth, guess, **keywords)
            n_quick += 1
    assert n_quick > 10
