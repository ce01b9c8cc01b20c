"""`search_folds(prune=True)`."""

import math
import time

import numpy as np
import optuna
import pytest
from sklearn.model_selection import KFold

import foldpar
from support import ROWS, note, notes

N_STEPS = 20


def learn(fold, log=None, seconds=0.0, curve=None):
    quality, noise = fold.params["quality"], np.random.default_rng(fold.seed)
    for step in range(len(fold.history), N_STEPS):
        time.sleep(seconds)
        if log:
            note(log, f"{quality} {fold.index}")
        value = curve(quality, step) if curve else quality * (1 - 0.8 ** (step + 1))
        fold.report(accuracy=value + noise.normal(0, 0.01), loss=-value)
        fold.save()
    return {"accuracy": value, "loss": -value}


def search(train, qualities, executor="serial", **options):
    options = {"prune": True, "metric": "accuracy"} | options
    return foldpar.search_folds(train, {"quality": qualities}, ROWS, executor=executor, **options)


def test_the_hopeless_are_stopped_and_first_folds_come_first(backend, tmp_path):
    log, seconds = tmp_path / "log", 0 if backend == "serial" else 0.002
    qualities = [4, 9, 2, 7, 0.5, 3, 8, 1, 6, 5]
    result = search(lambda fold: learn(fold, log, seconds), qualities, backend)
    assert result.best_params_ == {"quality": 9}
    assert result.cv_results_["dropped"].tolist() == [each != 9 for each in qualities]
    assert len(notes(log)) <= 50 * N_STEPS / 3
    begun = [each.split()[1] for each in dict.fromkeys(notes(log))]
    assert begun[:8] == ["0"] * 8
    stopped = result.result(2)
    assert not stopped.failures
    assert 0 < len(stopped.folds[0].history) < N_STEPS
    assert [each.pruned for each in stopped.folds] == [True] * 5
    assert "9 candidates dropped" in repr(result)
    assert math.isnan(result.corrected_score_)
    assert len(result.plot_history().get_legend().texts) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_a_loss_and_either_order(order):
    result = search(learn, list(range(1, 11))[::order], metric="loss", greater_is_better=False)
    assert result.best_params_ == {"quality": 10}
    assert result.cv_results_["dropped"].sum() == 9


def test_of_many_settings_few_get_a_second_fold():
    result = search(learn, np.random.default_rng(0).permutation(60).tolist())
    assert result.best_params_ == {"quality": 59}
    assert sum(bool(result.result(each).folds[1].history) for each in range(60)) <= 15


def test_a_slow_starter_that_is_catching_up_goes_on():
    def curve(quality, step):
        return 0.8 if quality == 1 else 1 - 1 / (1 + step) ** 0.8

    result = search(lambda fold: learn(fold, curve=curve), [1, 2])
    assert result.best_params_ == {"quality": 2}


def test_a_diverging_setting_is_stopped():
    result = search(lambda fold: learn(fold, curve=lambda q, _: q), [1, math.nan])
    assert len(result.result(1).folds[0].history) == 3


@pytest.mark.filterwarnings(r"ignore:\s*\d+ fits failed", "ignore:One or more")
def test_if_the_leader_fails_the_pruned_go_on(tmp_path):
    def train(fold):
        scores = learn(fold, tmp_path / "log")
        return 1 / 0 if (fold.params["quality"], fold.index) == (9, 4) else scores

    result = search(train, [9, 5, 1], foldpar.Executor("serial", checkpoint=tmp_path))
    assert result.best_params_ == {"quality": 5}
    assert notes(tmp_path / "log").count("5 0") == N_STEPS + 1  # from its last save


def test_a_repeated_search_runs_nothing_and_another_judges_anew(tmp_path):
    def train(fold):
        return learn(fold, tmp_path / "log")

    executor = foldpar.Executor("serial", checkpoint=tmp_path, random_state=0)
    first, n_steps = search(train, [9, 5, 1], executor), len(notes(tmp_path / "log"))
    again = search(train, [9, 5, 1], executor)
    assert len(notes(tmp_path / "log")) == n_steps
    assert again.result(1).folds[0].history == first.result(1).folds[0].history
    assert "0 of 5, pruned" in repr(foldpar.load(tmp_path)[0])
    assert search(train, [5, 1], executor).best_params_ == {"quality": 5}
    assert not np.isnan(
        search(train, [9, 5, 1], executor, prune=False).result(2)["test_loss"]
    ).any()


@pytest.mark.parametrize("options", [{"prune": False}, {"prune": False, "race": True}, {}], ids=str)
def test_optunas_exception_prunes(backend, options):
    def train(fold):
        if fold.params["quality"] == 9 and fold.index == 1:
            raise optuna.TrialPruned
        return learn(fold) if not options else {"accuracy": fold.params["quality"]}

    cv = KFold(3, shuffle=True, random_state=0)
    result = search(train, [9, 5], backend, cv=cv, error_score="raise", **options)
    assert result.best_params_ == {"quality": 5}
    assert result.cv_results_["dropped"].tolist() == [True, False]


def test_optunas_exception_leaves_run_folds():
    def train(fold):
        raise optuna.TrialPruned

    with pytest.raises(optuna.TrialPruned):
        foldpar.run_folds(train, ROWS, executor="serial")


@pytest.mark.parametrize(
    ("reports", "metric", "message"),
    [
        (None, None, "had reported nothing"),
        ({"loss": 1}, "score", r"had reported \['loss'\]"),
        ({"a": 1, "b": 1}, None, "Name the one to prune by"),
        ({"val_loss": 1}, None, "greater_is_better=False"),
    ],
)
def test_unclear_reports_are_refused_after_the_first_fold(tmp_path, reports, metric, message):
    def train(fold):
        note(tmp_path / "log", fold.index)
        return (reports and fold.report(**reports)) or 1

    with pytest.raises(ValueError, match=message):
        search(train, [1, 2], metric=metric)
    assert notes(tmp_path / "log") == ["0"]
