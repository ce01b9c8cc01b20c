"""`race=True` beside the full search and `HalvingGridSearchCV`, at 10 folds.

The rule's constants were chosen on other searches than these.
"""

import time
import warnings

import numpy as np
from lightgbm import LGBMClassifier
from mlxtend.data import autompg_data, boston_housing_data
from sklearn import datasets, ensemble, model_selection
from sklearn.base import is_classifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import ComplementNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

import foldpar
from common import docstrings, main, mnist, show, target


def searches():
    digits, cancer = (
        load(return_X_y=True) for load in (datasets.load_digits, datasets.load_breast_cancer)
    )
    cars, texts, (X, y) = autompg_data(), docstrings(), mnist()
    scaled = [("scale", StandardScaler())]
    return {
        "SVC, digits": (
            SVC(),
            {"C": np.logspace(-2, 3, 6), "gamma": np.logspace(-5, -2, 6)},
            digits,
        ),
        "tree, digits": (
            DecisionTreeClassifier(random_state=0),
            {
                "max_depth": [3, 5, 7, 10, 14],
                "min_samples_leaf": [1, 3, 10],
                "criterion": ["gini", "entropy"],
            },
            digits,
        ),
        "neighbours, MNIST": (
            KNeighborsClassifier(),
            {"n_neighbors": range(1, 46, 3), "weights": ["uniform", "distance"]},
            (X[::2], y[::2]),
        ),
        "LightGBM, cancer": (
            LGBMClassifier(n_estimators=50, n_jobs=1, verbose=-1),
            {
                "learning_rate": [0.01, 0.03, 0.1, 0.3],
                "num_leaves": [2, 4, 16],
                "min_child_samples": [5, 20, 80],
            },
            cancer,
        ),
        "SGD, cancer": (
            Pipeline([*scaled, ("m", SGDClassifier(random_state=0))]),
            {
                "m__alpha": np.logspace(-5, 1, 8),
                "m__loss": ["hinge", "log_loss"],
                "m__penalty": ["l1", "l2"],
            },
            cancer,
        ),
        "forest, housing": (
            ensemble.RandomForestRegressor(20, random_state=0),
            {
                "max_features": [1, 3, 6, 13],
                "min_samples_leaf": [1, 3, 8, 20],
                "max_depth": [4, None],
            },
            boston_housing_data(),
        ),
        "SVR, cars": (
            Pipeline([*scaled, ("m", SVR())]),
            {"m__C": np.logspace(-1, 2, 6), "m__gamma": np.logspace(-3, 0, 6)},
            (cars[0][:, :-1], cars[1]),
        ),
        "naive Bayes, text": (
            Pipeline([("t", TfidfTransformer()), ("m", ComplementNB())]),
            {
                "m__alpha": np.logspace(-3, 1, 8),
                "m__norm": [False, True],
                "t__use_idf": [False, True],
            },
            (CountVectorizer().fit_transform(texts[0]), np.array(texts[1])),
        ),
    }


def timed(search, data):
    started = time.perf_counter()
    return search.fit(*data), time.perf_counter() - started


def race():
    warnings.simplefilter("ignore")
    rows, shares, losses = [], [], []
    for name, (model, grid, data) in searches().items():
        kind = model_selection.StratifiedKFold if is_classifier(model) else model_selection.KFold
        options = {"cv": kind(10, shuffle=True, random_state=7), "refit": False}
        contenders = [
            foldpar.GridSearchCV(model, grid, **options, executor="local"),
            foldpar.GridSearchCV(model, grid, **options, executor="local", race=True),
            model_selection.HalvingGridSearchCV(model, grid, **options, n_jobs=-1, random_state=0),
        ]
        for each in contenders[1:]:
            each.fit(*data)  # so that both kinds of worker are warm
        (full, *others), seconds = zip(*(timed(each, data) for each in contenders), strict=True)
        means, params = full.cv_results_["mean_test_score"], full.cv_results_["params"]
        lost = [full.best_score_ - means[params.index(each.best_params_)] for each in others]
        shares.append(others[0].result().run.n_fits / full.result().run.n_fits)
        losses.append(lost[0])
        times = (f"{each:.1f}" for each in seconds)
        rows.append(
            [name, str(len(params)), f"{shares[-1]:.0%}", *(f"{each:.4f}" for each in lost), *times]
        )
    header = [
        "",
        "settings",
        "fits run",
        "score lost",
        "by halving",
        "full s",
        "race s",
        "halving s",
    ]
    show("Racing", header, rows)
    target("mean share of the fits run", np.mean(shares), at_most=0.5)
    target("largest score lost, in thousandths", 1000 * max(losses), at_most=2)


if __name__ == "__main__":
    main(race)
