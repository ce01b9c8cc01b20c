"""How the cross-validation loss's bias and spread change as K goes from 2 to n.

The model is a normal mean with a normal prior, whose expected generalisation loss is known
exactly. Saves cross_validation_loss.png.
"""

import numpy as np
from matplotlib import pyplot
from sklearn.base import BaseEstimator

import foldpar

N_ROWS, N_DATA_SETS = 12, 300


class NormalMean(BaseEstimator):
    """Rows are N(w, 1), and the prior of w is N(0, 1)."""

    def fit(self, X, y=None):
        self.variance_ = 1 / (1 + len(X))
        self.mean_ = self.variance_ * X.sum()
        return self

    def score_samples(self, X):
        spread = 1 + self.variance_
        return -0.5 * (np.log(2 * np.pi * spread) + (X - self.mean_) ** 2 / spread)


def expected_loss(n_rows):
    """Of a model fitted on so many rows from N(1, 1)."""
    variance = 1 / (1 + n_rows)
    error = 1 + n_rows * variance**2 + variance**2
    return 0.5 * np.log(2 * np.pi * (1 + variance)) + error / (2 * (1 + variance))


def loss(X, n_folds):
    options = {"scoring": foldpar.log_predictive_density, "n_jobs": 1}
    return -foldpar.cross_validate(NormalMean(), X, cv=n_folds, **options).mean


data_sets = np.random.default_rng(0).normal(1, 1, (N_DATA_SETS, N_ROWS))
counts = np.array([2, 3, 4, 6, 12])
losses = np.array([[loss(X, count) for count in counts] for X in data_sets])
exact = expected_loss(N_ROWS - N_ROWS // counts) - expected_loss(N_ROWS)
# Measured against leave-one-out on the same data, whose own bias is known: far less noisy.
measured = (losses - losses[:, -1:]).mean(axis=0) + exact[-1]

figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
left.plot(counts, exact, label="exact")
left.plot(counts, measured, "o", label="simulated")
left.set(title="Bias", xlabel="K", xticks=counts, ylim=(0, None))
left.legend()
right.plot(counts, losses.std(axis=0), "o-")
right.set(title="Standard deviation over data sets", xlabel="K", xticks=counts, ylim=(0, None))
figure.savefig("cross_validation_loss.png")
print(f"Bias {measured[0]:.3f} at K=2, {measured[-1]:.3f} at K=n. Saved cross_validation_loss.png.")
