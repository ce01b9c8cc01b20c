"""`OptunaSearchCV` beside `study.optimize` around scikit-learn's `cross_val_score`.

Each side runs all its searches in one fresh process, after it has started its workers.
"""

import tempfile
import time

import numpy as np
import optuna
from joblib import Parallel, delayed
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn import datasets, model_selection
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.svm import SVC

import foldpar
from common import in_a_fresh_process, main, show, target

N_TRIALS, SEEDS = 60, range(3)
optuna.logging.set_verbosity(optuna.logging.ERROR)


def machines():
    def space(trial):
        return {
            "C": trial.suggest_float("C", 0.01, 1000, log=True),
            "gamma": trial.suggest_float("gamma", 1e-4, 1, log=True),
        }

    table = datasets.make_classification(1100, 25, n_informative=10, n_classes=3, random_state=0)
    return SVC(), space, *table


def forests():
    def space(trial):
        return {
            "max_depth": trial.suggest_int("max_depth", 2, 20),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 30, log=True),
            "max_features": trial.suggest_float("max_features", 0.1, 1),
        }

    return ExtraTreesRegressor(30, random_state=0), space, *datasets.load_diabetes(return_X_y=True)


def boosters():
    from lightgbm import LGBMRegressor

    def space(trial):
        return {
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 1, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 2, 64, log=True),
            "min_child_samples": trial.suggest_int("min_child_samples", 2, 100, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.3, 1),
        }

    model = LGBMRegressor(n_estimators=100, verbose=-1, n_jobs=1)
    return model, space, *datasets.make_friedman1(1500, noise=2, random_state=0)


def folds(count):
    return model_selection.KFold(count, shuffle=True, random_state=0)


def with_foldpar(problem, n_folds, seed, n_trials):
    model, space, X, y = problem()
    options = {"cv": folds(n_folds), "n_trials": n_trials, "refit": False, "executor": "local"}
    began = time.perf_counter()
    search = foldpar.OptunaSearchCV(model, space, random_state=seed, **options).fit(X, y)
    seconds, winner = time.perf_counter() - began, clone(model).set_params(**search.best_params_)
    expected = model_selection.cross_val_score(winner, X, y, cv=folds(n_folds)).mean()
    assert abs(search.best_score_ - expected) < 1e-9
    return seconds, search.best_score_, search.cv_results_["n_folds_run"].mean() / n_folds


def with_optuna(problem, n_folds, seed, n_trials):
    """Its folds in parallel. On two cores and even folds, that leaves no core idle."""
    model, space, X, y = problem()

    def objective(trial):
        candidate = clone(model).set_params(**space(trial))
        return model_selection.cross_val_score(candidate, X, y, cv=folds(n_folds), n_jobs=-1).mean()

    began = time.perf_counter()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials)
    return time.perf_counter() - began, study.best_value, 1


def with_optunas_processes(problem, n_folds, seed, n_trials):
    """Its trials in parallel, in two processes that share a journal."""
    (model, space, X, y), cv = problem(), folds(n_folds)

    def objective(trial):
        candidate = clone(model).set_params(**space(trial))
        return model_selection.cross_val_score(candidate, X, y, cv=cv).mean()

    def study(number):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = JournalStorage(JournalFileBackend(f"{folder}/journal"))
        sampler = optuna.samplers.TPESampler(seed=2 * seed + number)
        options = {"study_name": "", "direction": "maximize", "load_if_exists": True}
        return optuna.create_study(storage=storage, sampler=sampler, **options)

    with tempfile.TemporaryDirectory() as folder:
        began, whole = time.perf_counter(), study(0)
        Parallel(2)(
            delayed(lambda n: study(n).optimize(objective, n_trials // 2))(n) for n in (0, 1)
        )
        return time.perf_counter() - began, whole.best_value, 1


def all_searches(side, cases):
    found = []
    for problem, n_folds, seeds in cases:
        side(problem, 2, 0, 4)
        found.append(np.array([side(problem, n_folds, seed, N_TRIALS) for seed in seeds]))
    return found


def trials():
    problems = machines, forests, boosters
    cases = [(each, 10, SEEDS) for each in problems] + [(each, 5, SEEDS[:1]) for each in problems]
    ours, theirs = (in_a_fresh_process(all_searches, e, cases) for e in (with_foldpar, with_optuna))
    once = [(problem, n_folds, seeds[:1]) for problem, n_folds, seeds in cases]
    apart, rows = in_a_fresh_process(all_searches, with_optunas_processes, once), []
    for (problem, n_folds, _), own, peer, other in zip(cases, ours, theirs, apart, strict=True):
        seconds, best = own[:, 0].mean(), min(peer[:, 0].mean(), other[0, 0])
        scores = (
            f"{e[:, 1].mean():.4f}" + f" ± {e[:, 1].std():.4f}" * (len(e) > 1) for e in (peer, own)
        )
        times = f"{best:.1f}", f"{seconds:.1f}", f"{seconds / best:.2f}", f"{own[:, 2].mean():.0%}"
        rows.append([f"{problem.__name__}, {n_folds} folds", *times, *scores])
        if n_folds == 10:
            target(f"time, {problem.__name__}", seconds / best, at_most=0.5)
            spread = np.sqrt((peer[:, 1].var(ddof=1) + own[:, 1].var(ddof=1)) / len(own))
            lost = (peer[:, 1].mean() - own[:, 1].mean()) / spread
            target(f"standard errors of best score lost, {problem.__name__}", lost, at_most=2)
    header = ["", "Optuna s", "foldpar s", "ratio", "fits run", "Optuna's best", "foldpar's best"]
    show("60 trials", header, rows)


def slots():
    """Simulated: fits that sleep, on fifty real worker processes."""

    def train(fold):
        noise = np.random.default_rng([fold.index, int(fold.params["x"] * 1e6)]).random(2)
        time.sleep(fold.params["seconds"] * (0.8 + 0.4 * noise[0]))
        return -((fold.params["x"] - 0.3) ** 2) + 0.02 * noise[1]

    def space(trial):
        return {"x": trial.suggest_float("x", 0, 1), "seconds": trial.suggest_float("s", 1, 3)}

    options = {"executor": foldpar.Executor("local", n_jobs=50), "n_iter": 200, "cv": 10}
    foldpar.run_folds(lambda f: time.sleep(3) or 0, np.eye(50), cv=50, executor=options["executor"])
    search = foldpar.search_folds(train, space, np.eye(50), **options)
    run = search.result().run
    target("share of 50 slots busy", run.fold_seconds / run.wall_seconds / 50, at_least=0.9)


if __name__ == "__main__":
    main(trials, slots)
