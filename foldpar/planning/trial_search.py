"""Searches by Optuna: of an estimator, also inside an outer fold, and of a function."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from foldpar.engine.plans import Plan
from foldpar.planning.call import Call
from foldpar.planning.function_jobs import FunctionJobs
from foldpar.planning.racing import trials_may_race
from foldpar.planning.searching import EstimatorSearch
from foldpar.planning.spaces import new_study, sign_of
from foldpar.planning.splitting import OnSomeRows
from foldpar.planning.trials import Findings, TrialOptions, Trials
from foldpar.recipes.incremental import EpochsRecipe
from foldpar.records import FoldRecord
from foldpar.tasks.job import Job
from foldpar.types import Params

_NOT_OF_ITS_IDENTITY = (
    "n_trials",
    "timeout",
    "study",
    "callbacks",
    "executor",
    "n_jobs",
    "verbose",
)


class TrialSearch(EstimatorSearch):
    def evaluate_own(self) -> Plan[Params]:
        search, nest = self._search, self._nest
        if search.study is not None and sign_of(search.study) < 0:
            raise ValueError(
                'Scorers are higher when better, so the study needs direction="maximize".'
            )
        if search.enable_pruning and not hasattr(search.estimator, "partial_fit"):
            raise ValueError("enable_pruning=True needs an estimator that has partial_fit.")
        with self._draws.of("candidates"):
            generator = check_random_state(search.random_state)
            self._rows = self._sample(generator)
            seed = generator.randint(2**31 - 1)
        # A study that outer folds shared would tell each of them of the others' test rows.
        is_own = search.study is None or nest is not None or self._call.is_inside_a_fold
        self._study = new_study(1, seed, search.study) if is_own else search.study
        is_whole = len(self._rows) == self._n_rows
        self._begin(self.splitter if is_whole else OnSomeRows(self.splitter, self._rows))
        given = {
            k: v for k, v in search.get_params(deep=False).items() if k not in _NOT_OF_ITS_IDENTITY
        }
        catch = (search.catch,) if isinstance(search.catch, type) else tuple(search.catch)
        options = TrialOptions(
            search.n_trials,
            self._deciding_metric,
            races=search.race and trials_may_race(self._splitting.scheme),
            prunes_steps=search.enable_pruning,
            is_own_study=is_own,
            identity=(
                given,
                self._splitting.scheme.digest,
                nest and (nest.candidate, nest.fold.index),
            ),
            timeout=search.timeout,
            callbacks=search.callbacks or (),
            catch=catch,
            share=1 / len(nest.job.splits) if nest else 1,
        )
        self._caught = {each.__name__ for kind in catch for each in _family_of(kind)}
        self._whole = self._trial_job(None, {}, self._call.draws.name_of(options.identity))
        space = search.param_distributions
        return self._try(
            Trials(self._call, self._study, space, self._trial_job, self.n_splits, options)
        )

    def _sample(self, generator: Any) -> np.ndarray:
        share, n_rows = self._search.subsample, self._n_rows
        size = int(share * n_rows) if isinstance(share, float) else share
        return (
            np.sort(generator.choice(n_rows, size, replace=False))
            if size < n_rows
            else np.arange(n_rows)
        )

    def _trial_job(self, number: int | None, params: Params, name: str | None = None) -> Job:
        """With no number, one that stands for the whole search."""
        search, options = self._search, self._options()
        recipe = self.builder.recipe(train_scores=search.return_train_score)
        if search.enable_pruning:
            classes = np.unique(self._y) if is_classifier(search.estimator) else None
            recipe = EpochsRecipe(**vars(recipe), n_epochs=search.max_iter, classes=classes)
            options["share_work"] = False
        if self._caught:
            options |= {"raises": False, "on_record": self._catching(options["on_record"])}
        if number is not None:
            options["costs_like"] = self._whole.cost_key
            options.setdefault("part_of", (self._whole, (number, 0)))
        options["notes"] |= {"search": name} if number is None else {"trial": number}
        return self._job(recipe, [params], **options)

    def _catching(self, watch: Any) -> Any:
        def watch_and_raise(record: FoldRecord) -> None:
            watch(record)
            failure = record.failure if self._search.error_score == "raise" else None
            if failure and failure.message.partition(":")[0].rpartition(".")[2] not in self._caught:
                raise RuntimeError(failure.traceback or failure.message)

        return watch_and_raise

    def _try(self, trials: Trials) -> Plan[Params]:
        found = yield from trials.run()
        self._check_failures(found.records, may_raise=not self._caught)
        self._candidates, self._records = found.candidates, found.records
        return self._tabulate(has_trials=True, is_adaptive=True, bare_means=found.bare_means)

    def attributes(self) -> Params:
        return super().attributes() | {"study_": self._study, "sample_indices_": self._rows}


def _family_of(kind: type[Exception]) -> Iterator[type[Exception]]:
    """A failure comes as text, which names its own class."""
    yield kind
    for each in kind.__subclasses__():
        yield from _family_of(each)


def run_trials(
    call: Call, jobs: FunctionJobs, arguments: Params, sign: int, seed: int
) -> tuple[Any, Findings]:
    """For `search_folds`, given its arguments. Returns the study too."""
    study, scheme = arguments["study"] or new_study(sign, seed), jobs.splitting.scheme
    given = [arguments[each] for each in ("function", "params", "metric", "race", "prune")]
    options = TrialOptions(
        arguments["n_iter"],
        arguments["metric"],
        races=arguments["race"] is not False and trials_may_race(scheme),
        prunes_steps=arguments["prune"],
        is_own_study=arguments["study"] is None,
        identity=(given, sign, scheme.digest, jobs.seed),
    )
    whole = jobs.job([{}], notes={"search": call.draws.name_of(options.identity)})

    def job_for(number: int, params: Params) -> Job:
        place = {"notes": {"trial": number}, "part_of": (whole, (number, 0)), "costs_like": whole}
        return jobs.job([params], **place)

    trials = Trials(call, study, arguments["params"], job_for, scheme.n_splits, options)
    return study, call.execute(trials.run())
