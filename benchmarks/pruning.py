"""`search_folds(prune=True)` beside the full search and Optuna's successive halving.

Ten settings, five folds and two workers on each side. The times leave out the imports.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
from joblib import Parallel, delayed
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.model_selection import StratifiedKFold

import foldpar
from common import in_a_fresh_process, main, show, target
from networks import EPOCHS, Training, count_epoch, data, settings

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def with_foldpar(kind, candidates, folder, prune):
    def train(fold):
        rows = fold.X_train, fold.y_train, fold.X_test, fold.y_test
        training = Training(kind, fold.params, fold.index, *rows)
        for epoch in range(n_epochs):
            if n_epochs > 1:  # else it is the warm-up
                count_epoch(folder)
            fold.report(accuracy=training.epoch(epoch))
        return fold.history[-1]["accuracy"]

    grid, n_epochs = [{k: [v] for k, v in each.items()} for each in candidates], 1
    options = {"cv": FOLDS, "executor": foldpar.Executor("local", n_jobs=2)}
    foldpar.search_folds(train, grid[:1], *data(kind), **options)
    n_epochs, rows = EPOCHS, data(kind)
    began = time.perf_counter()
    search = foldpar.search_folds(train, grid, *rows, prune=prune, **options)
    scores = np.transpose([search.cv_results_[f"split{i}_test_score"] for i in range(5)])
    return time.perf_counter() - began, search.best_index_, scores


def with_optuna(kind, candidates, folder):
    """A trial runs its folds in turn, and reports the mean so far after each epoch."""

    def objective(trial):
        scores, params = [], candidates[trial.number]
        for index, (train, test) in enumerate(FOLDS.split(X, y)):
            training = Training(kind, params, index, X[train], y[train], X[test], y[test])
            for epoch in range(EPOCHS):
                count_epoch(folder)
                mean = np.mean([*scores, score := training.epoch(epoch)])
                trial.report(mean, index * EPOCHS + epoch + 1)
                if trial.should_prune():
                    raise optuna.TrialPruned
            scores.append(score)
        return mean

    def study():
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(Path(folder, "journal")))),
            study_name="",
            direction="maximize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=3, reduction_factor=3),
            load_if_exists=True,
        )

    def warm_up():
        study()
        Training(kind, candidates[0], 0, X, y, X, y).epoch(0)

    X, y = data(kind)
    study()
    with Parallel(2, batch_size=1) as parallel:
        parallel(delayed(warm_up)() for _ in range(4))
        began = time.perf_counter()
        parallel(delayed(lambda: study().optimize(objective, 1))() for _ in candidates)
    return time.perf_counter() - began, study().best_trial.number, None


def all_searches(side, searches, options):
    found = []
    for kind, seed in searches:
        with tempfile.TemporaryDirectory() as folder:
            outcome = side(kind, settings(seed), folder, **options)
            found.append((*outcome, Path(folder, "epochs").stat().st_size / (50 * EPOCHS)))
    return found


def pruning():
    searches = [(kind, seed) for kind in ("convolution", "recurrent", "text") for seed in (0, 1)]
    full = in_a_fresh_process(all_searches, with_foldpar, searches, {"prune": False})
    pruned = in_a_fresh_process(all_searches, with_foldpar, searches, {"prune": True})
    halved = in_a_fresh_process(all_searches, with_optuna, searches, {})
    rows, losses = [], []
    for (kind, seed), (seconds, best, scores, _), *others in zip(
        searches, full, pruned, halved, strict=True
    ):
        error = scores[best].std(ddof=1) / 5**0.5
        finished = ~np.isnan(others[0][2])
        assert np.array_equal(others[0][2][finished], scores[finished])
        lost = [(scores[best].mean() - scores[chosen].mean()) / error for _, chosen, *_ in others]
        shares = (f"{share:.0%}" for *_, share in others)
        times = (f"{each:.1f}" for each in (seconds, others[0][0], others[1][0]))
        rows.append([f"{kind}, draw {seed}", *shares, *(f"{each:.2f}" for each in lost), *times])
        losses.append(lost[0])
    header = ["", "epochs", "Optuna's", "lost", "Optuna's", "full s", "pruned s", "Optuna s"]
    show("Share of the epochs, and standard errors of score lost", header, rows)
    target("share of the epochs, at most", max(share for *_, share in pruned), at_most=0.3334)
    target("standard errors lost, at most", max(losses), at_most=1)


def seconds_a_setting(n_settings):
    def train(fold):
        for epoch in range(EPOCHS):
            fold.report(accuracy=fold.params["quality"] * (1 - 1 / (epoch + 2)))
        return fold.params["quality"]

    grid = {"quality": np.random.default_rng(0).random(n_settings).tolist()}
    began = time.perf_counter()
    foldpar.search_folds(train, grid, np.zeros((50, 1)), prune=True, executor="local")
    return (time.perf_counter() - began) / n_settings


def many_settings():
    """Epochs that take no time, so that only the cost of pruning is left."""
    seconds = in_a_fresh_process(seconds_a_setting, 1000)
    target("ms a setting, among 1,000", 1000 * seconds, at_most=20)


if __name__ == "__main__":
    main(pruning, many_settings)
