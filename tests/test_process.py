"""The process around a fold: its children, its settings and its output."""

import logging
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import SGDRegressor

import foldpar
from support import ROWS, TARGETS, address_of, needs_posix, run_script, wait_until, write_files


@needs_posix
def test_a_fold_can_start_processes(backend, tmp_path):
    source = """
        import concurrent.futures, logging, multiprocessing, os, subprocess, sys
        import helper

        def square(value):
            logging.getLogger("child").warning("squaring")
            return value * value

        def train(fold):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                total = sum(pool.map(square, [1, 2]))
            spawn = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
                total += pool.submit(helper.cube, 2).result() + pool.submit(abs, -1).result()
            total += int(subprocess.check_output([sys.executable, "-m", "helper"]))
            if (child := os.fork()) == 0:
                sys.exit(7)
            return total + os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        if __name__ == "__main__":
            import foldpar
            logging.basicConfig(filename="log", format="%(name)s %(message)s")
            options = {"cv": 2, "error_score": "raise", "executor": sys.argv[1]}
            print(foldpar.run_folds(train, range(4), **options).mean)
    """
    helper = "def cube(value): return value ** 3\nif __name__ == '__main__': print(100)"
    write_files(tmp_path, {"helper.py": helper})
    assert run_script(tmp_path, source, address_of(backend))[0] == "121.0\n"
    assert (tmp_path / "log").read_text() == "child squaring\n" * 4


@needs_posix
def test_a_forked_copy_of_the_caller_leaves_the_workers_alone(tmp_path):
    source = """
        import os, sys, foldpar
        def workers():
            executor = foldpar.Executor("local", n_jobs=1)
            return foldpar.run_folds(lambda fold: os.getpid(), range(9), executor=executor).mean
        before = workers()
        if (child := os.fork()) == 0:
            sys.exit(0)
        os.waitpid(child, 0)
        print(workers() == before)
    """
    assert run_script(tmp_path, source)[0] == "True\n"


def process_state():
    import matplotlib.pyplot as plt

    return {
        "directory": os.getcwd(),
        "variable": os.environ.get("SETTING"),
        "open": not sys.stdout.closed and sys.stdout.name != os.devnull,
        "numpy": np.geterr()["over"],
        "pandas": pd.get_option("display.max_rows"),
        "sklearn": sklearn.get_config()["working_memory"],
        "style": plt.rcParams["lines.linewidth"],
        "figures": len(plt.get_fignums()),
        "level": logging.getLogger("project").level,
        "recursion": sys.getrecursionlimit(),
    }


def test_a_fold_gets_the_callers_settings_and_its_own_reach_nobody(backend, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    def meddle(fold):
        fold.keep(**process_state())
        os.chdir("/")
        os.environ["SETTING"] = "the fold's"
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        sys.stdout.close()
        np.seterr(over="ignore")
        pd.set_option("display.max_rows", 1)
        sklearn.set_config(working_memory=1)
        plt.rcParams["lines.linewidth"] = 1
        plt.figure()
        logging.getLogger("project").setLevel(1)
        sys.setrecursionlimit(999)
        return 0

    plt.close("all")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SETTING", "the script's")
    monkeypatch.setattr(logging.getLogger("project"), "level", 15)
    with (
        np.errstate(over="raise"),
        pd.option_context("display.max_rows", 77),
        sklearn.config_context(working_memory=55),
        plt.rc_context({"lines.linewidth": 9}),
    ):
        expected = process_state()
        result = foldpar.run_folds(meddle, ROWS, cv=6, error_score="raise", executor=backend)
        assert [each.kept for each in result.folds] == [expected] * 6
        assert process_state() == expected


def test_a_cluster_gets_only_the_variables_that_the_script_set(client, tmp_path):
    source = """
        import os, sys, foldpar
        os.environ["MODE"] = "fast"
        os.environ["PATH"] += os.pathsep + "/opt/tools"
        def read(fold):
            fold.keep(**{name: os.environ.get(name) for name in ("MODE", "PATH", "TOKEN")})
            return 0
        kept = foldpar.run_folds(read, range(9), executor=sys.argv[1]).folds[0].kept
        print(kept["MODE"], kept["TOKEN"], "secret" in kept["PATH"], kept["PATH"][-10:])
    """
    given = {"TOKEN": "secret", "PATH": os.environ["PATH"] + os.pathsep + "/secret"}
    out = run_script(tmp_path, source, address_of(client), env=given)[0]
    assert out == "fast None False /opt/tools\n"


def test_prints_reach_the_caller_in_whole_lines_that_name_their_fold(workers, capfd):
    def talk(fold):
        print("one", end=" ", flush=True)
        print(f"line of {fold.index}")
        print("10%\r50%\r100%", file=sys.stderr)
        subprocess.run([sys.executable, "-Sc", "print('native')"], check=True)
        print("unfinished", end="")
        return 0

    foldpar.run_folds(talk, ROWS, cv=2, executor=foldpar.Executor(workers, fresh_workers=True))
    out, err = (sorted(text.splitlines()) for text in capfd.readouterr())
    assert err == ["[fold 0] 100%", "[fold 1] 100%"]
    said = [f"[fold {n}] {text}" for n in (0, 1) for text in (f"one line of {n}", "unfinished")]
    assert [line for line in out if not line.endswith("native")] == said
    assert len(out) == 6


def test_a_print_arrives_while_its_fold_runs_and_before_its_crash(workers, tmp_path, monkeypatch):
    class Watcher(list):
        def write(self, text):
            self.append(text)
            (tmp_path / "heard").touch()

        def flush(self):
            pass

    def talk(fold):
        print("begun")
        wait_until((tmp_path / "heard").exists)
        print("last words")
        os._exit(1)

    monkeypatch.setattr(sys, "stdout", heard := Watcher())
    with pytest.raises(ValueError, match="status 1"):
        executor = foldpar.Executor(workers, retries=0)
        foldpar.run_folds(talk, ROWS, cv=foldpar.Holdout(), executor=executor)
    assert heard == ["begun\n", "last words\n"]


def test_a_librarys_prints_arrive_too(workers, capsys):
    model = SGDRegressor(verbose=1, max_iter=1, tol=None)
    foldpar.cross_validate(model, ROWS, TARGETS, n_jobs=1, executor=workers)
    assert capsys.readouterr().out.count("-- Epoch 1\n") == 5


@pytest.mark.slow
def test_printing_does_not_put_off_the_time_limit(workers):
    def chatter(fold):
        while fold.index:
            print("still here")
            time.sleep(0.001)
        return 0

    executor = foldpar.Executor(workers, fold_timeout=1)
    with warnings.catch_warnings(action="ignore"):
        result = foldpar.run_folds(chatter, ROWS, cv=2, executor=executor)
    assert [each.kind for each in result.failures] == ["timeout"]


def test_log_records_reach_the_callers_handlers_once(backend, caplog, tmp_path):
    log = logging.getLogger("project.training")

    def train(fold):
        log.addHandler(logging.FileHandler(tmp_path / f"{fold.index}.log"))
        log.debug("too fine")
        log.info("fold %d of %s", fold.index, fold, extra={"loss": 0.5})
        try:
            return 1 / 0
        except ZeroDivisionError:
            log.exception("caught")
        return 0

    with caplog.at_level(logging.INFO, "project"):
        foldpar.run_folds(train, ROWS, cv=4, executor=backend)
    records = [each for each in caplog.records if each.name == log.name]
    said = sorted((each.getMessage()[:6], each.funcName) for each in records)
    assert said == [("caught", "train")] * 4 + [(f"fold {n}", "train") for n in range(4)]
    assert {each.loss for each in records if each.levelname == "INFO"} == {0.5}
    assert caplog.text.count("ZeroDivisionError: division by zero") == 4
    assert [(tmp_path / f"{n}.log").read_text().count("fold ") for n in range(4)] == [1] * 4
    assert log.handlers == []


@pytest.mark.slow
def test_logging_that_a_module_sets_up_writes_each_line_once(workers, tmp_path):
    module = """
        import logging
        from loguru import logger
        logging.basicConfig(filename="plain.log", filemode="w", level="INFO", format="%(message)s")
        logging.info("imported")
        logger.remove()
        logger.add("loguru.log", format="{function} {message}")
        def train(fold):
            logging.info("fit")
            logger.info("fit {}", "{0}")
            return 0
    """
    source = (
        "import sys, foldpar, own; foldpar.run_folds(own.train, range(9), executor=sys.argv[1])"
    )
    run_script(write_files(tmp_path, {"own.py": module}), source, address_of(workers))
    assert (tmp_path / "plain.log").read_text() == "imported\n" + "fit\n" * 5
    assert (tmp_path / "loguru.log").read_text() == "train fit {0}\n" * 5


def test_tracebacks_show_the_users_file_line_and_source(backend, tmp_path):
    source = """
        import sys, warnings, foldpar, own
        def train(fold):
            return own.divide(fold.index)
        warnings.simplefilter("ignore")
        print(foldpar.run_folds(train, range(9), executor=sys.argv[1]).failures[0].traceback)
    """
    write_files(tmp_path, {"own.py": "def divide(by):\n    return 1 / by\n"})
    out = run_script(tmp_path, source, address_of(backend))[0]
    assert (
        f'"{tmp_path}{os.sep}script.py", line 4, in train\n    return own.divide(fold.index)' in out
    )
    assert f'"{tmp_path}{os.sep}own.py", line 2, in divide\n    return 1 / by' in out


def test_pdb_lists_the_users_source(tmp_path):
    (tmp_path / "script.py").write_text(
        "import foldpar\ndef train(fold):\n    breakpoint()\n    return 1  # here\n"
        "foldpar.run_folds(train, range(9), cv=foldpar.Holdout(), executor='serial')"
    )
    options = {"input": "list\nc\n", "cwd": tmp_path, "capture_output": True, "text": True}
    out = subprocess.run([sys.executable, "script.py"], **options).stdout
    assert "script.py(" in out
    assert "return 1  # here" in out
