"""The loop of a competition: three boosters, out-of-fold probabilities, a blend, a submission."""

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.optimize import nnls
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

import foldpar

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = X.rename(columns=lambda name: name.replace(" ", "_"))
X["size"] = pd.qcut(X.pop("mean_area"), 3, ["small", "medium", "large"])
X_train, X_test, y_train, _ = foldpar.train_test_split(X, y, stratify=y, random_state=0)

boosters = {
    "LightGBM": LGBMClassifier(n_estimators=500, verbose=-1),
    "XGBoost": XGBClassifier(n_estimators=500, enable_categorical=True),
    "CatBoost": CatBoostClassifier(iterations=200, depth=4, cat_features=["size"]),
}
results = {
    name: foldpar.cross_validate(
        foldpar.EarlyStoppingEstimator(booster, validation_size=0.2, patience=20),
        X_train,
        y_train,
        cv=foldpar.StratifiedKFold(5, shuffle=True, random_state=0),
        scoring="roc_auc",
        return_estimator=True,
        return_predictions="predict_proba",
    )
    for name, booster in boosters.items()
}
print(foldpar.compare(results), end="\n\n")
print(results["CatBoost"].feature_importances().head(3).round(1), end="\n\n")

out_of_fold = pd.DataFrame({name: each.predictions.to_frame()[1] for name, each in results.items()})
weights = nnls(out_of_fold, y_train)[0]
weights /= weights.sum()
# The weights were fitted to these very predictions, so the blend's score is a little too good.
scores = out_of_fold.assign(blend=out_of_fold @ weights).apply(lambda p: roc_auc_score(y_train, p))
print(scores.round(4).to_string())

chances = np.column_stack([each.predict_proba(X_test)[:, 1] for each in results.values()])
pd.Series(chances @ weights, X_test.index, name="target").to_csv("submission.csv", index_label="id")
print("Wrote submission.csv")
