"""The calls whose checkpoint and results foldpar 0.1.0 wrote into this folder.

Run as a script, it writes the files. The tests import it to make the same calls again.
"""

import dataclasses
import functools
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import foldpar

X = np.arange(180.0).reshape(60, 3) ** 2 % 17
TARGETS = X @ [1.0, -2.0, 0.5] + np.arange(60) % 7
CLASSES = (np.median(TARGETS) < TARGETS).astype(int)


def into(folder, **options):
    return foldpar.Executor("serial", checkpoint=folder, progress=False, **options)


def estimator(folder):
    return foldpar.cross_validate(
        make_pipeline(StandardScaler(), GaussianNB()),
        X,
        CLASSES,
        cv=3,
        scoring=["accuracy", "roc_auc"],
        params={"gaussiannb__sample_weight": 1.0 + np.arange(60) % 2},
        return_estimator=True,
        return_predictions="predict_proba",
        executor=into(folder, random_state=0),
    )


def unseeded(folder):
    model, cv = DecisionTreeClassifier(max_features=1), KFold(3, shuffle=True)
    return foldpar.cross_validate(model, X, CLASSES, cv=cv, executor=into(folder))


def search(folder):
    executor = into(folder, random_state=0)
    grid = {"alpha": [0.1, 10, 1000]}
    return foldpar.GridSearchCV(Ridge(), grid, cv=3, executor=executor).fit(X, TARGETS)


def nested(folder):
    inner = foldpar.GridSearchCV(Ridge(), {"alpha": [0.1, 1000]}, cv=foldpar.Holdout(0.3, 0))
    options = {"cv": 3, "return_estimator": True, "executor": into(folder, random_state=0)}
    return foldpar.cross_validate(inner, X, TARGETS, **options)


def comparison(folder):
    models = {"bayes": GaussianNB(), "linear": LogisticRegression()}
    executor = into(folder, random_state=0)
    return foldpar.compare(models, X, CLASSES, cv=4, rope=0.01, executor=executor)


@dataclasses.dataclass
class Epoch:
    loss: float


@functools.cache
def hundred():
    return 100


def train(fold):
    index = fold.index

    class Local:
        def value(self):
            return index + hundred() + len(np.zeros(1))

    fold.keep(weights=np.arange(3.0) + index, epoch=Epoch(index / 2), local=Local())
    fold.keep(double=lambda value: 2 * value)
    return {"gain": index, "rows": len(fold.X_test)}


def function(folder):
    return foldpar.run_folds(train, X, cv=3, executor=into(folder, random_state=0))


def tune(fold):
    if fold.params["rate"] == 0:
        raise ArithmeticError("no progress")
    fold.keep(weights=np.arange(3.0) + fold.index)
    return fold.index + fold.params["rate"]


def function_search(folder):
    executor = into(folder, random_state=0)
    return foldpar.search_folds(tune, {"rate": [0, 1, 2]}, X, cv=3, executor=executor)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    function(folder)
    calls = (estimator, unseeded, search, nested, comparison, function_search)
    saved = {call.__name__: call(folder) for call in calls}
    saved["executor"] = into("runs", retries=3, on_fold=lambda fold: fold + hundred())
    (folder / "saved.pickle").write_bytes(pickle.dumps(saved))
    joblib.dump(saved["search"], folder / "search.joblib")
