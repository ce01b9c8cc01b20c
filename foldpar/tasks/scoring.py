"""Score a fitted model by one or several metrics, asking it each question once."""

from __future__ import annotations

import contextlib
import numbers
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from foldpar.internals.sklearn import calls_score_method, metric_of
from foldpar.project.patches import is_patched
from foldpar.records import Scores
from foldpar.tasks.data import Metadata
from foldpar.tasks.metrics import has_quick_form, quickly
from foldpar.tasks.scorer_code import methods_asked

RESPONSES = frozenset({"predict", "predict_proba", "predict_log_proba", "decision_function"})
_ACCURACY, _R2 = get_scorer("accuracy"), get_scorer("r2")

Questions = frozenset[tuple[str, ...]]  # each is answered by the first of these methods that exists


def methods_for(model: Any, questions: Questions) -> set[str]:
    found = (next((name for name in each if hasattr(model, name)), None) for each in questions)
    return set(filter(None, found))


class Responses:
    """Stands in for a model before a scorer, and remembers its responses for `X`.

    With `respond(method)`, the model is not the candidate's own, and only lends its tags.
    """

    def __init__(self, model: Any, X: Any, respond: Callable[[str], Any] | None = None) -> None:
        self.lender, self.X, self.respond = model, X, respond
        self._given: dict[str, Any] = {}

    @property
    def own_model(self) -> Any:
        assert self.respond is None, "a shared fit must never pass for a candidate's own model"
        return self.lender

    def peek(self, method: str) -> Any:
        """For code that is known not to write into it."""
        if method not in self._given:
            respond = self.respond
            self._given[method] = (
                respond(method) if respond else getattr(self.lender, method)(self.X)
            )
        return self._given[method]

    def to(self, method: str) -> Any:
        return _copy_of(self.peek(method))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.lender)  # for scikit-learn's error messages

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.lender, name)
        if name not in RESPONSES:
            return member

        def respond(_: Any) -> Any:
            return self.to(name)

        respond.__name__ = name
        return respond


def _copy_of(values: Any) -> Any:
    """A metric may write into what it is given."""
    if isinstance(values, list):
        return list(map(_copy_of, values))
    if isinstance(values, np.ndarray):
        return values.copy(order="K")
    is_table = type(values).__module__.startswith(("pandas", "scipy.sparse"))
    return values.copy() if is_table else values


class Metric:
    """One scorer with its metadata."""

    def __init__(self, scorer: Any, params: Metadata) -> None:
        self.scorer, self.params = scorer, params
        parts, self._asked = metric_of(scorer), methods_asked(scorer, RESPONSES)
        self.questions: Questions | None = None  # None if it may inspect the model
        if calls_score_method(scorer):
            self.questions = frozenset({("predict",)})
        elif parts and RESPONSES.issuperset(parts[3]):
            self.questions = frozenset({parts[3]})
        elif self._asked is not None:
            self.questions = frozenset((each,) for each in self._asked)

    @property
    def may_ask_again(self) -> bool:
        return self._asked is not None

    def __call__(self, responses: Responses, y: Any, rows: np.ndarray) -> Any:
        params = self.params.take(rows) if self.params else {}
        scorer = self.scorer
        if y is not None and (responses.respond or not params):
            scorer = underlying_scorer(scorer, responses.lender)
        parts = metric_of(scorer)
        if parts and not params and has_quick_form(parts[0], parts[2]):
            value = quickly(parts[0], y, _one_column(responses, parts[3]), parts[2])
            if value is not None:
                return parts[1] * value
        takes_responses = RESPONSES.issuperset(parts[3]) if parts else bool(responses.respond)
        model = responses if takes_responses and self.questions is not None else responses.own_model
        targets = () if y is None else (_copy_of(y),)
        return scorer(model, responses.X, *targets, **params)


def _one_column(responses: Responses, methods: tuple[str, ...]) -> Any:
    """What a metric gets, if that is labels, values, or the scores of the second of two classes."""
    if methods == ("predict",):
        return responses.peek("predict")
    model = responses.lender
    method = next((each for each in methods if hasattr(model, each)), None)
    classes = getattr(model, "classes_", None)
    if method not in ("decision_function", "predict_proba") or not is_classifier(model):
        return None
    if not isinstance(classes, np.ndarray) or classes.shape != (2,):
        return None
    values = responses.peek(method)
    if method == "decision_function":
        return values
    return values[:, 1] if isinstance(values, np.ndarray) and values.shape[1:] == (2,) else None


def _all_outputs_right(truth: Any, guess: Any) -> Any:
    return np.mean(np.all(truth == guess, axis=1))


def underlying_scorer(scorer: Any, model: Any) -> Any:
    """In place of a scorer that calls the usual `model.score`, the metric that it computes."""
    if not calls_score_method(scorer):
        return scorer
    while type(model) is Pipeline and not is_patched(Pipeline, "score"):
        model = model.steps[-1][1]
    if is_patched(type(model), "score"):
        return scorer
    score = getattr(type(model), "score", None)
    if score is GridSearchCV.score and model.refit and model.scoring is None:
        return underlying_scorer(scorer, model.estimator)
    if score is MultiOutputClassifier.score:
        return make_scorer(_all_outputs_right)
    if score is RegressorMixin.score:
        return _R2
    is_neighbours = getattr(score, "__module__", "") == "sklearn.neighbors._classification"
    return _ACCURACY if score is ClassifierMixin.score or is_neighbours else scorer


@dataclass
class Scoring:
    """The metrics of a run. A lone one, which may itself return a dict, has the name None."""

    metrics: dict[Any, Metric]
    error_score: Any
    fingerprint_tag = "Scoring"

    @property
    def failed(self) -> Scores:
        """What a failed fit scores."""
        score = np.nan if isinstance(self.error_score, str) else self.error_score
        return score if None in self.metrics else dict.fromkeys(self.metrics, score)

    def __call__(
        self, responses: Responses, y: Any, rows: np.ndarray
    ) -> tuple[Scores, dict[str, Any]]:
        """The scores, and by metric the exceptions that scorers raised."""
        scores, raised = {}, {}
        for name, metric in self.metrics.items():
            try:
                value = metric(responses, y, rows)
            except Exception as error:
                raised[name or "score"] = error
                if self.error_score == "raise":
                    return self.failed, raised
                value = self.error_score
                warnings.warn(
                    "Scoring failed. The score on this train-test partition for these parameters "
                    f"will be set to {value}. Details: \n{traceback.format_exc()}",
                    stacklevel=1,
                )
            if name is None and isinstance(value, dict):
                return {key: _number(each, key) for key, each in value.items()}, raised
            scores[name] = _number(value, name or metric.scorer)
        return scores.get(None, scores), raised

    def __fingerprint__(self) -> Any:
        scorers = [
            (name, "score" if calls_score_method(each.scorer) else each.scorer, each.params)
            for name, each in self.metrics.items()
        ]
        return scorers, self.error_score


def _number(value: Any, scorer: Any) -> Any:
    if type(value) is float:
        return value
    if hasattr(value, "item"):
        with contextlib.suppress(ValueError, RuntimeError):
            value = value.item()
    if not isinstance(value, numbers.Number):
        raise ValueError(
            f"scoring must return a number, got {value} ({type(value)}) instead. (scorer={scorer})"
        )
    return value
