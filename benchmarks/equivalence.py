"""Simulated: how far `share_work="equivalent"` moves a score, beside how far another seed does."""

import numpy as np
from sklearn import datasets
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import foldpar
from common import main, show, target

N_SEEDS = 40
GRID = {"max_depth": [2, 4, 8, None], "min_samples_split": [2, 10, 30]}


def mean_scores(model, rows, scoring, share_work):
    """Seeds by candidates, less the loosest, which is exact either way."""
    executor, found = foldpar.Executor(share_work=share_work), []
    for seed in range(N_SEEDS):
        model.set_params(random_state=seed)
        search = foldpar.GridSearchCV(
            model, GRID, cv=3, scoring=scoring, refit=False, executor=executor
        )
        found.append(search.fit(*rows).cv_results_["mean_test_score"])
    loosest = search.cv_results_["params"].index({"max_depth": None, "min_samples_split": 2})
    return np.delete(found, loosest, axis=1)


def trees():
    cancer, diabetes = (
        f(return_X_y=True) for f in (datasets.load_breast_cancer, datasets.load_diabetes)
    )
    pixels, digit = datasets.load_digits(return_X_y=True)
    cases = {
        "forest, cancer; AUC": (RandomForestClassifier(20), cancer, "roc_auc"),
        "forest, diabetes; R²": (RandomForestRegressor(20, max_features=3), diabetes, "r2"),
        "extra trees, digits; accuracy": (
            ExtraTreesClassifier(20),
            (pixels[:900], digit[:900]),
            None,
        ),
        "one tree, diabetes; R²": (DecisionTreeRegressor(max_features=3), diabetes, "r2"),
    }
    rows = []
    for name, case in cases.items():
        exact, equivalent = (mean_scores(*case, each) for each in (True, "equivalent"))
        moved = equivalent - exact
        by_cut, by_seed = np.sqrt(np.mean(moved**2)), np.sqrt(2 * exact.var(axis=0, ddof=1).mean())
        bias, error = moved.mean(), moved.mean(axis=1).std(ddof=1) / np.sqrt(N_SEEDS)
        rows.append([name, f"{by_cut:.4f}", f"{by_seed:.4f}", f"{bias:+.4f} ± {error:.4f}"])
        target(f"{name}: over another seed", by_cut / by_seed, at_most=1.1)
        target(f"{name}: bias in standard errors", abs(bias) / error, at_most=3)
    show("Root mean square change", ["", "equivalent", "another seed", "mean change"], rows)


if __name__ == "__main__":
    main(trees)
