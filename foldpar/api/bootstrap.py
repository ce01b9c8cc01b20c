"""`bootstrap_score`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from foldpar.extensions.splitters import Bootstrap
from foldpar.internals.sklearn import count_rows, metric_of, named_scorers, take_rows
from foldpar.planning.call import Call
from foldpar.planning.estimators import scorer_for
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.nesting import run_jobs
from foldpar.planning.routing import scoring_of
from foldpar.planning.splitting import Splitting, split
from foldpar.results.predictions import join_predictions
from foldpar.splits import Split
from foldpar.stats.bootstrap import point_632, point_632_plus
from foldpar.tasks.scoring import underlying_scorer
from foldpar.types import Estimator, Metrics, RandomState, Rows

_SHUFFLES = 20


def bootstrap_score(
    estimator: Estimator,
    X: Rows,
    y: Rows | None,
    *,
    method: str = ".632+",
    n_resamples: int = 200,
    scoring: Metrics = None,
    groups: Rows | None = None,
    random_state: RandomState = None,
    executor: ExecutorLike = None,
) -> float:
    """Estimate a model's score on new data from bootstrap samples.

    Parameters
    ----------
    estimator, X, y, scoring, groups, executor
        As in `cross_val_score`. With `groups`, whole groups are drawn.
    method : {".632+", ".632", "oob"}, default=".632+"
        "oob" scores each row by the models that did not see it, and is pessimistic. ".632" mixes
        in the score on the training rows, and is optimistic for a model that memorises. ".632+"
        chooses the mix by how much the model overfits.
    n_resamples : int, default=200
    random_state : int, RandomState or None

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> round(bootstrap_score(GaussianNB(), X, y, n_resamples=20, random_state=0), 1)
    1.0
    """
    arguments = dict(locals())
    if method not in ("oob", ".632", ".632+"):
        raise ValueError(f'method must be "oob", ".632" or ".632+"; got {method!r}.')
    scorer = scorer_for(estimator, scoring)
    if named_scorers(scorer):
        raise ValueError("bootstrap_score takes one metric.")
    with Call.on(estimator, arguments) as call:
        data, cv = call.data, Bootstrap(n_resamples, random_state)
        builder = JobBuilder(
            call,
            "bootstrap_score",
            estimator,
            cv=cv,
            scorer=scorer,
            params=None,
            error_score="raise",
        )
        with call.draws.of("splits"):
            splitting = split(cv, data.X, data.y, builder.routed.split)
        by_row = _row_loss(scorer, estimator, data.y)
        recipe, seed = builder.recipe(predict=by_row and by_row.method), call.draws.seed()
        # A resample may lack a class, which a scorer would refuse.
        jobs = [builder.job(replace(recipe, scoring=None) if by_row else recipe, splitting, seed)]
        if method != "oob":
            if by_row is None:
                both = _ApparentAndChance(scorer)
                recipe = replace(recipe, scoring=scoring_of(both, {}, data, "raise"))
            everything = {0: Split(data.n_rows, range(data.n_rows), range(data.n_rows))}
            jobs.append(
                builder.job(recipe, Splitting(everything, splitting.scheme), seed, role="inner")
            )
        found: list[Any] = run_jobs(*((builder, job) for job in jobs))
    resamples = [found[0][0, index] for index in splitting.splits]
    if by_row is None:
        out_of_bag = -np.mean([each.test for each in resamples])
    else:
        truth = np.array(np.ravel(data.y).tolist())  # of its own type, if y holds objects
        data = replace(data, y=truth)
        made: Any = join_predictions(resamples, splitting.splits, by_row.method, data)
        times = np.bincount(made.row)
        totals = np.bincount(made.row, by_row.loss(truth[made.row], made))
        out_of_bag = np.mean(totals[times > 0] / times[times > 0]) - by_row.best
    if method == "oob":
        return -float(out_of_bag)
    full = found[1][0, 0]
    if by_row is None:
        apparent, chance = -full.test["apparent"], -full.test["chance"]
    else:
        made = join_predictions([full], everything, by_row.method, data)
        apparent, chance = -full.test, by_row.chance(truth, made) - by_row.best
    if method == ".632":
        return -float(point_632(apparent, out_of_bag))
    return -float(point_632_plus(apparent, out_of_bag, chance))


@dataclass
class _ApparentAndChance:
    """For a metric that is no mean over rows, chance is its mean on shuffled targets."""

    scorer: Any

    def __call__(self, model: Any, X: Rows, y: Rows | None) -> dict[str, float]:
        generator = np.random.default_rng(0)
        shuffled = (take_rows(y, generator.permutation(count_rows(y))) for _ in range(_SHUFFLES))
        chance = float(np.mean([self.scorer(model, X, each) for each in shuffled]))
        return {"apparent": self.scorer(model, X, y), "chance": chance}


class _RowLoss(NamedTuple):
    """A score that is `best` less the mean of a loss. `chance` is that mean over all pairings."""

    method: str
    best: float
    loss: Callable[[np.ndarray, Any], Any]
    chance: Callable[[np.ndarray, Any], Any]


def _log_probabilities(made: Any) -> Any:
    return np.log(np.maximum(made.values, np.finfo(made.values.dtype).eps))


def _chance_of_a_miss(truth: np.ndarray, made: Any) -> Any:
    return 1 - sum(
        np.mean(truth == each) * np.mean(made.values == each) for each in np.unique(truth)
    )


_ROW_LOSSES = {
    (metrics.accuracy_score, 1): _RowLoss(
        "predict", 1, lambda truth, made: truth != made.values.ravel(), _chance_of_a_miss
    ),
    (metrics.mean_squared_error, -1): _RowLoss(
        "predict",
        0,
        lambda truth, made: (truth - made.values.ravel()) ** 2,
        lambda truth, made: truth.var() + np.mean((made.values - truth.mean()) ** 2),
    ),
    (metrics.log_loss, -1): _RowLoss(
        "predict_proba",
        0,
        lambda truth, made: -_log_probabilities(made)[truth[:, None] == made.classes],
        lambda truth, made: (
            -(_log_probabilities(made).mean(axis=0) @ (truth[:, None] == made.classes).mean(axis=0))
        ),
    ),
}


def _row_loss(scorer: Any, estimator: Any, y: Any) -> _RowLoss | None:
    parts = metric_of(underlying_scorer(scorer, estimator))
    is_one_column = y is not None and np.shape(y)[1:] in ((), (1,))
    return _ROW_LOSSES.get(parts[:2]) if parts and not parts[2] and is_one_column else None
