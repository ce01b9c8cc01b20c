"""Tune over a conditional space with Optuna. Trials overlap, and hopeless ones stop early."""

from sklearn.datasets import load_digits
from sklearn.svm import SVC

from foldpar import OptunaSearchCV, StratifiedKFold

X, y = load_digits(return_X_y=True)


def space(trial):
    params = {"kernel": trial.suggest_categorical("kernel", ["rbf", "poly"])}
    if params["kernel"] == "rbf":
        params["gamma"] = trial.suggest_float("gamma", 1e-5, 1e-2, log=True)
    else:
        params["degree"] = trial.suggest_int("degree", 2, 5)
    return params | {"C": trial.suggest_float("C", 0.01, 100, log=True)}


folds = StratifiedKFold(10, shuffle=True, random_state=0)
search = OptunaSearchCV(SVC(), space, cv=folds, n_trials=30, random_state=0).fit(X, y)
print(search.report())
