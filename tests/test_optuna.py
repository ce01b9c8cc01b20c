"""`OptunaSearchCV` and `search_folds(study=)`."""

import pickle

import numpy as np
import optuna
import pytest
from numpy.testing import assert_allclose
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState
from scipy import stats
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline

import foldpar
from support import ROWS, address_of, note, notes, run_script, start_script, wait_until

FOLDS = ms.KFold(5, shuffle=True, random_state=0)
ALPHAS = {"alpha": FloatDistribution(1e-3, 1e3, log=True)}
optuna.logging.set_verbosity(optuna.logging.WARNING)


def new_study(direction="maximize", **options):
    options.setdefault("sampler", optuna.samplers.RandomSampler(0))
    return optuna.create_study(direction=direction, **options)


def states(study):
    return [each.state.name for each in study.trials]


def two_models(trial):
    if trial.suggest_categorical("kind", ["ridge", "neighbours"]) == "ridge":
        return {
            "model": Ridge(),
            "model__alpha": trial.suggest_float("alpha", 0.001, 100, log=True),
        }
    return {"model": KNeighborsRegressor(trial.suggest_int("k", 1, 3))}


def test_a_conditional_space_scores_as_scikit_learn_does(backend, diabetes):
    model = Pipeline([("model", KNeighborsRegressor())])
    options = {"cv": FOLDS, "n_trials": 14, "random_state": 0, "return_predictions": "predict"}
    search = foldpar.OptunaSearchCV(model, two_models, **options, executor=backend).fit(*diabetes)
    for trial, params in zip(search.trials_, search.cv_results_["params"], strict=True):
        expected = ms.cross_val_score(clone(model).set_params(**params), *diabetes, cv=FOLDS)
        steps = trial.intermediate_values
        assert list(steps) == list(range(search.cv_results_["n_folds_run"][trial.number]))
        assert_allclose(list(steps.values()), expected[: len(steps)])
    assert search.cv_results_["dropped"].tolist() == [e == "PRUNED" for e in states(search.study_)]
    assert 0 < search.cv_results_["dropped"].sum() < 14
    assert (search.best_index_, search.best_score_) == (
        search.best_trial_.number,
        search.study_.best_value,
    )
    winner = clone(model).set_params(**search.best_params_)
    assert_allclose(search.predictions_, ms.cross_val_predict(winner, *diabetes, cv=FOLDS))
    loaded = pickle.loads(pickle.dumps(search))
    assert_allclose(loaded.predict(diabetes[0]), winner.fit(*diabetes).predict(diabetes[0]))
    assert "The best is Pipeline(Ridge)" in repr(loaded.report())
    assert loaded.plot().has_data()


def test_without_a_race_only_a_chosen_pruner_prunes(diabetes):
    def search(**options):
        study = new_study(**options)
        foldpar.OptunaSearchCV(Ridge(), ALPHAS, cv=FOLDS, study=study, race=False, n_jobs=1).fit(
            *diabetes
        )
        return study

    assert states(search()) == ["COMPLETE"] * 10
    study = search(pruner=optuna.pruners.ThresholdPruner(lower=0.2))
    pruned = study.get_trials(states=[TrialState.PRUNED])
    assert pruned
    assert all(min(each.intermediate_values.values()) < 0.2 for each in pruned)


def test_a_pruned_trials_folds_are_not_run(backend, tmp_path):
    def train(fold):
        note(tmp_path / "log", fold.params["x"])
        return (fold.params["x"] - 1) ** 2 + np.random.default_rng(fold.index).normal(0, 0.01)

    study, space = new_study("minimize"), {"x": stats.uniform(-5, 10), "shape": [(1, 2), (3,)]}
    result = foldpar.search_folds(
        train, space, ROWS, n_iter=20, cv=10, study=study, executor=backend
    )
    assert result.best_params_["x"] == min(
        (e.params["x"] for e in study.trials), key=lambda x: abs(x - 1)
    )
    assert result.best_params_["shape"] in [(1, 2), (3,)]
    assert len(notes(tmp_path / "log")) < 100


def test_a_study_goes_on_from_earlier_trials_and_from_other_programs(diabetes):
    study = new_study()
    study.add_trial(
        optuna.trial.create_trial(params={"alpha": 0.5}, distributions=ALPHAS, value=0.9)
    )
    options = {"cv": FOLDS, "study": study, "n_trials": 3, "race": False, "n_jobs": 1}
    first = foldpar.OptunaSearchCV(Ridge(), ALPHAS, **options).fit(*diabetes)
    second = foldpar.OptunaSearchCV(Ridge(), ALPHAS, **options).fit(*diabetes)
    assert (second.n_trials_, second.best_params_, second.best_score_) == (7, {"alpha": 0.5}, 0.9)
    assert_allclose(second.result(2)["test_score"], first.result(2)["test_score"])


def test_a_checkpoint_remembers_a_study_that_was_in_memory(diabetes, tmp_path):
    def search(n_trials):
        executor = foldpar.Executor("local", checkpoint=tmp_path, random_state=0)
        options = {"cv": FOLDS, "n_trials": n_trials, "random_state": 0, "executor": executor}
        return foldpar.OptunaSearchCV(Ridge(), ALPHAS, **options).fit(*diabetes)

    first, again, longer = search(14), search(14), search(16)
    assert again.result().run.n_reused == again.result().run.n_fits
    assert states(again.study_) == states(first.study_)
    assert longer.cv_results_["params"][:14] == first.cv_results_["params"]
    (run,) = foldpar.load(tmp_path)
    assert (len(run.params), run.result().mean) == (16, longer.best_score_)


@pytest.mark.slow
def test_a_killed_search_finishes_the_trials_that_were_running(workers, tmp_path):
    source = f"""
        import os, sys, time, optuna, foldpar

        def train(fold):
            is_late = fold.params["number"] >= 3 and fold.index >= 2
            while is_late and not os.path.exists("{tmp_path.as_posix()}/go"):
                time.sleep(0.05)
            with open("{tmp_path.as_posix()}/log", "a") as log:
                print(fold.params["number"], fold.index, file=log)
            return fold.params["x"]

        def space(trial):
            return {{"x": trial.suggest_float("x", 0, 1), "number": trial.number}}

        stored = dict(storage="sqlite:///study.db", study_name="s", load_if_exists=True)
        study = optuna.create_study(**stored)
        executor = foldpar.Executor(sys.argv[1], checkpoint="runs")
        options = dict(n_iter=6, study=study, race=False, executor=executor)
        result = foldpar.search_folds(train, space, range(20), **options)
        print(*(each.state.name for each in study.trials), result.best_score_ == study.best_value)
    """
    script = start_script(tmp_path, source, address_of(workers))
    wait_until(lambda: len(notes(tmp_path / "log")) >= 17)
    wait_until(lambda: len(foldpar.load(tmp_path / "runs")[0].to_frame()) >= 17)
    script.kill()
    script.communicate()
    (tmp_path / "go").touch()
    assert run_script(tmp_path, source, address_of(workers))[0] == "COMPLETE " * 6 + "True\n"
    assert [notes(tmp_path / "log").count(each) for each in ("0 0", "3 0", "3 1", "5 4")] == [1] * 4


def test_nested_trials_see_only_their_own_fold(backend, diabetes):
    storage = optuna.storages.InMemoryStorage()
    new_study(storage=storage)  # so that the next has another id than a new one would
    study = new_study(storage=storage, sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(lambda trial: trial.suggest_float("alpha", 1, 2), 2)
    search = foldpar.OptunaSearchCV(Ridge(), ALPHAS, cv=3, study=study, n_trials=4, race=False)
    nested = foldpar.cross_validate(
        search, *diabetes, cv=2, return_estimator=True, executor=backend
    )
    assert len(study.trials) == 2
    for fitted, (train, test) in zip(
        nested["estimator"], ms.KFold(2).split(diabetes[0]), strict=True
    ):
        grid = {"alpha": [each.params["alpha"] for each in fitted.trials_]}
        expected = ms.GridSearchCV(Ridge(), grid, cv=3).fit(*(each[train] for each in diabetes))
        assert_allclose(
            fitted.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
        )
        assert_allclose(fitted.predict(diabetes[0][test]), expected.predict(diabetes[0][test]))


def test_epochs_of_partial_fit_are_pruned(backend, iris):
    study = new_study(pruner=optuna.pruners.ThresholdPruner(lower=0.5, n_warmup_steps=4))
    study.enqueue_trial({"alpha": 1000})
    study.enqueue_trial({"alpha": 0.001})
    options = {"enable_pruning": True, "max_iter": 6, "n_trials": 2, "cv": 2, "executor": backend}
    model, (X, y) = SGDClassifier(random_state=0, average=True), iris
    search = foldpar.OptunaSearchCV(model, ALPHAS, study=study, **options).fit(X, y)
    train, test = next(ms.StratifiedKFold(2).split(X, y))
    own = clone(model).set_params(alpha=0.001)
    curve = [
        own.partial_fit(X[train], y[train], [0, 1, 2]).score(X[test], y[test]) for _ in range(6)
    ]
    assert list(study.trials[1].intermediate_values.values()) == curve
    assert search.cv_results_["split0_test_score"][1] == curve[-1]
    assert backend != "serial" or states(study) == ["PRUNED", "COMPLETE"]


def test_the_other_arguments_of_optuna_integration(diabetes):
    def stop_at_three(study, trial):
        if trial.number == 2:
            study.stop()

    options = {"n_trials": None, "callbacks": [stop_at_three], "subsample": 100, "cv": 2}
    search = foldpar.OptunaSearchCV(Ridge(), ALPHAS, **options, n_jobs=1).fit(*diabetes)
    rows = [each[search.sample_indices_] for each in diabetes]
    assert (search.n_trials_, len(rows[0])) == (3, 100)
    assert_allclose(
        search.best_score_, ms.cross_val_score(search.best_estimator_, *rows, cv=2).mean()
    )
    timed = foldpar.OptunaSearchCV(Ridge(), ALPHAS, n_trials=None, timeout=0.3, n_jobs=1)
    assert "RUNNING" not in states(timed.fit(*diabetes).study_)


@pytest.mark.filterwarnings(r"ignore:\s*\d+ fits failed")
def test_failures_leave_no_trial_running(diabetes):
    def search(**options):
        study = new_study()
        study.enqueue_trial({"alpha": -1})
        options |= {"study": study, "n_trials": 3, "n_jobs": 1, "race": False}
        return study, foldpar.OptunaSearchCV(Ridge(), {"alpha": [1, -1]}, **options)

    for options in ({}, {"error_score": "raise", "catch": ValueError}):
        study, tolerant = search(**options)
        study.enqueue_trial({"alpha": 1})
        assert tolerant.fit(*diabetes).best_params_ == {"alpha": 1}
        assert states(study)[:2] == ["FAIL", "COMPLETE"]
    study, strict = search(error_score="raise")
    with pytest.raises(ValueError, match="alpha"):
        strict.fit(*diabetes)
    assert states(study) == ["FAIL"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"study": new_study("minimize")}, "maximize"),
        ({"study": optuna.create_study(directions=["maximize"] * 2)}, "several objectives"),
        ({"param_distributions": {"alpha": stats.norm()}}, "Optuna distribution"),
        ({"param_distributions": lambda trial: 3}, "dict of parameters"),
        ({"enable_pruning": True}, "partial_fit"),
    ],
)
def test_bad_arguments(options, message, diabetes):
    with pytest.raises((ValueError, TypeError), match=message):
        foldpar.OptunaSearchCV(Ridge(), ALPHAS).set_params(**options).fit(*diabetes)
