import argparse
import json
import logging

from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import foldpar
from churn.config import CFG
from churn.training import fit_and_score, train


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("executor")
    parser.add_argument("--penalty", type=float)
    arguments = parser.parse_args()
    CFG.penalty = arguments.penalty
    X, y = load_diabetes(return_X_y=True)
    loop = [fit_and_score(X[a], y[a], X[b], y[b]) for a, b in KFold(3).split(X)]
    logging.basicConfig(level=logging.INFO, format="%(name)s says %(message)s")
    options = {"cv": KFold(3), "error_score": "raise", "executor": arguments.executor}
    result = foldpar.run_folds(train, X, y, **options)
    print(json.dumps({"loop": loop, "folds": list(result["test_score"]), **result.folds[0].kept}))
