"""A resumed run does only what is missing, and never returns a stale score."""

import contextlib
import os
import pickle
import shutil
import signal
import sqlite3
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import foldpar
from foldpar.checkpoint import file as checkpoint_file
from foldpar.checkpoint import records, store
from foldpar.checkpoint.file import CheckpointFile
from foldpar.fingerprints.objects import Fingerprinter
from foldpar.splits import Split
from support import (
    ROWS,
    TARGETS,
    Scripted,
    address_of,
    as_in_a_new_process,
    notes,
    polars,
    run_script,
    start_script,
    wait_until,
)

UNSEEDED_SEARCH = """
    import os, sys, time
    import numpy as np
    from scipy import stats
    from sklearn.base import BaseEstimator
    from sklearn.model_selection import KFold
    import foldpar

    class Noisy(BaseEstimator):
        def __init__(self, level=0, folder=os.getcwd()):
            self.level, self.folder = level, folder
        def fit(self, X, y):
            log = os.path.join(self.folder, "log")
            with open(log, "a") as file:
                file.write("fit\\n")
            if os.path.exists(log + ".stall") and len(open(log).readlines()) > 7:
                time.sleep(600)
            self.noise_ = np.random.rand()
            return self
        def score(self, X, y):
            return self.level + self.noise_ + y.sum()

    executor = foldpar.Executor(sys.argv[1], n_jobs=1, checkpoint=sys.argv[2])
    search = foldpar.RandomizedSearchCV(
        Noisy(), {"level": stats.uniform()}, n_iter=4, cv=KFold(5, shuffle=True), refit=False,
        executor=executor,
    ).fit(np.zeros((20, 1)), np.arange(20))
    print([search.cv_results_[f"split{index}_test_score"].tolist() for index in range(5)])
"""


def fingerprint(obj):
    return Fingerprinter()(obj).digest


def stored(folder):
    with contextlib.closing(CheckpointFile(folder)) as file:
        return len(file.read("results"))


@pytest.mark.slow
def test_a_killed_search_resumes_and_equals_an_unbroken_one(backend, tmp_path):
    (tmp_path / "log.stall").touch()
    script = start_script(tmp_path, UNSEEDED_SEARCH, address_of(backend), "runs")
    wait_until(lambda: len(notes(tmp_path / "log")) == 8)
    wait_until(lambda: stored(tmp_path / "runs") == 7)
    script.kill()
    script.communicate()
    (tmp_path / "log.stall").unlink()
    # The same random draws without any result: an unbroken run.
    shutil.copytree(tmp_path / "runs", tmp_path / "unbroken")
    with contextlib.closing(sqlite3.connect(tmp_path / "unbroken/checkpoint.sqlite")) as database:
        database.executescript("DELETE FROM results")
    resumed, said = run_script(tmp_path, UNSEEDED_SEARCH, address_of(backend), "runs")
    assert "Reused 7 results" in said
    assert len(notes(tmp_path / "log")) == 8 + 13
    assert resumed == run_script(tmp_path, UNSEEDED_SEARCH, "serial", "unbroken")[0]


def into(folder, backend="serial", **options):
    return foldpar.Executor(backend, checkpoint=folder, progress=False, **options)


def test_a_grown_grid_reuses_what_it_can(backend, tmp_path, diabetes):
    def search(grid, executor):
        return foldpar.GridSearchCV(Ridge(), grid, executor=executor).fit(*diabetes)

    search({"alpha": [1, 2]}, into(tmp_path, backend))
    grid = {"alpha": [0.5, 1, 2], "fit_intercept": [True, False]}
    grown = search(grid, into(tmp_path, backend))
    assert "Reused 10 of 30 results" in str(grown.report())
    assert_array_equal(
        grown.cv_results_["mean_test_score"], search(grid, backend).cv_results_["mean_test_score"]
    )


def test_a_grown_random_search_keeps_its_draws(tmp_path, diabetes):
    np.random.rand()
    space, options = (
        {"alpha": stats.uniform()},
        {"cv": KFold(shuffle=True), "executor": into(tmp_path)},
    )
    for n_iter in (2, 3):
        search = foldpar.RandomizedSearchCV(Ridge(), space, n_iter=n_iter, **options).fit(*diabetes)
    assert search.result().run.n_reused == 10


def noisy(executor, **options):
    scoring = "neg_mean_squared_error"
    return foldpar.cross_validate(
        Scripted(), ROWS, TARGETS, scoring=scoring, executor=executor, **options
    )


@pytest.mark.parametrize(
    "call",
    [
        noisy,
        lambda e: foldpar.cross_validate(
            Ridge(), ROWS, TARGETS, cv=KFold(shuffle=True), executor=e
        ),
        lambda e: foldpar.run_folds(lambda fold: fold.seed, ROWS, executor=e),
        lambda e: foldpar.run_folds(
            lambda fold: np.random.default_rng().random(), ROWS, executor=e
        ),
    ],
    ids=["fits", "splits", "seed", "default_rng"],
)
def test_repeated_random_calls_differ_and_resume_as_many(call, backend, tmp_path):
    def script():
        as_in_a_new_process()
        results = [call(into(tmp_path, backend)) for _ in range(3)]
        return [each.mean for each in results], [each.run.n_reused for each in results]

    means, n_reused = script()
    assert (len(set(means)), n_reused) == (3, [0, 0, 0])
    assert script() == (means, [5, 5, 5])


def test_a_repeated_call_with_nothing_random_is_reused(tmp_path):
    model = DecisionTreeRegressor(max_features=1, random_state=0)
    runs = [foldpar.cross_validate(model, ROWS, TARGETS, executor=into(tmp_path)) for _ in "abc"]
    assert [each.run.n_reused for each in runs] == [0, 5, 5]


def test_a_seed_sweep_gives_what_it_gives_without_a_checkpoint(tmp_path):
    def sweep(executor):
        for seed in (0, 1, 0):
            np.random.seed(seed)
            np.random.rand()
            yield from (noisy(executor, cv=KFold(shuffle=True)).mean for _ in "ab")

    expected = list(sweep("serial"))
    assert len(set(expected)) == 4
    assert list(sweep(into(tmp_path))) == list(sweep(into(tmp_path))) == expected


def test_a_call_that_was_broken_off_resumes_in_the_same_process(tmp_path):
    def interrupt(fold):
        if fold.index == 2:
            raise KeyboardInterrupt

    np.random.seed(0)
    with pytest.raises(KeyboardInterrupt):
        noisy(into(tmp_path, on_fold=interrupt))
    assert noisy(into(tmp_path)).run.n_reused == 3


def test_a_new_numpy_seed_is_obeyed(tmp_path, diabetes):
    def mean(seed, executor):
        np.random.seed(seed)
        return foldpar.cross_validate(
            Ridge(), *diabetes, cv=KFold(shuffle=True), executor=executor
        ).mean

    assert [mean(each, into(tmp_path)) for each in (0, 1)] == [
        mean(each, "serial") for each in (0, 1)
    ]


def test_a_nested_search_resumes_whole(tmp_path, diabetes):
    search = foldpar.GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv=KFold(3, shuffle=True))
    options = {
        "return_estimator": True,
        "return_predictions": "predict",
        "executor": into(tmp_path),
    }
    first, second = (
        as_in_a_new_process() or foldpar.cross_validate(search, *diabetes, **options) for _ in "ab"
    )
    assert second.run.n_reused == second.run.n_fits == 35
    assert_array_equal(first.predictions, second.predictions)
    assert second["estimator"][0].best_params_ == first.folds[0].params


@pytest.mark.parametrize(
    "change",
    [
        {"X": ROWS + np.eye(20, 2)},
        {"y": -TARGETS},
        {"estimator": Ridge(alpha=1.5)},
        {"scoring": "neg_max_error"},
        {"cv": 4},
        {"params": {"sample_weight": TARGETS + 1}},
        {"return_train_score": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_is_never_served_stale(tmp_path, change):
    usual = {
        "estimator": Ridge(),
        "X": ROWS,
        "y": TARGETS,
        "executor": into(tmp_path, random_state=0),
    }
    runs = [foldpar.cross_validate(**usual | each) for each in ({}, change, {})]
    assert [each.run.n_reused for each in runs] == [0, 0, 5]


def test_another_library_version_is_never_served_stale(tmp_path, monkeypatch):
    foldpar.cross_validate(Ridge(), ROWS, TARGETS, executor=into(tmp_path, random_state=0))
    monkeypatch.setattr(sklearn, "__version__", sklearn.__version__ + ".post1")
    assert (
        foldpar.cross_validate(
            Ridge(), ROWS, TARGETS, executor=into(tmp_path, random_state=0)
        ).run.n_reused
        == 0
    )


@pytest.mark.parametrize("kind", [Path, str])
def test_a_changed_file_is_never_served_stale(tmp_path, kind):
    paths = [tmp_path / f"{index}.txt" for index in range(5)]
    for text in ("1", "2"):
        for path in paths:
            path.write_text(text)
        X, executor = list(map(kind, paths)), into(tmp_path / "runs", random_state=0)
        result = foldpar.run_folds(
            lambda f: int(Path(f.X_test[0]).read_text()), X, executor=executor
        )
        assert result.mean == int(text)


@pytest.mark.slow
def test_edited_code_is_never_served_stale(tmp_path):
    source = """
        import foldpar, helper
        {comment}
        def own(): return {own}
        def train(fold):
            import late
            return own() + helper.value() + late.VALUE
        executor = foldpar.Executor("serial", checkpoint="runs", progress=False)
        result = foldpar.run_folds(train, list(range(9)), executor=executor)
        print(result.mean, result.run.n_reused)
    """

    def run(own=1, helper=10, late=100, comment=""):
        (tmp_path / "helper.py").write_text(
            f"def deep(): return {helper}\ndef value(): return deep()"
        )
        (tmp_path / "late.py").write_text(f"VALUE = {late}")
        text = source.format(own=own, comment=comment)
        return run_script(tmp_path, text, env={"PYTHONDONTWRITEBYTECODE": "1"})[0].split()

    assert run() == ["111.0", "0"]
    assert run(comment="# lines move\n\n") == ["111.0", "5"]
    assert run(own=2) == ["112.0", "0"]
    assert run(helper=20) == ["121.0", "0"]
    assert run(late=200) == ["211.0", "0"]


@pytest.mark.slow
def test_a_setting_changed_at_run_time_is_never_served_stale(tmp_path):
    (tmp_path / "config.py").write_text("import time\nRATE, STARTED = 0, time.time()")
    source = """
        import sys
        import config, foldpar

        def train(fold):
            import config
            return config.RATE

        config.RATE = int(sys.argv[1])
        executor = foldpar.Executor("serial", checkpoint="runs")
        result = foldpar.run_folds(train, range(9), executor=executor)
        print(result.mean, result.run.n_reused)
    """
    found = [run_script(tmp_path, source, rate)[0] for rate in (1, 2, 1)]
    assert found == ["1.0 0\n", "2.0 0\n", "1.0 5\n"]


def test_fingerprints_tell_apart_what_matters():
    def closure(value):
        return FunctionTransformer(lambda X: X + value)

    def objects():
        return [
            *(
                1,
                1.0,
                True,
                "1",
                [1],
                (1,),
                {1},
                {1: None},
                np.int64(1),
                np.ones(1),
                np.ones(1, int),
            ),
            *(pd.Series(["a"]), pd.Series(["a"], dtype="category"), pd.Series(["a"], name="n")),
            *(pd.DataFrame({"a": [2**60 + each, None]}, dtype="Int64") for each in (0, 1)),
            pd.Series(["a"], dtype=pd.CategoricalDtype(ordered=True)),
            *(polars().DataFrame({"a": [each]}) for each in ("x", "y")),
            *(sparse.csr_array(np.eye(2)[::each]) for each in (1, -1)),
            *(make_pipeline(closure(1), closure(2)), make_pipeline(closure(2), closure(1))),
            *(np.random.RandomState(0), np.random.RandomState(1), np.sin, np.cos),
        ]

    digests = list(map(fingerprint, objects()))
    assert len(set(digests)) == len(digests)
    assert digests == list(map(fingerprint, objects()))


@pytest.mark.filterwarnings(r"ignore:\s*\d+ fits failed")
@pytest.mark.parametrize("act", ["raise", "exit", "block"])
def test_every_failure_is_tried_again(tmp_path, act):
    executor = into(tmp_path, "local", retries=0, fold_timeout=0.5, random_state=0)
    for _ in range(2):
        result = foldpar.cross_validate(Scripted(act=act, at=0), ROWS, TARGETS, executor=executor)
    assert (result.run.n_reused, len(result.failures)) == (4, 1)


@pytest.mark.parametrize("ending", [SystemExit(143), RuntimeError("pre-empted")], ids=repr)
def test_what_a_sigterm_handler_raises_ends_the_call(tmp_path, ending):
    def handler(*_):
        raise ending

    def train(fold):
        with contextlib.suppress(FileExistsError):
            if fold.index == 2:
                (tmp_path / "once").touch(exist_ok=False)
                signal.raise_signal(signal.SIGTERM)
        return 1

    executor, before = (
        into(tmp_path / "runs", random_state=0),
        signal.signal(signal.SIGTERM, handler),
    )
    try:
        with pytest.raises(type(ending)):
            foldpar.run_folds(train, ROWS, executor=executor)
    finally:
        assert signal.signal(signal.SIGTERM, before) is handler
    resumed = foldpar.run_folds(train, ROWS, executor=executor)
    assert (resumed.mean, resumed.run.n_reused) == (1, 2)


def test_an_open_reader_neither_ends_a_run_nor_loses_its_results(tmp_path):
    def run(cv):
        executor = into(tmp_path, random_state=0)
        return foldpar.cross_validate(Ridge(), ROWS, TARGETS, cv=cv, executor=executor).run.n_reused

    run(2)
    with contextlib.closing(sqlite3.connect(tmp_path / "checkpoint.sqlite")) as reader:
        cursor = reader.execute("SELECT * FROM sqlite_master")
        assert [run(5), run(5), stored(tmp_path)] == [0, 5, 7]
        cursor.close()
    assert [run(5), stored(tmp_path)] == [5, 7]
    assert os.listdir(tmp_path) == ["checkpoint.sqlite"]


def test_what_is_kept_is_stored(backend, tmp_path):
    def train(fold):
        fold.keep(history=np.arange(fold.index))
        return time.time()

    first, second = (
        foldpar.run_folds(train, ROWS, executor=into(tmp_path, backend, random_state=0))
        for _ in "ab"
    )
    assert first.mean == second.mean
    assert list(second.folds[3].kept["history"]) == [0, 1, 2]


def test_what_is_too_large_for_one_value_is_stored_in_pieces(tmp_path, monkeypatch):
    def train(fold):
        fold.keep(weights=np.arange(1000) + fold.index)
        return 0

    monkeypatch.setattr(checkpoint_file, "_PIECE_BYTES", 500)
    for n_reused in (0, 5):
        result = foldpar.run_folds(train, ROWS, executor=into(tmp_path))
        assert result.run.n_reused == n_reused
        assert_array_equal(result.folds[3].kept["weights"], np.arange(3, 1003))
    with contextlib.closing(sqlite3.connect(tmp_path / "checkpoint.sqlite")) as database, database:
        database.execute("DELETE FROM pieces WHERE position = 2")
    with pytest.raises(foldpar.CheckpointError, match="piece"):
        foldpar.run_folds(train, ROWS, executor=into(tmp_path))


@pytest.mark.slow
def test_two_runs_share_a_directory(tmp_path):
    source = """
        import sys, time, foldpar
        number = int(sys.argv[1])
        executor = foldpar.Executor("serial", checkpoint="runs", random_state=0)
        train = lambda fold: time.sleep(0.02) or number
        print(foldpar.run_folds(train, list(range(60)), cv=60, executor=executor).mean)
    """
    for each in "12":
        (tmp_path / each).mkdir()
    scripts = [start_script(tmp_path / n, source.replace('"runs"', '"../runs"'), n) for n in "12"]
    assert [each.communicate()[0] for each in scripts] == ["1.0\n", "2.0\n"]
    assert stored(tmp_path / "runs") == 120


def change_version(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"0.125", b"0.999")), "checksum"),
        (change_version, "format version 99, newer"),
    ],
    ids=["overwritten", "truncated", "altered", "newer"],
)
def test_a_damaged_or_newer_checkpoint_is_refused_and_untouched(tmp_path, harm, message):
    executor, path = into(tmp_path, random_state=0), tmp_path / "checkpoint.sqlite"
    foldpar.cross_validate(Scripted(0.125), ROWS, TARGETS, executor=executor)
    harm(path)
    before = path.read_bytes()
    with pytest.raises(foldpar.CheckpointError, match=message):
        foldpar.cross_validate(Scripted(0.125), ROWS, TARGETS, executor=executor)
    assert path.read_bytes() == before


def test_scores_are_read_without_pickle(tmp_path, monkeypatch):
    foldpar.cross_validate(Ridge(), ROWS, TARGETS, executor=into(tmp_path, random_state=0))
    monkeypatch.setattr(store, "load_stored", None)
    result = foldpar.cross_validate(Ridge(), ROWS, TARGETS, executor=into(tmp_path, random_state=0))
    assert result.run.n_reused == 5


def test_format_version_1_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "checkpoint.sqlite")) as database:
        database.executescript(
            Path(__file__).with_name("data").joinpath("checkpoint-1.sql").read_text()
        )
    with contextlib.closing(CheckpointFile(tmp_path)) as file:
        rows = file.read("results")
        assert (len(file.read("runs")), len(file.read("draws"))) == (1, 2)
    found = [records.decode(row[3], tmp_path, b"", (0, 0), {}) for row in rows]
    assert sorted(each.score for each in found if not each.failure) == [10, 11, 20, 21]
    assert [each.failure.message for each in found if each.failure] == [
        "ArithmeticError: no good"
    ] * 2
    assert pickle.loads(rows[1][4]) == {"kept": {"history": [1]}}


def test_the_keys_of_format_version_1_have_not_moved():
    plain = [1, 2.5, "text", None, {"a": (True, b"b")}, {3}, np.arange(3.0)]
    assert fingerprint([*plain, Split(9, None, range(3)).digest()]).hex()[:16] == "9c7380c42fa39ce3"
