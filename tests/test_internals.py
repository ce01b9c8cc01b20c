"""Each private name of another library still does what foldpar relies on."""

import abc
import asyncio
import multiprocessing
import os

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn import ensemble, metrics, model_selection
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR

from foldpar.internals import dask, lightgbm, pandas, python, sklearn, sklearn_searches
from foldpar.internals.joblib import active_backend, loky_process
from foldpar.internals.sklearn_trees import TreeBuilder
from support import ROWS, TARGETS, needs_deep_learning, run_script


def test_scikit_learns_scorers_and_checks():
    scorer = metrics.get_scorer("neg_log_loss")
    assert sklearn.metric_of(scorer) == (metrics.log_loss, -1, {}, ("predict_proba",))
    assert sklearn.calls_score_method(metrics.check_scoring(Ridge()))
    assert list(sklearn.named_scorers(metrics.check_scoring(Ridge(), ["r2"]))) == ["r2"]
    assert not sklearn.accepts_weights(metrics.get_scorer("neg_max_error"))
    assert sklearn.is_listing_of_splits(model_selection.check_cv([([0], [1])]))
    assert "refit" in sklearn_searches.constraints(model_selection.GridSearchCV)
    search = model_selection.GridSearchCV(Ridge(), {})
    assert sklearn.best_index(search, "a", {"rank_test_a": np.array([2, 1])}) == 1
    with pytest.raises(ValueError, match="alpha"):
        sklearn.check_parameters(Ridge(alpha=-1))
    with pytest.raises(ValueError, match="verbose"):
        sklearn.check_arguments("cross_validate", {"verbose": -1})


def test_scikit_learns_fitted_models():
    booster = ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=2)
    first = next(booster.fit(ROWS, TARGETS).staged_predict(ROWS)).copy()
    sklearn.drop_rounds_after(booster, 1)
    assert list(booster.predict(ROWS)) == list(first)
    assert sklearn.neighbour_index(KNeighborsRegressor().fit(ROWS, TARGETS))[0] == "kd_tree"
    precomputed = SVR(kernel="precomputed").fit(
        metrics.pairwise.rbf_kernel(ROWS, gamma=0.1), TARGETS
    )
    expected = SVR(gamma=0.1).fit(ROWS, TARGETS).predict(ROWS)
    assert sklearn.with_own_kernel(precomputed, ROWS, "rbf", 0.1, 0, 0).predict(
        ROWS
    ) == pytest.approx(expected)


def test_scikit_learns_tree_builder():
    plain = ensemble.RandomForestRegressor(1, random_state=0).fit(ROWS, TARGETS)
    builder, (member,) = TreeBuilder(plain, ROWS, TARGETS, None), plain.estimators_
    growth = builder.growth(plain.get_params().get)
    draw = builder.draw(np.random.RandomState(), member.random_state)
    tree = builder.grow(growth, builder.limits(growth, None, 2), draw)
    assert list(tree.threshold) == list(member.tree_.threshold)


def test_dask(client):
    def about_this_task():
        from distributed import get_worker

        worker = get_worker()
        dask.add_handler(worker, "test_echo", lambda text: text)
        wanted = [dask.is_still_wanted(worker, key) for key in (worker.get_current_task(), "other")]
        return worker.address, wanted, dask.declared_gpus(worker)

    async def ask():
        question = {"op": "test_echo", "text": "hello"}
        return await asyncio.gather(
            dask.ask_for_identity(client), dask.ask_worker(client, address, question)
        )

    address, wanted, n_gpus = client.submit(about_this_task).result()
    identity, answers = client.sync(ask)
    assert (wanted, n_gpus, answers) == ([True, False], 0, {address: "hello"})
    assert identity["workers"][address]["status"] == "running"


def test_joblib():
    with joblib.parallel_config("threading", n_jobs=3):
        assert active_backend() == ("ThreadingBackend", None, 3, False)
    process = loky_process(
        target=os.system, args=('test "$A" = 1 || kill -9 $PPID',), env={"A": "1"}
    )
    process.start()
    python.disown_child(process)
    assert process not in multiprocessing.active_children()
    process.join()
    assert process.exitcode == 0


def test_lightgbm_and_pandas():
    assert lightgbm.further_keywords(LGBMRegressor(max_depth=2, num_round=3)) == {"num_round"}
    assert pandas.nested_options()["display"]["max_rows"] == pd.get_option("display.max_rows")
    assert "str" in pandas.accessors_of(pd.Series)


def test_python():
    base, askers = abc.ABCMeta("Base", (), {}), []
    base.register(int)
    assert python.virtual_subclasses(base) == [int]
    assert set(map(os.fsdecode, python.encoded_environment())) == set(os.environ)
    with python.noting_entropy(askers.append):
        np.random.default_rng()
    assert [each.f_code.co_name for each in askers] == ["test_python"]


@needs_deep_learning
@pytest.mark.slow
def test_keras(tmp_path):
    source = """
        import keras
        from foldpar.internals.keras import all_layers, keras_seeds, set_keras_seeds
        keras.utils.set_random_seed(7)
        seeds = keras_seeds()
        keras.utils.set_random_seed(8)
        set_keras_seeds(seeds)
        inner = keras.Sequential([keras.layers.Dense(1)])
        print(keras_seeds()[0], len(all_layers(keras.Sequential([inner]))))
    """
    assert run_script(tmp_path, source, env={"KERAS_BACKEND": "torch"})[0] == "7 3\n"
