"""What a linear model predicts, with the rows checked once for all candidates."""

from typing import Any

from sklearn.utils.validation import validate_data

from foldpar.tasks.data import Table


class LinearResponses:
    def __init__(self, queries: dict[str, Table]) -> None:
        self._queries, self._checked = queries, dict[str, Any]()

    def __call__(self, model: Any, coef: Any, intercept: Any, part: str, method: str) -> Any:
        """Of `predict` or `decision_function`."""
        if part not in self._checked:
            X = self._queries[part].values
            self._checked[part] = validate_data(model, X, accept_sparse="csr", reset=False)
        scores = self._checked[part] @ coef.T + intercept
        if not hasattr(model, "classes_"):
            return scores
        scores = scores.ravel() if scores.shape[1:] == (1,) else scores
        if method != "predict":
            return scores
        return model.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]
