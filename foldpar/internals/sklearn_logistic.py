"""The private names of scikit-learn's logistic regression by L-BFGS."""

from typing import Any

import numpy as np
from sklearn._loss.loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.linear_model._logistic import _LOGISTIC_SOLVER_CONVERGENCE_MSG
from sklearn.utils.optimize import _check_optimize_result

LBFGS_OPTIONS = {"maxls": 50, "ftol": 64 * np.finfo(float).eps}


def compiled_loss(n_classes: int) -> Any:
    """Writes each row's loss and gradient into the arrays that it is given."""
    loss = HalfBinomialLoss() if n_classes == 2 else HalfMultinomialLoss(n_classes=n_classes)
    return loss.closs.loss_gradient


def iterations_of(result: Any, max_iter: int) -> int:
    """Warns if it has not converged."""
    advice = _LOGISTIC_SOLVER_CONVERGENCE_MSG
    return int(_check_optimize_result("lbfgs", result, max_iter, extra_warning_msg=advice))
