"""Searches that were picked to show each rule, against the faster of scikit-learn and dask-ml."""

import contextlib
import importlib.util
import statistics

import imblearn.pipeline
import numpy as np
from imblearn.over_sampling import SMOTE
from lightgbm import LGBMRegressor
from sklearn import datasets, ensemble
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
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


def best_cases():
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


def composite_searches():
    X, y = datasets.make_classification(3000, 30, n_informative=10, weights=[0.8], random_state=1)
    digits, curved = (
        datasets.load_digits(return_X_y=True),
        datasets.make_friedman1(1500, random_state=1),
    )
    trees = {"n_estimators": [10, 20, 40], "max_depth": [10, 20, None]}
    forest, halves = ensemble.RandomForestRegressor(random_state=0), (slice(10), slice(10, 30))
    branches = [("near", KNNImputer(), halves[0]), ("pca", PCA(random_state=0), halves[1])]
    gappy = np.where(
        (np.random.default_rng(0).random(X.shape) < 0.05) & (np.arange(30) < 10), np.nan, X
    )
    return {
        "SMOTE, forest; a function as scorer": Workload(
            imblearn.pipeline.make_pipeline(
                SMOTE(random_state=0), ensemble.RandomForestClassifier(random_state=0)
            ),
            *(X[:1500], y[:1500], FIVE),
            {f"randomforestclassifier__{name}": values for name, values in trees.items()},
            lambda model, X, y: np.mean(model.predict(X) == y),
        ),
        "column branches, logistic": Workload(
            pipeline(columns=ColumnTransformer(branches), model=LogisticRegression()),
            *(gappy, y, FIVE, {"columns__pca__n_components": [2, 5, 10, 15, 20]}, "roc_auc"),
        ),
        "tokens across min_df and max_df": Workload(
            pipeline(words=TfidfVectorizer(ngram_range=(1, 2)), model=MultinomialNB()),
            *(*docstrings(), FIVE, {"words__min_df": [1, 2, 5], "words__max_df": [0.5, 1.0]}),
        ),
        "one-vs-rest SVC, three kernels": Workload(
            OneVsRestClassifier(SVC()),
            *(
                *digits,
                FIVE,
                {"estimator__kernel": ["linear", "poly", "rbf"], "estimator__C": [1, 10]},
            ),
        ),
        "transformed target, forest": Workload(
            TransformedTargetRegressor(forest, func=np.log1p, inverse_func=np.expm1),
            *(*curved, FIVE, {f"regressor__{name}": values for name, values in trees.items()}),
        ),
        "histogram boosting; AUC": Workload(
            ensemble.HistGradientBoostingClassifier(),
            *(X, y, FIVE, {"max_iter": [20, 40, 60], "learning_rate": [0.05, 0.2]}, "roc_auc"),
        ),
        "neighbours on yes-or-no columns": Workload(
            pipeline(scale=StandardScaler(), model=KNeighborsClassifier()),
            *(X[:, :18] > 0, y, FIVE, {"model__n_neighbors": [3, 5, 7, 9, 11]}),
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


def best():
    ratios = time_all("Best cases", best_cases(), dask_ml=True)
    target("geometric mean of the best cases", statistics.geometric_mean(ratios), at_least=5)
    target("the least of them", min(ratios), at_least=2)


def extremes():
    linear = datasets.make_regression(3000, 20, noise=10, random_state=0)
    grid = {"min_samples_leaf": [1, 2, 3, 5, 8]}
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


def composites():
    ratios = time_all("Inside pipelines and wrappers", composite_searches(), dask_ml=False)
    target("the least of the composites", min(ratios), at_least=1)


if __name__ == "__main__":
    main(best, extremes, composites)
