"""Tables with quirks, and searches on them that are checked against scikit-learn's."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.base import is_classifier
from sklearn.model_selection import _search, _validation

import foldpar
from foldpar.randomness import fold_seed
from foldpar.records import NoScoreError

DTYPES = ("float32", "float16", "int64", "bool")
QUIRKS = ("ties", "constant", "offset", "sparse", "pandas", "fortran", "float32 y", *DTYPES)
QUIRKS += ("missing", "positive")


def data(classifies, quirks=(), seed=0, shape=(90, 6), n_classes=2):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=shape)
    y = X[:, 0] + X[:, 1] * X[:, 2] + generator.normal(size=len(X))
    y = np.argsort(np.argsort(y)) * n_classes // len(y) if classifies else y
    y = y.astype(np.float32) if "float32 y" in quirks else y
    X = np.round(X) if {"ties", "bool"} & set(quirks) else X
    if "constant" in quirks:
        X[:, 3] = 1
    X = np.abs(X) if "positive" in quirks else X
    if "missing" in quirks and not {"int64", "bool"} & set(quirks):
        X[generator.random(shape) < 0.1] = np.nan
    X = X + 1e6 if "offset" in quirks and "float16" not in quirks else X
    X = X.astype(next((each for each in DTYPES if each in quirks), float))
    X = np.asfortranarray(X) if "fortran" in quirks else X
    if "sparse" in quirks and X.dtype != np.float16:
        return sparse.csr_array(X), y
    return pd.DataFrame(X) if "pandas" in quirks else X, y


def search(model, grid, X, y, share_work, backend="serial", fit_params=None, **options):
    executor = foldpar.Executor(backend, share_work=share_work, random_state=0)
    options = {"cv": 3, "refit": False} | options
    return foldpar.GridSearchCV(model, grid, **options, executor=executor).fit(
        X, y, **fit_params or {}
    )


def scikit_learns_scores(model, grid, X, y, fit_params=None, cv=3, backend=None, **options):
    """Each fit and each scoring starts from the split's seed, as the guide says that they do."""
    splits = list(ms.check_cv(cv, y, classifier=is_classifier(model)).split(X, y))
    seeds = itertools.cycle(fold_seed(0, index) for index in range(len(splits)))
    fit_and_score, score, current = _search._fit_and_score, _validation._score, []

    def seeded_fit(*arguments, **keywords):
        current[:] = [next(seeds)]
        np.random.seed(current[0])
        return fit_and_score(*arguments, **keywords)

    def seeded_score(*arguments, **keywords):
        if current:  # the test rows come first
            np.random.seed(current.pop())
        return score(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_search, "_fit_and_score", seeded_fit)
        patch.setattr(_validation, "_score", seeded_score)
        plain = ms.GridSearchCV(model, grid, cv=splits, refit=False, **options)
        return plain.fit(X, y, **fit_params or {}).cv_results_


def shared_run(*arguments, **options):
    """Check the scores against scikit-learn's. Returns how the search went, if it had a score."""
    try:
        expected = scikit_learns_scores(*arguments, **options)
    except ValueError:
        expected = {}
    scores = {key: value for key, value in expected.items() if key.startswith("split")}
    try:
        shared = search(*arguments, share_work=True, **options)
    except NoScoreError:
        assert all(np.isnan(v).all() for k, v in expected.items() if k.startswith("mean_test"))
        return None
    assert scores
    for key, values in scores.items():
        assert_allclose(shared.cv_results_[key], values, rtol=1e-9, atol=1e-9, err_msg=key)
    return shared.result(0).run


def fits_saved(*arguments, **options):
    return shared_run(*arguments, **options).n_saved


def why_not_shared(*arguments, **options):
    run = shared_run(*arguments, **options)
    assert run.n_saved == 0
    return " ".join(run.not_shared)
