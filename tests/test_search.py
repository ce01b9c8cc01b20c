"""Searches, nested cross-validation and racing."""

import functools
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeRegressor

import foldpar
from foldpar.backends.protocol import Capacity
from foldpar.backends.serial import SerialBackend
from foldpar.engine.loop import Engine
from support import ROWS, TARGETS, Scripted, as_in_a_new_process, run_script

SHUFFLED = ms.StratifiedKFold(10, shuffle=True, random_state=0)


def assert_same_results(ours, theirs):
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        if key.startswith("param"):
            assert list(ours[key]) == list(expected)
        elif not key.endswith("_time"):
            assert ours[key].dtype == expected.dtype
            assert_allclose(ours[key], expected, rtol=1e-9, atol=1e-12, err_msg=key)


def test_grid_search_equals_sklearns(backend, cancer):
    model = make_pipeline(StandardScaler(), SVC())
    grid = [{"svc__C": [0.1, 10], "svc__gamma": ["scale", 0.1]}, {"svc__kernel": ["linear"]}]
    options = {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True}
    theirs = ms.GridSearchCV(model, grid, **options).fit(*cancer)
    ours = foldpar.GridSearchCV(model, grid, **options, executor=backend).fit(*cancer)
    assert_same_results(ours.cv_results_, theirs.cv_results_)
    assert {name for name in vars(theirs) if name[-1] == "_"} <= set(vars(ours))
    assert_allclose(ours.decision_function(cancer[0]), theirs.decision_function(cancer[0]))
    assert ours.result().summary("roc_auc").mean == pytest.approx(ours.best_score_)
    assert ours.result(4).folds[0].params == {"svc__kernel": "linear"}
    assert ours.to_frame().index[0] == ours.best_index_


def test_randomized_search_with_weights_equals_sklearns(backend, diabetes):
    space, weights = {"alpha": stats.loguniform(1e-3, 10)}, np.linspace(0.1, 2, 442)
    options = {"n_iter": 4, "random_state": 0, "refit": lambda results: 1}
    theirs = ms.RandomizedSearchCV(Ridge(), space, **options).fit(*diabetes, sample_weight=weights)
    ours = foldpar.RandomizedSearchCV(Ridge(), space, **options, executor=backend)
    ours.fit(*diabetes, sample_weight=weights)
    assert_same_results(ours.cv_results_, theirs.cv_results_)
    assert_allclose(ours.best_estimator_.coef_, theirs.best_estimator_.coef_)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_search_that_holds_a_client_clones_and_unpickles_alone(client, tmp_path, iris, wrapped):
    executor = foldpar.Executor(client, on_fold=lambda fold: None) if wrapped else client
    search = clone(make_pipeline(foldpar.GridSearchCV(SVC(), {"C": [1, 2]}, executor=executor)))
    assert "Dask" in search.fit(*iris)[-1].result().run.where
    (tmp_path / "search.pickle").write_bytes(pickle.dumps(search))
    source = """
        import pickle, sys
        search = pickle.load(open("search.pickle", "rb"))
        print(search.predict([[5, 3, 1, 0]]), "distributed" in sys.modules)
    """
    assert run_script(tmp_path, source)[0] == "[0] False\n"


def test_the_refit_runs_on_a_worker(workers):
    class Whereabouts(Scripted):
        def fit(self, X, y):
            self.process_ = os.getpid()
            return self

    search = foldpar.GridSearchCV(Whereabouts(), {"value": [1]}, executor=workers).fit(
        ROWS, TARGETS
    )
    assert type(search.best_estimator_) is Whereabouts
    assert search.best_estimator_.process_ != os.getpid()


@pytest.mark.filterwarnings("ignore:One or more")
@pytest.mark.parametrize("error_score", [np.nan, 0])
def test_a_failed_candidate_never_wins(backend, error_score):
    grid = {"act": ["raise", None]}
    search = foldpar.GridSearchCV(Scripted(-5.0), grid, error_score=error_score, executor=backend)
    with pytest.warns(FitFailedWarning):
        search.fit(ROWS, TARGETS)
    assert search.best_params_ == {"act": None}
    assert list(search.cv_results_["rank_test_score"]) == [2, 1]


@pytest.mark.filterwarnings("ignore:One or more")
def test_a_search_with_no_score_raises():
    with pytest.raises(ValueError, match="NaN for all of them"):
        foldpar.GridSearchCV(Scripted(), {"value": [np.nan]}).fit(ROWS, TARGETS)


def test_callbacks_are_refused_with_workers():
    from sklearn.callback import ProgressBar

    search = foldpar.GridSearchCV(Ridge(), {"alpha": [1]}, n_jobs=2).set_callbacks(ProgressBar())
    with pytest.raises(NotImplementedError, match="on_fold"):
        search.fit(ROWS, TARGETS)


def test_search_folds(backend):
    def loss(fold):
        return {"loss": (fold.params["x"] - 2) ** 2, "fold": fold.index}

    options = {"metric": "loss", "greater_is_better": False}
    found = foldpar.search_folds(loss, {"x": [0, 1, 2, 3]}, ROWS, **options, executor=backend)
    assert (found.best_params_, found.best_score_, found.corrected_score_) == ({"x": 2}, 0, 0)
    assert found.result(0).summary("loss").mean == 4
    assert list(found.to_frame()["param_x"]) == [2, 1, 3, 0]
    seeded = foldpar.Executor(backend, random_state=0)
    first, second = (
        foldpar.search_folds(
            loss, {"x": stats.uniform(0, 4)}, ROWS, n_iter=3, **options, executor=seeded
        )
        for _ in range(2)
    )
    assert first.cv_results_["params"] == second.cv_results_["params"]
    with pytest.raises(ValueError, match="metric='loss'"):
        foldpar.search_folds(loss, {"x": [0]}, ROWS, executor=backend)
    with pytest.raises(ValueError, match="n_iter"):
        foldpar.search_folds(loss, {"x": stats.uniform()}, ROWS, executor=backend)


def test_nested_equals_sklearns(backend, iris):
    grid, options = (
        {"C": [0.01, 1, 100]},
        {"cv": 3, "return_estimator": True, "return_train_score": True},
    )
    theirs = ms.cross_validate(ms.GridSearchCV(SVC(), grid), *iris, **options)
    ours = foldpar.cross_validate(
        foldpar.GridSearchCV(SVC(), grid), *iris, **options, executor=backend
    )
    assert_array_equal(ours["test_score"], theirs["test_score"])
    assert_array_equal(ours["train_score"], theirs["train_score"])
    assert [each.params for each in ours.folds] == [
        each.best_params_ for each in theirs["estimator"]
    ]
    assert_same_results(ours["estimator"][1].cv_results_, theirs["estimator"][1].cv_results_)
    assert ours.run.n_fits == 3 * 5 * 3 + 3


def test_nested_fits_fill_250_slots(monkeypatch):
    class Wide(SerialBackend):
        """Stands in for a cluster, and ends the call once its first round has gone out."""

        batches = []
        submit = batches.append

        def capacity(self):
            return Capacity(slots=250, nodes=250, batch_seconds=0.5)

        def poll(self, timeout):
            raise LookupError

    monkeypatch.setattr("foldpar.planning.call.open_backend", lambda *_: Wide())
    with pytest.raises(LookupError):
        foldpar.cross_validate(
            foldpar.GridSearchCV(Scripted(), {"value": range(10)}), ROWS, TARGETS
        )
    assert len(Wide.batches) == 250


class Unflattened(foldpar.RandomizedSearchCV):
    """A subclass runs whole inside each outer fold."""


def test_flattening_changes_no_random_draw(backend, iris):
    space = {"n_estimators": [1, 2, 3], "max_features": stats.uniform(0.2, 0.8)}
    options = {"n_iter": 3, "cv": ms.KFold(3, shuffle=True)}
    flat, whole = (
        foldpar.cross_val_score(
            kind(RandomForestClassifier(), space, **options),
            *iris,
            scoring="neg_brier_score",
            executor=foldpar.Executor(backend, random_state=0),
        )
        for kind in (foldpar.RandomizedSearchCV, Unflattened)
    )
    assert_array_equal(flat, whole)


class Leaks(Scripted):
    """Scores the number of values that it has seen in training."""

    def fit(self, X, y):
        self.seen_ = set(X[:, 0])
        return self

    def score(self, X, y):
        return len(self.seen_ & set(X[:, 0]))


@pytest.mark.parametrize("inner", [3, ms.GroupKFold(3)])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_one_groups_reaches_both_levels(backend, inner, in_pipeline):
    groups = np.arange(60) % 12
    search = foldpar.GridSearchCV(Leaks(), {"value": [1]}, cv=inner)
    model = make_pipeline("passthrough", search) if in_pipeline else search
    options = {"groups": groups, "cv": 3, "return_estimator": True, "executor": backend}
    result = foldpar.cross_validate(model, groups[:, None], np.arange(60.0), **options)
    assert result.mean == 0
    assert [(each[-1] if in_pipeline else each).best_score_ for each in result["estimator"]] == [
        0
    ] * 3


@pytest.mark.parametrize("inner", [3, ms.KFold(3, shuffle=True), ms.LeaveOneOut()], ids=str)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_inside_a_bootstrap_a_rows_copies_stay_together(inner, in_pipeline):
    search = foldpar.GridSearchCV(Leaks(), {"value": [1]}, cv=inner)
    model = make_pipeline("passthrough", search) if in_pipeline else search
    options = {"cv": foldpar.Bootstrap(2, 0), "return_estimator": True, "executor": "serial"}
    fitted = foldpar.cross_validate(model, ROWS, TARGETS, **options)["estimator"]
    assert [(each[-1] if in_pipeline else each).best_score_ for each in fitted] == [0, 0]


def test_an_inner_search_that_fails_fails_its_outer_fold_alone(backend):
    class NeedsRowZero(Scripted):
        def fit(self, X, y):
            assert X[:, 0].max() < 38 or X[:, 0].min() < 8, "no good"
            return self

    search = foldpar.GridSearchCV(NeedsRowZero(), {"value": [1]}, cv=[(np.r_[0:2, 14:16], [5])])
    seen = []
    executor = foldpar.Executor(backend, on_fold=lambda fold: seen.append(fold.index))
    with pytest.warns(FitFailedWarning):
        result = foldpar.cross_validate(search, ROWS, TARGETS, executor=executor)
    assert [each.fold for each in result.failures] == [0]
    assert sorted(seen) == list(range(5))
    assert list(result["test_score"][1:]) == [1] * 4


def raced(cancer, executor):
    grid = {"n_neighbors": [1, 3, 9, 150, 250], "p": [1, 2]}
    search = foldpar.GridSearchCV(
        KNeighborsClassifier(), grid, cv=SHUFFLED, race=True, executor=executor
    )
    return search.fit(*cancer)


def test_a_race_has_the_same_outcome_everywhere(backend, cancer, tmp_path):
    expected = raced(cancer, foldpar.Executor("serial", share_work=False))
    executor = foldpar.Executor(
        backend, n_jobs=None if backend == "serial" else 3, checkpoint=tmp_path
    )
    for _ in range(2):
        assert_same_results(raced(cancer, executor).cv_results_, expected.cv_results_)


def test_a_race_drops_the_hopeless_and_keeps_the_winner(cancer):
    search = raced(cancer, "serial")
    results, dropped = search.cv_results_, search.cv_results_["dropped"]
    assert dropped[-4:].all()
    assert np.isnan(results["split9_test_score"][dropped]).all()
    assert results["rank_test_score"][dropped].min() > results["rank_test_score"][~dropped].max()
    assert search.result().run.n_fits == results["n_folds_run"].sum() < 70
    assert search.best_params_ == clone(search).set_params(race=False).fit(*cancer).best_params_


def test_a_race_for_the_lowest_loss():
    def loss(fold):
        return fold.params["x"] + np.random.default_rng([fold.index, fold.params["x"]]).random()

    options = {"cv": ms.KFold(10, shuffle=True), "greater_is_better": False, "race": True}
    found = foldpar.search_folds(loss, {"x": range(8)}, ROWS, **options, executor="serial")
    assert found.best_params_ == {"x": 0}
    assert found.cv_results_["dropped"][2:].all()


def test_a_race_refuses_time_order():
    search = foldpar.GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=ms.TimeSeriesSplit(), race=True)
    with pytest.raises(ValueError, match="time order"):
        search.fit(ROWS, TARGETS)


def refining(library):
    class Refining(library.GridSearchCV):
        def _run_search(self, evaluate_candidates):
            coarse = evaluate_candidates(ms.ParameterGrid(self.param_grid), None, {"round": [0, 0]})
            best = coarse["params"][coarse["rank_test_score"].argmin()]["alpha"]
            finer = ({"alpha": best / each} for each in (10, 3))
            evaluate_candidates(finer, ms.KFold(3, shuffle=True, random_state=0), {"round": [1, 1]})

    return Refining


def test_a_subclass_chooses_its_candidates_in_run_search(backend, diabetes):
    expected = refining(ms)(Ridge(), {"alpha": [1.0, 10.0]}, cv=3).fit(*diabetes)
    search = refining(foldpar)(Ridge(), {"alpha": [1.0, 10.0]}, cv=3, executor=backend)
    results = search.fit(*diabetes).cv_results_
    assert results.keys() == expected.cv_results_.keys()
    for key in ("mean_test_score", "rank_test_score", "round", "param_alpha"):
        assert_allclose(results[key], expected.cv_results_[key])
    assert_allclose(search.predict(diabetes[0]), expected.predict(diabetes[0]))
    assert (search.result(3).folds[0].worker == "caller") == (backend == "serial")
    assert np.isnan(search.corrected_score_)


def test_a_subclass_may_extend_run_search_and_resume(tmp_path, diabetes):
    class Twice(foldpar.RandomizedSearchCV):
        def _run_search(self, evaluate_candidates, *, callback_ctx):
            for _ in range(2):
                super()._run_search(evaluate_candidates, callback_ctx=callback_ctx)

    executor = foldpar.Executor("serial", checkpoint=tmp_path)
    for n_reused in (0, 20):
        as_in_a_new_process()
        search = Twice(Ridge(), {"alpha": stats.uniform()}, n_iter=2, executor=executor)
        assert search.fit(*diabetes).result().run.n_reused == n_reused
    assert len(set(search.cv_results_["param_alpha"])) == 4


ENTRY_POINTS = {
    "cross_val_predict": lambda model, *data, **options: foldpar.cross_val_predict(
        model, *data, cv=2, **options
    ),
    "learning_curve": lambda *given, **options: np.hstack(
        foldpar.learning_curve(*given, train_sizes=[0.5, 1.0], cv=2, **options)[1:]
    ),
    "validation_curve": lambda *given, **options: foldpar.validation_curve(
        *given, param_name="cv", param_range=[2, 3], cv=2, **options
    ),
    "permutation_test_score": lambda *given, **options: foldpar.permutation_test_score(
        *given, n_permutations=2, cv=2, **options
    )[1],
    "bootstrap_score": lambda *given, **options: foldpar.bootstrap_score(
        *given, n_resamples=2, random_state=0, **options
    ),
    "GridSearchCV": lambda model, X, y, **options: (
        foldpar.GridSearchCV(model, {"cv": [2, 3]}, cv=2, **options).fit(X, y).predict(X)
    ),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_nested_search_is_flattened_under_every_entry_point(name, backend, diabetes, monkeypatch):
    model, grid = ExtraTreeRegressor(), {"max_depth": [2, 4]}
    call = functools.partial(ENTRY_POINTS[name], executor=foldpar.Executor(backend, random_state=0))
    expected = call(Unflattened(model, grid, cv=2), *diabetes)
    titles, request = set(), Engine.request
    monkeypatch.setattr(
        Engine, "request", lambda e, job, *a: titles.add(job.title) or request(e, job, *a)
    )
    assert_allclose(call(foldpar.GridSearchCV(model, grid, cv=2), *diabetes), expected)
    assert "ExtraTreeRegressor, inside fold 1" in titles
