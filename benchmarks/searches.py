"""Searches with shared work, against the faster of warm scikit-learn and dask-ml."""

import contextlib
import importlib.util
import statistics

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import datasets, ensemble
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

from common import docstrings, main, mnist, ratio, show, target
from foldpar.bench import sides
from foldpar.bench.sides import Workload
from foldpar.bench.timing import measure

FIVE, TEN = (KFold(each, shuffle=True, random_state=0) for each in (5, 10))
SIZES = [25, 50, 100, 150, 200]
WEIGHTS = ["uniform", "distance"]
PENALTY = "alpha" if "alpha" in LogisticRegression().get_params() else "C"


def pipeline(**steps):
    return Pipeline(list(steps.items()))


def headline_searches():
    X, y = mnist()
    digits = datasets.load_digits(return_X_y=True)
    table = datasets.make_friedman1(8645, 12, noise=1, random_state=0)
    tall = datasets.make_regression(100_000, 200, noise=10, random_state=0)
    logistic = LogisticRegression(max_iter=300)
    return {
        "scaler, PCA, logistic": Workload(
            pipeline(scale=StandardScaler(), pca=PCA(random_state=0), model=logistic),
            *(X, y, FIVE),
            {"pca__n_components": [20, 40], f"model__{PENALTY}": np.logspace(-4, 0, 5)},
        ),
        "gradient boosting": Workload(
            ensemble.GradientBoostingRegressor(random_state=0),
            *(table[0].round(1), table[1], FIVE),
            {"n_estimators": SIZES, "learning_rate": [0.05, 0.1]},
        ),
        "random forest": Workload(
            ensemble.RandomForestClassifier(random_state=0),
            *(*digits, FIVE),
            {"n_estimators": SIZES, "max_features": ["sqrt", "log2"]},
        ),
        "nearest neighbours": Workload(
            KNeighborsClassifier(), X, y, FIVE, {"n_neighbors": range(1, 16), "weights": WEIGHTS}
        ),
        "RBF SVC": Workload(
            SVC(), X[::2], y[::2], FIVE, {"C": [0.3, 1, 3, 10, 30], "gamma": ["scale", 0.01]}
        ),
        "ridge": Workload(Ridge(), *tall, TEN, {"alpha": np.logspace(-3, 3, 20)}),
        "text pipeline": Workload(
            pipeline(words=TfidfVectorizer(), model=MultinomialNB()),
            *(*docstrings(), FIVE),
            {"words__ngram_range": [(1, 1), (1, 2)], "model__alpha": np.logspace(-3, 0, 5)},
        ),
        "LightGBM": Workload(
            LGBMRegressor(n_jobs=1, verbose=-1),
            *(*table, FIVE),
            {"n_estimators": SIZES, "num_leaves": [15, 31]},
        ),
    }


def other_searches():
    binary = datasets.make_classification(4000, 40, n_informative=12, flip_y=0.05, random_state=1)
    curved = datasets.make_friedman1(2000, noise=1, random_state=1)
    blobs = datasets.make_blobs(8000, centers=[[0, 0], [9, 9]], random_state=1)
    digits, several = datasets.load_digits(return_X_y=True), ["roc_auc", "f1", "accuracy"]
    trees = ensemble.ExtraTreesClassifier(random_state=0)
    return {
        "selector, extra trees; 3 metrics": Workload(
            pipeline(scale=StandardScaler(), pick=SelectKBest(), trees=trees),
            *(*binary, FIVE),
            {"pick__k": [10, 20], "trees__n_estimators": [10, 20, 40, 80]},
            several,
        ),
        "histogram boosting; AUC": Workload(
            ensemble.HistGradientBoostingClassifier(),
            *(*binary, FIVE, {"max_iter": [20, 40, 60, 80, 100]}, "roc_auc"),
        ),
        "LightGBM; 3 metrics": Workload(
            LGBMClassifier(n_jobs=1, verbose=-1),
            *(*binary, FIVE, {"n_estimators": [20, 40, 60, 80, 100]}, several),
        ),
        "neighbours; 3 metrics": Workload(
            KNeighborsClassifier(), *binary, FIVE, {"n_neighbors": range(1, 60, 3)}, several
        ),
        "neighbours with ties (digits)": Workload(
            KNeighborsClassifier(), *digits, FIVE, {"n_neighbors": range(1, 21), "weights": WEIGHTS}
        ),
        "neighbours, regression": Workload(
            KNeighborsRegressor(), *curved, FIVE, {"n_neighbors": range(1, 21), "p": [1, 2]}
        ),
        "SVC; AUC": Workload(
            SVC(), *binary, FIVE, {"C": [0.1, 1, 10], "gamma": [0.003, 0.01]}, "roc_auc"
        ),
        "SVC, easy and narrow": Workload(SVC(), *blobs, FIVE, {"C": [1, 10, 100, 1000]}),
        "SVR": Workload(SVR(), *curved, FIVE, {"C": [1, 3, 10], "epsilon": [0.1, 0.5, 1]}),
        "exact PCA, ridge classes; AUC": Workload(
            pipeline(pca=PCA(), model=RidgeClassifier()),
            *(*binary, FIVE),
            {"pca__n_components": [5, 10, 20, 30], "model__alpha": np.logspace(-1, 4, 6)},
            "roc_auc",
        ),
    }


def with_dask_ml(job):
    @contextlib.contextmanager
    def side():
        from dask_ml import model_selection

        with sides.dask_client():
            yield lambda: job(model_selection, iid=False)

    return side


def time_all(title, jobs, *, dask_ml):
    rows, ratios = [], []
    for name, job in jobs.items():
        peers = {"scikit-learn": measure(sides.with_sklearn(job, -1))}
        if dask_ml and job.grid and importlib.util.find_spec("dask_ml"):
            peers["dask-ml"] = measure(with_dask_ml(job))
        ours = measure(sides.with_foldpar(job))
        on_dask = measure(sides.with_foldpar_on_dask(job))
        fastest = min(each.warm for each in peers.values())
        for each in (ours, on_dask):
            ratio(peers["scikit-learn"], each)
        ratios.append(fastest / ours.warm)
        timings = (peers["scikit-learn"], peers.get("dask-ml"), ours, on_dask)
        rows.append([name, *(f"{t.warm:.2f}" if t else "" for t in timings), f"{ratios[-1]:.1f}x"])
        print(*rows[-1], flush=True)
    show(title, ["warm seconds", "scikit-learn", "dask-ml", "foldpar", "on Dask", "ratio"], rows)
    return ratios


def headline():
    ratios = time_all("Searches", headline_searches(), dask_ml=True)
    target("geometric mean of the searches", statistics.geometric_mean(ratios), at_least=5)
    target("the least of them", min(ratios), at_least=2)


def extremes():
    linear = datasets.make_regression(3000, 20, noise=10, random_state=0)
    grid = {"max_depth": [4, 8, 12, 16, None], "min_samples_leaf": [1, 5]}
    jobs = {
        "leave-one-out ridge": Workload(
            Ridge(), *linear, LeaveOneOut(), None, "neg_mean_squared_error"
        ),
        "nothing to share (one tree)": Workload(
            DecisionTreeClassifier(random_state=0), *mnist(), FIVE, grid
        ),
    }
    closed_form, unshared = time_all("The best and the worst case", jobs, dask_ml=True)
    target("leave-one-out ridge", closed_form, at_least=10)
    target("nothing to share", unshared, at_least=0.95)


def others():
    ratios = time_all("Other grids, data and metrics", other_searches(), dask_ml=False)
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.1f}x")
    target("the least of the others", min(ratios), at_least=0.95)


if __name__ == "__main__":
    main(headline, extremes, others)
