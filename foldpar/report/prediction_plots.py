"""Pictures of out-of-fold predictions, by scikit-learn's displays. Each returns its axes."""

from typing import Any

import numpy as np
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay, RocCurveDisplay

from foldpar.report.canvas import GREY, axes, label, legend

_MOST_COUNTED = 20  # classes; beyond, the cells have no numbers


def plot_confusion(ax: Any, title: str, truth: Any, guesses: Any, **options: Any) -> Any:
    ax, classes = axes(ax, f"{title}, out of fold", "", "", 5.5), np.union1d(truth, guesses)
    names = [label(each, 20) for each in classes]
    usual = {
        "display_labels": names,
        "cmap": "Blues",
        "include_values": len(classes) <= _MOST_COUNTED,
        "xticks_rotation": "vertical" if sum(map(len, names)) > 45 else "horizontal",
    }
    ConfusionMatrixDisplay.from_predictions(truth, guesses, ax=ax, **usual | options)
    return ax


def plot_roc(ax: Any, title: str, truth: Any, by_class: dict[Any, Any], **options: Any) -> Any:
    ax = axes(ax, f"{title}, out of fold", "", "", 5.5)
    for name, scores in by_class.items():
        RocCurveDisplay.from_predictions(truth == name, scores, name=_name(name), ax=ax, **options)
    ax.plot([0, 1], [0, 1], ":", color=GREY, label="chance")
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    legend(ax)
    return ax


def plot_calibration(
    ax: Any, title: str, truth: Any, by_class: dict[Any, Any], **options: Any
) -> Any:
    ax = axes(ax, f"{title}, out of fold", "", "", 5.5)
    for name, chances in by_class.items():
        CalibrationDisplay.from_predictions(
            truth == name, chances, name=_name(name), ax=ax, **options
        )
    ax.set(xlabel="predicted probability", ylabel="share that are of the class")
    legend(ax)
    return ax


def plot_residuals(ax: Any, title: str, truth: Any, guesses: Any, **options: Any) -> Any:
    ax = axes(ax, f"{title}, out of fold", "", "")
    usual = {"random_state": 0, "scatter_kwargs": {"s": 12, "alpha": 0.6}}
    PredictionErrorDisplay.from_predictions(truth, guesses, ax=ax, **usual | options)
    return ax


def _name(of_class: Any) -> str:
    return f"class {label(of_class, 20)}"
