import logging
import os
import subprocess
import sys

import numpy as np
from tqdm import tqdm

from churn import config, models

log = logging.getLogger(__name__)


def fit_and_score(X_train, y_train, X_test, y_test):
    X_train, X_test = X_train.copy(), X_test.copy()
    for feature, weight in tqdm(np.loadtxt(config.CFG.weights, delimiter=",", skiprows=1)):
        X_train[:, int(feature)] *= weight
        X_test[:, int(feature)] *= weight
    log.info("fitting with a penalty of %s", config.CFG.penalty)
    return models.build(config.CFG.model).fit(X_train, y_train).score(X_test, y_test)


def train(fold):
    child = subprocess.run([sys.executable, "-c", "import churn.config"], check=False)
    fold.keep(files=sorted(os.listdir(config.HERE)), child=child.returncode)
    return fit_and_score(fold.X_train, fold.y_train, fold.X_test, fold.y_test)
