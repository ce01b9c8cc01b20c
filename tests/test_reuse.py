"""A stored result is reused when nothing that matters has changed, and else the user is told."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import foldpar
from support import (
    ROWS,
    TARGETS,
    CommandLineCluster,
    library,
    needs_deep_learning,
    needs_posix,
    polars,
    write_files,
)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(function, X=ROWS, backend="serial", **options):
    executor = foldpar.Executor(backend, checkpoint="runs", random_state=0, **options)
    result = foldpar.run_folds(function, X, cv=2, executor=executor, error_score="raise")
    return result.mean, result.run.n_reused


def in_a_child(path):
    context = multiprocessing.get_context("fork")
    found = context.Value("d")
    child = context.Process(target=lambda: setattr(found, "value", float(Path(path).read_text())))
    child.start()
    child.join()
    return found.value


def write(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(str(value))


def write_table(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    polars().DataFrame({"a": [value]}).write_parquet(path)


def write_files_to_count(folder, count):
    for each in range(count):
        write(f"{folder}/{each}.txt", "")


def output_of(*command, **options):
    return float(subprocess.check_output(*command, **options))


# Most names are computed, so that only watching can find them.
WAYS_TO_READ = {
    "open": (lambda f: float(Path(f"config{1}").read_text()), lambda v: write("config1", v)),
    "pandas": (lambda f: pd.read_csv(f"t{1}").iloc[0, 0], lambda v: write("t1", f"a\n{v}")),
    "native": (lambda f: polars().read_parquet("t.pq").item(), lambda v: write_table("t.pq", v)),
    "native folder": (
        lambda f: polars().read_parquet("parts").item(),
        lambda v: write_table("parts/0.parquet", v),
    ),
    "listing": (lambda f: len(os.listdir(f"d{1}")), lambda v: write_files_to_count("d1", v)),
    "pattern": (
        lambda f: len(list(Path().glob(f"d{1}/*.txt"))),
        lambda v: write_files_to_count("d1", v),
    ),
    "script": (lambda f: output_of(["sh", f"s{1}"]), lambda v: write("s1", f"echo {v}")),
    "shell": (lambda f: output_of(f"cat c{1}", shell=True), lambda v: write("c1", v)),
    "child": (lambda f: in_a_child(f"c{1}"), lambda v: write("c1", v)),
}


@pytest.mark.parametrize("way", WAYS_TO_READ)
@pytest.mark.slow
def test_a_file_that_a_fold_reads_counts(way, slow_starting_backend, capsys):
    function, change = WAYS_TO_READ[way]
    found = [change(value) or run(function, backend=slow_starting_backend) for value in (1, 1, 2)]
    assert found == [(1, 0), (1, 2), (2, 0)]
    assert capsys.readouterr().err.count("not reused: the ") == 1


def test_variables_and_arguments_count_if_the_users_code_reads_them(workers, monkeypatch, capsys):
    def train(fold):
        assert os.environ.get("SLURM_JOB_ID", "") != "?" and {**os.environ}
        return float(os.getenv("RATE")) + float(sys.argv[1])

    def with_these(rate, argument, other):
        monkeypatch.setattr(sys, "argv", ["script.py", argument])
        for name, value in {"RATE": rate, "SLURM_JOB_ID": other, "UNREAD": other}.items():
            monkeypatch.setenv(name, value)
        return run(train, backend=workers if other == "a" else "serial")

    settings = [("1", "10", "a"), ("1", "10", "b"), ("2", "10", "b"), ("1", "20", "b")]
    found = [with_these(*each) for each in [*settings, settings[1]]]
    assert found == [(11, 0), (11, 2), (12, 0), (21, 0), (11, 2)]
    said = capsys.readouterr().err
    assert "the environment variable RATE has changed" in said
    assert b"SLURM" not in Path("runs/checkpoint.sqlite").read_bytes()


@needs_posix
def test_what_folds_write_does_not_count(backend):
    def train(fold):
        with open("log.txt", "a") as file:
            file.write("more")
        subprocess.run(["sh", "-c", "date +%N > best.bin"])  # as native code would
        return len(os.listdir(".")) * 0 + bool(Path("log.txt").read_text())

    for name in ("log.txt", "best.bin"):
        write(name, "from an earlier run")
    assert [run(train, backend=backend) for _ in "abc"] == [(1, 0), (1, 2), (1, 2)]


@pytest.mark.slow
def test_a_file_that_only_the_cluster_has(tmp_path):
    def train(fold):
        return float(Path(os.environ["ON_THE_NODE"]).read_text())

    with CommandLineCluster(tmp_path) as cluster:
        cluster.add_worker(env={"ON_THE_NODE": str(tmp_path / "node.txt")})
        found = [write("node.txt", v) or run(train, backend=cluster.address) for v in (1, 1, 2)]
    assert found == [(1, 0), (1, 2), (2, 0)]


def test_files_that_records_in_the_data_name_count():
    rows = [{"image": f"image{each % 2}.pq"} for each in range(4)]
    found = []
    for value in (1, 1, 3):
        write_table("image0.pq", 1), write_table("image1.pq", value)
        found.append(
            run(lambda f: polars().read_parquet(f.X_test[1]["image"]).item(), rows, version="1")
        )
    assert found == [(1, 0), (1, 2), (3, 0)]


def test_hdf5_data_goes_by_its_content():
    with h5py.File("data.h5", "w") as file:
        file["ones"], file["twos"], file["again"] = (np.full((4, 1), each) for each in (1, 2, 1))
        found = [run(lambda fold: fold.X_test.mean(), file[n]) for n in ("ones", "twos", "again")]
    assert found == [(1, 0), (2, 0), (1, 2)]


def test_data_that_cannot_be_read_is_refused():
    with pytest.raises(TypeError, match=r"cannot read a builtins\.generator"):
        run(lambda fold: 0, [(each for each in ()), None])


@needs_deep_learning
@pytest.mark.slow
def test_every_kind_of_tensor_goes_by_its_values():
    import torch

    def total(tensor):
        return run(lambda fold: abs(tensor.to_dense().sum().item()))

    for make in (
        lambda v: torch.tensor([v * 1j]),
        lambda v: torch.tensor([0.0, v]).to_sparse(),
        lambda v: torch.tensor(v, dtype=torch.bfloat16),
    ):
        assert [total(make(each)) for each in (1, 2, 1)] == [(1, 0), (2, 0), (1, 2)]


PROJECT = {
    "settings.py": "import time\nRATE, STARTED = 1, time.time()",
    "passed.py": "SCALE = 1",
    "late.py": '''"""A module."""\nVALUE = 0''',
    "network.py": """
        import dataclasses, functools, threading
        import attrs, numba, pydantic
        import passed, settings

        VERBOSE, LOCK = False, threading.Lock()

        class Options(pydantic.BaseModel):
            depth: int = 1
            n_jobs: int = 1

        @attrs.define
        class Sizes:
            width: int = 1

        @dataclasses.dataclass
        class Schedule:
            steps: list = dataclasses.field(default_factory=lambda: [1])

        @numba.njit
        def compiled(value):
            return value * 1

        @functools.lru_cache
        def table(number):
            return float(open(f"table{number}").read())

        def scale_of(module):
            return module.SCALE

        class Net:
            momentum = 1
            def fit(self, epochs=1):
                # trains
                return epochs * self.momentum * settings.RATE * scale_of(passed) * table(1)

        OPTIONS = Options()

        def train(fold):
            import late
            with LOCK:
                pass
            sizes = OPTIONS.depth * Sizes().width * Schedule().steps[0] * compiled.py_func(1)
            return Net().fit() * sizes + late.VALUE + VERBOSE * 0
    """,
    "table1": "1",
}


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Imports the project anew, as a new process would, with some text replaced."""
    library("pydantic_core")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in PROJECT:
            sys.modules.pop(name.removesuffix(".py"), None)

    def load(old="", new=""):
        assert any(old in text for text in PROJECT.values())
        write_files(tmp_path, {name: text.replace(old, new) for name, text in PROJECT.items()})
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("network")

    yield load
    forget()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# trains", '"""Trains."""\n\n'),
        ("class Net:", '# A network.\n        class Net:\n            "A network."'),
        ("A module.", "Another docstring."),
        ("VERBOSE, LOCK = False", "VERBOSE, LOCK = True"),
        ("OPTIONS = Options()", "OPTIONS = Options()\n        vars(OPTIONS)['n_jobs'] = 8"),
        ("OPTIONS = Options()", "OPTIONS, unused = Options(), 7"),
    ],
    ids=["docstring", "comment", "module docstring", "verbose", "n_jobs", "unused"],
)
def test_an_edit_that_changes_nothing_costs_nothing(edited, old, new):
    assert [run(edited().train), run(edited(old, new).train)] == [(1, 0), (1, 2)]


@pytest.mark.parametrize(
    ("old", "new", "said", "is_setting"),
    [
        ("return epochs", "return 2 * epochs", "`Net.fit` was edited", False),
        ("value * 1", "value * 2", "`compiled` was edited", False),
        ("VALUE = 0", "VALUE = 1", "`late` was edited", False),
        ("RATE, STARTED = 1", "RATE, STARTED = 2", "`settings.RATE` has changed", True),
        ("SCALE = 1", "SCALE = 2", "`passed.SCALE` has changed", True),
        ("momentum = 1", "momentum = 2", "`Net.momentum` has changed", True),
        ("epochs=1", "epochs=2", "epochs` has changed", True),
        ("depth: int = 1", "depth: int = 2", "Options", True),
        ("width: int = 1", "width: int = 2", "Sizes", True),
        ("lambda: [1]", "lambda: [2]", "Schedule", True),
    ],
    ids=lambda value: value if "`" in str(value) else "",
)
def test_a_change_is_named_and_only_code_can_be_vouched_for(
    edited, old, new, said, is_setting, capsys
):
    assert [run(edited().train), run(edited(old, new).train)] == [(1, 0), (2, 0)]
    (notice,) = capsys.readouterr().err.splitlines()
    assert "not reused" in notice
    assert said in notice
    vouched = [run(each.train, version="v1") for each in map(edited, ("", old), ("", new))]
    assert vouched == [(1, 0), (2, 0) if is_setting else (1, 2)]
    assert run(edited().train, version="v2") == (1, 0)


def test_a_file_behind_a_warm_cache_counts(edited, backend):
    network = edited()
    network.table(1)
    foldpar.run_folds(network.train, ROWS, executor=backend)
    assert run(network.train, backend=backend) == (1, 0)
    network = edited()
    write("table1", 2)
    assert run(network.train) == (2, 0)


def test_other_lambdas_and_closures_are_never_vouched_for():
    def times(factor):
        def train(fold):
            return factor

        return train

    functions = [lambda fold: 1, lambda fold: 2, times(3), times(4), times(3)]
    found = [run(each, version="v1") for each in functions]
    assert found == [(1, 0), (2, 0), (3, 0), (4, 0), (3, 2)]


@pytest.mark.parametrize(
    "model", [RandomForestRegressor(2), LGBMRegressor(n_estimators=2)], ids=str
)
def test_n_jobs_and_verbose_do_not_count(model, capsys):
    def n_reused(y=TARGETS, **settings):
        executor = foldpar.Executor("serial", checkpoint="runs", random_state=0)
        changed = model.set_params(**settings)
        return foldpar.cross_validate(changed, ROWS, y, executor=executor).run.n_reused

    assert [n_reused(), n_reused(n_jobs=2, verbose=0), n_reused(-TARGETS)] == [0, 5, 0]
    assert "not reused: the data changed." in capsys.readouterr().err


def test_a_patch_to_a_library_counts(monkeypatch):
    def score():
        executor = foldpar.Executor("serial", checkpoint="runs", random_state=0)
        return foldpar.cross_validate(Ridge(), ROWS, TARGETS, executor=executor).mean

    assert score() != 7
    monkeypatch.setattr(Ridge, "score", lambda *_: 7)
    assert score() == 7


def test_a_lock_in_the_data_is_no_obstacle():
    rows = [{"value": 1, "lock": threading.Lock()} for _ in range(4)]
    assert [run(lambda fold: fold.X_test[0]["value"], rows) for _ in "ab"] == [(1, 0), (1, 2)]
