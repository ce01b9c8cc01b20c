"""The user's code does in a fold what it does in a plain loop."""

import functools
import os
import pickle
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import foldpar
from foldpar.project.ownership import is_user_path
from support import ROWS, TARGETS, address_of, note, notes, run_script, write_files

FEATURES = Path(__file__).with_name("programs").joinpath("features.py").read_text()

CHANGE_AND_COMPARE = """
import foldpar, yaml
features._PRIVATE, features.LIMITS["depth"][0] = 3, 9
features.CONFIG.rate, features.Config.epochs = 0.5, 20
features.get_config().rate = 0.75
features.replaceable = lambda: "replaced"
features.describe.register(str, lambda text: "text")
yaml.SafeLoader.MARK = "set by the script"
grid = {name: [value] for name, value in features.PARAMS.items()}
expected = features.observe(features.PARAMS)
for executor in EXECUTORS:
    options = {"cv": 3, "error_score": "raise", "executor": executor}
    for fold in foldpar.search_folds(features.train, grid, range(9), **options).result().folds:
        assert (fold.worker == "caller") == (executor == "serial")
        wrong = {k: (v, expected[k]) for k, v in fold.kept.items() if v != expected[k]}
        assert not wrong and len(fold.kept) == len(expected), (executor, wrong)
print("compared", len(expected))
"""


def run_cells(folder, *cells):
    """In a real kernel. Returns what the cells printed, and any traceback."""
    from jupyter_client.manager import run_kernel

    shown = []

    def show(message):
        shown.append(message["content"].get("text", ""))
        shown.extend(message["content"].get("traceback", ()))

    with run_kernel(cwd=folder) as kernel:
        for cell in cells:
            kernel.execute_interactive(textwrap.dedent(cell), output_hook=show, timeout=200)
    return "".join(shown)


@pytest.mark.parametrize("home", ["package", "script", "notebook"])
@pytest.mark.slow
def test_language_features_and_changed_settings(home, client, tmp_path):
    compare = f"EXECUTORS = {['serial', 'local', address_of(client)]}\n{CHANGE_AND_COMPARE}"
    itself = "import sys; features = sys.modules[__name__]\n"
    if home == "package":
        write_files(tmp_path, {"project/__init__.py": "", "project/features.py": FEATURES})
        out = run_script(tmp_path, f"from project import features\n{compare}")[0]
    elif home == "script":
        out = run_script(tmp_path, FEATURES + itself + compare)[0]
    else:
        out = run_cells(tmp_path, *FEATURES.split("\n\n\n"), "1 +", itself + compare)
    assert "compared 20" in out, out


@pytest.mark.slow
def test_a_cells_traceback_prints_and_redefinitions(tmp_path):
    first = """
        import foldpar
        def train(fold):
            print("from a worker")
            return 1 / fold.index
        print(foldpar.run_folds(train, range(9), cv=2, executor="local").failures[0].traceback)
    """
    second = """
        def train(fold): return 7
        print("mean", foldpar.run_folds(train, range(9), cv=2, executor="local").mean)
    """
    out = run_cells(tmp_path, first, second)
    assert "in train\n    return 1 / fold.index" in out
    assert "[fold 1] from a worker\n" in out
    assert "mean 7.0" in out


@pytest.mark.slow
def test_modules_that_are_found_late_or_edited(backend, tmp_path):
    files = {
        "circle/__init__.py": "",
        "circle/first.py": "VALUE = 1\nfrom circle import second",
        "circle/second.py": "from circle.first import VALUE",
        "plugins/__init__.py": "",
        "plugins/named.py": "RATE = 0",
        "edited.py": "def value(): return 1",
        "arguments.py": "import sys\nprint('imported')\nFIRST = len(sys.argv[1])",
        "effects.py": """
            import pandas as pd
            @pd.api.extensions.register_series_accessor("top")
            class Top:
                def __init__(self, series): self.value = series.max()
        """,
    }
    source = """
        import importlib, pathlib, pickle, pydoc, sys
        import arguments, circle.first, edited, effects, foldpar, pandas, plugins.named

        def show(function):
            options = {"cv": 2, "error_score": "raise", "executor": sys.argv[1]}
            print(foldpar.run_folds(function, range(4), **options).mean)

        class OnlyInAFile:
            value = 6

        plugins.named.RATE, stored = 5, pickle.dumps(OnlyInAFile())
        show(lambda fold: circle.second.VALUE + (arguments.FIRST == len(sys.argv[1])))
        show(lambda fold: pandas.Series([3]).top.value)
        show(lambda fold: pydoc.locate("plugins." + "named".lower()).RATE)
        show(lambda fold: pickle.loads(stored).value)
        pathlib.Path("edited.py").write_text("def value(): return 22")
        show(lambda fold: edited.value())
        importlib.reload(edited)
        show(lambda fold: edited.value())
    """
    out, err = run_script(write_files(tmp_path, files), source, address_of(backend))
    assert (out.split(), err) == (["imported", "2.0", "3.0", "5.0", "6.0", "1.0", "22.0"], "")


@pytest.mark.slow
def test_a_modules_handles_are_made_by_its_import(workers, tmp_path):
    module = """
        import sqlite3, threading
        class Settings:
            def __init__(self): self.lock, self.rate = threading.Lock(), 1
        SETTINGS, LOCK, WRITER, _database = Settings(), threading.RLock(), None, None
        def query():
            global _database
            _database = _database or sqlite3.connect(":memory:")
            with LOCK, SETTINGS.lock:
                return _database.execute("select 10").fetchone()[0] * SETTINGS.rate
        def write():
            try:
                WRITER.write("written")
            except Exception:
                return 0
            return 1
    """
    source = """
        import pickle, sys
        import foldpar, store
        from store import LOCK

        def train(fold):
            with LOCK:
                return store.query()

        store.SETTINGS.rate, store.WRITER = 3, open("log", "w")
        print(store.query(), foldpar.run_folds(train, range(9), executor=sys.argv[1]).mean)
        result = foldpar.run_folds(lambda fold: store.write(), range(9))
        print(result.mean, result.run.where)
        try:
            foldpar.run_folds(lambda fold: store.write(), range(9), executor=sys.argv[1])
        except pickle.PicklingError as error:
            print(error)
    """
    out, err = run_script(write_files(tmp_path, {"store.py": module}), source, address_of(workers))
    assert out.startswith("30 30.0\n1.0 in the caller (it cannot travel)\nstore.WRITER (a TextIO")
    assert err.count("store.WRITER") == 1


def test_what_a_distribution_installed_is_a_library_wherever_it_lies(tmp_path):
    files = {
        "installed/__init__.py": "",
        "installed-1.0.dist-info/RECORD": "installed/__init__.py,sha256=0,0\n",
        "editable/__init__.py": "",
        "editable-1.0.dist-info/RECORD": "__editable__.editable-1.0.pth,,\n",
        "editable.egg-info/SOURCES.txt": "editable/__init__.py\n",
        "own.py": "",
    }
    write_files(tmp_path, files)
    names = ["installed/__init__.py", "installed/deep/part.py", "editable/__init__.py", "own.py"]
    assert [is_user_path(str(tmp_path / each)) for each in names] == [False, False, True, True]


# Global models


class Weights:
    def __init__(self):
        self.steps = np.zeros(1)
        self.lock = None

    def step(self):
        self.steps += 1
        return self.steps[0]


class Holder:
    model = Weights()


IN_MODULE, IN_LIST, FROM_LIBRARY = Weights(), [("name", Weights())], SGDRegressor(random_state=0)
BOUND, _made_on_first_use, _by_key = Weights().step, None, {}


@functools.cache
def loaded_model():
    return {"network": Weights()}


def step_every_model(default=Weights()):  # noqa: B008
    global _made_on_first_use
    _made_on_first_use = _made_on_first_use or Weights()
    models = [IN_MODULE, IN_LIST[0][1], Holder.model, default, _made_on_first_use]
    models += [loaded_model()["network"], _by_key.setdefault("key", Weights())]
    FROM_LIBRARY.partial_fit([[1.0]], [1.0])
    assert loaded_model()["network"] is models[5]
    return max(BOUND(), FROM_LIBRARY.t_ - 1, *(each.step() for each in models))


class TrainsGlobals(RegressorMixin, BaseEstimator):
    def __init__(self, value=0):
        self.value = value

    def fit(self, X, y):
        self.steps_ = step_every_model()
        return self

    def score(self, X, y):
        return self.steps_


def test_no_global_model_carries_its_weights_into_another_fit(backend):
    assert foldpar.run_folds(lambda _: step_every_model(), ROWS, executor=backend).mean == 1
    model, grid = make_pipeline(StandardScaler(), TrainsGlobals()), range(3)
    search = foldpar.GridSearchCV(model, {"trainsglobals__value": grid}, executor=backend)
    assert list(search.fit(ROWS, TARGETS).cv_results_["mean_test_score"]) == [1, 1, 1]
    assert (IN_MODULE.steps[0], _made_on_first_use, _by_key) == (0, None, {})


@functools.cache
def slow_table(log):
    note(log, os.getpid())
    return {"scale": 10}


class CountsCopies:
    def __init__(self, log):
        self.log, self.words = log, dict.fromkeys(map(str, range(5000)), 1)

    def __setstate__(self, state):
        vars(self).update(state)
        note(self.log, os.getpid())


def test_a_loader_and_a_large_global_are_paid_for_once_a_process(backend, tmp_path):
    vocabulary = CountsCopies(tmp_path / "copies")

    def scale(X):
        return X * slow_table(tmp_path / "loads")["scale"] * vocabulary.words["7"]

    model = make_pipeline(FunctionTransformer(scale), Ridge())
    options = {"cv": 10, "executor": foldpar.Executor(backend, n_jobs=2)}
    for call in (
        lambda: foldpar.cross_validate(model, ROWS, TARGETS, **options),
        lambda: foldpar.run_folds(lambda fold: scale(1), ROWS, **options),
    ):
        before = [len(notes(tmp_path / name)) for name in ("loads", "copies")]
        assert not call().failures
        for name, known in zip(("loads", "copies"), before, strict=True):
            processes = notes(tmp_path / name)[known:]
            assert len(processes) == len(set(processes))


def test_in_the_caller_a_scorers_list_fills_as_in_scikit_learn():
    seen = []

    def scorer(model, X, y):
        seen.append(model)
        return 0

    foldpar.cross_validate(Ridge(), ROWS, TARGETS, scoring=scorer, n_jobs=1)
    assert len(seen) == 5


def test_what_on_fold_changes_is_not_undone():
    done = []
    executor = foldpar.Executor("serial", on_fold=lambda fold: done.append(fold.index))
    result = foldpar.run_folds(lambda fold: done.append(9) or len(done), ROWS, executor=executor)
    assert (done, list(result["test_score"])) == ([0, 1, 2, 3, 4], [1, 2, 3, 4, 5])


def test_a_global_that_a_fold_keeps_is_its_own(backend):
    history = []

    def train(fold):
        history.append(fold.index)
        fold.keep(history=history)
        return 0

    folds = foldpar.run_folds(train, ROWS, cv=3, executor=backend).folds
    assert [each.kept["history"] for each in folds] == [[0], [1], [2]]


# What cannot be pickled


class KeepsLock(Ridge):
    def fit(self, X, y):
        self.writer_ = threading.Lock()
        return super().fit(X, y)


def test_what_cannot_travel_runs_in_the_caller_with_one_notice(capsys, diabetes):
    lock = threading.Lock()

    def scorer(model, X, y):
        with lock:
            return model.score(X, y)

    search = foldpar.GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, scoring=scorer)
    found = foldpar.cross_validate(search, *diabetes)
    expected = ms.cross_val_score(ms.GridSearchCV(Ridge(), {"alpha": [0.1, 1]}), *diabetes)
    assert_allclose(found["test_score"], expected)
    assert capsys.readouterr().err.count("scorer -> lock (a lock) cannot be pickled") == 1
    kept = foldpar.cross_validate(KeepsLock(), *diabetes, return_estimator=True)
    assert [hasattr(each, "writer_") for each in kept["estimator"]] == [True] * 5
    assert capsys.readouterr().err.count("writer_ (a lock)") == 1


def test_workers_refuse_what_cannot_travel_before_any_fit(workers, tmp_path):
    with open(tmp_path / "log", "w") as log:

        def train(fold):
            print("a fit", file=log)

        for executor in (workers, foldpar.Executor(fold_timeout=9)):
            with pytest.raises(pickle.PicklingError, match=r"train -> log \(a TextIOWrapper\)"):
                foldpar.run_folds(train, ROWS, executor=executor)
    assert notes(tmp_path / "log") == []


def test_a_fitted_model_that_cannot_be_pickled_does_not_fail_a_search(backend, diabetes, tmp_path):
    executor, grid = foldpar.Executor(backend, checkpoint=tmp_path), {"alpha": [0.1, 9]}
    expected = ms.GridSearchCV(KeepsLock(), grid).fit(*diabetes).predict(diabetes[0])
    for _ in range(2):
        search = foldpar.GridSearchCV(KeepsLock(), grid, executor=executor).fit(*diabetes)
        assert_allclose(search.predict(diabetes[0]), expected)


def test_a_fit_parameter_may_hold_an_open_file(tmp_path):
    class Reports(Ridge):
        def fit(self, X, y, callbacks):
            print("fit", file=callbacks[0]["file"])
            return super().fit(X, y)

    with open(tmp_path / "log", "w") as log:
        foldpar.cross_validate(Reports(), ROWS, TARGETS, params={"callbacks": [{"file": log}]})
    assert notes(tmp_path / "log") == ["fit"] * 5


def test_a_crash_is_not_called_a_misconfigured_model(workers):
    executor = foldpar.Executor(workers, retries=0)
    with pytest.raises(ValueError, match="All the 2 fits failed") as caught:
        foldpar.run_folds(lambda fold: os._exit(3), ROWS, cv=2, executor=executor)
    assert "misconfigured" not in str(caught.value)


# Threads


def test_threads_take_turns_with_a_global_model_and_the_generators():
    model, results = Weights(), {}

    def train(fold):
        first = np.random.rand()
        model.step()
        time.sleep(0.01)
        return model.step() + first + np.random.rand()

    def call(seed):
        executor = foldpar.Executor("serial", random_state=seed % 2)
        results[seed] = list(foldpar.run_folds(train, ROWS, executor=executor)["test_score"])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(2, 8)))
    call(0), call(1)
    assert all(results[seed] == results[seed % 2] for seed in range(8))
    assert model.steps[0] == 0


def test_a_fold_in_the_caller_may_call_foldpar_from_its_own_threads(diabetes):
    def inner(alpha):
        return foldpar.cross_validate(Ridge(alpha), *diabetes, executor="serial").mean

    def train(fold):
        with ThreadPoolExecutor(2) as threads:
            return max(threads.map(inner, [0.1, 1]))

    found = foldpar.run_folds(train, ROWS, cv=2, executor="serial").mean
    assert found == pytest.approx(ms.cross_val_score(Ridge(0.1), *diabetes).mean())


@pytest.mark.slow
def test_a_change_to_a_large_table_reaches_warm_workers(workers):
    table = {number: [number] for number in range(20_000)}

    def read(fold):
        table[7].append(0)
        return table[7][0] + len(table[7]) + isinstance(table[8][0], float)

    means = []
    for change in (lambda: None, lambda: table[7].insert(0, 100), lambda: table.update({8: [8.0]})):
        change()
        means.append(foldpar.run_folds(read, ROWS, executor=workers).mean)
    assert means == [9, 103, 104]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_was_never_imported(backend, tmp_path):
    source = """
        import dataclasses, sys, foldpar

        @dataclasses.dataclass
        class Settings:
            rate: float = 2.0
            device: Absent = None

        def train(fold: Absent) -> float:
            return Settings().rate * len(dataclasses.fields(Settings)) * len([1, 2, 3][1:])

        print(foldpar.run_folds(train, range(4), cv=2, executor=sys.argv[1]).mean)
    """
    assert run_script(tmp_path, source, address_of(backend)) == ("8.0\n", "")
