"""Simulated: how often a nominal 95% interval covers the true expected error."""

import numpy as np
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, RepeatedKFold

import foldpar
from common import main, show, target

N_ROWS, N_DATA_SETS = 100, 300


def draw(generator, n_rows):
    X = generator.normal(size=(n_rows, 5))
    return X, X[:, 0] + 0.5 * X[:, 1] + generator.normal(size=n_rows)


def expected_error(model, generator):
    """Of a model fitted on N_ROWS fresh rows."""
    tests = (draw(generator, 2000) for _ in range(400))
    return np.mean(
        [np.mean((model.fit(*draw(generator, N_ROWS)).predict(X) - y) ** 2) for X, y in tests]
    )


def coverage():
    generator, rows = np.random.default_rng(0), []
    models = {"linear": LinearRegression(), "forest": RandomForestRegressor(10, min_samples_leaf=3)}
    splitters = {
        "10-fold": KFold(10, shuffle=True),
        "5 x 10-fold": RepeatedKFold(n_splits=10, n_repeats=5),
    }
    np.random.seed(0)
    for name, model in models.items():
        truth = -expected_error(model, generator)
        for scheme, cv in splitters.items():
            hits = []
            for _ in range(N_DATA_SETS):
                data = draw(generator, N_ROWS)
                found = foldpar.cross_validate(
                    model, *data, cv=cv, scoring="neg_mean_squared_error"
                )
                n_folds = len(found.folds)
                naive = stats.t.interval(0.95, n_folds - 1, found.mean, found.std / n_folds**0.5)
                hits.append([low <= truth <= high for low, high in (found.interval(), naive)])
            ours, theirs = np.mean(hits, axis=0)
            rows.append([f"{name}, {scheme}", f"{ours:.0%}", f"{theirs:.0%}"])
            target(f"coverage: {name}, {scheme}", ours, at_least=0.9)
    show(f"Coverage in {N_DATA_SETS} simulated data sets", ["", "foldpar", "naive"], rows)


if __name__ == "__main__":
    main(coverage)
