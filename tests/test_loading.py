"""`foldpar.load` and `foldpar status`."""

import json
import pickle
import shutil
import sys

import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import foldpar
from foldpar.cli.app import app
from support import ROWS, start_process


def train(fold):
    fold.report(loss=float("nan"))
    fold.keep(rows=fold.test_indices)
    (fold.dir / "rate").write_text(str(fold.params["rate"]))
    return fold.params["rate"] + fold.index


def search(folder, rates=(3, 1, 2)):
    executor = foldpar.Executor("serial", checkpoint=folder)
    return foldpar.search_folds(
        train, {"rate": rates}, ROWS, greater_is_better=False, executor=executor
    )


def test_a_moved_checkpoint_opens_whole_and_scores_need_no_pickle(tmp_path, diabetes, monkeypatch):
    executor = foldpar.Executor(checkpoint=tmp_path / "old")
    first = foldpar.cross_validate(Ridge(), *diabetes, return_train_score=True, executor=executor)
    found = search(tmp_path / "old")
    shutil.move(tmp_path / "old", tmp_path / "new")
    with monkeypatch.context() as patch:
        patch.setattr("foldpar.checkpoint.reading.load_stored", None)
        ridge, run = foldpar.load(tmp_path / "new")
        assert (ridge.title, run.title) == ("Ridge", "train")
        assert ridge.result().interval() == first.interval()
        assert_array_equal(ridge.result()["train_score"], first["train_score"])
        assert run.to_frame().groupby("param_rate")["test_score"].mean().to_dict() == {
            1: 3,
            2: 4,
            3: 5,
        }
        assert run.result().mean == found.best_score_
        assert "Parameters: rate=1" in repr(run.result())
        fold = run.result(-1).folds[1]
        assert ((fold.dir / "rate").read_text(), len(fold.history)) == ("2", 1)
    assert list(pickle.loads(pickle.dumps(fold)).kept["rows"]) == [4, 5, 6, 7]


def test_a_nested_search_is_one_run(tmp_path, diabetes):
    inner = foldpar.GridSearchCV(Ridge(), {"alpha": [0.01, 0.1]}, cv=2)
    executor = foldpar.Executor(checkpoint=tmp_path)
    expected = foldpar.cross_validate(inner, *diabetes, cv=3, executor=executor)
    (run,) = foldpar.load(tmp_path)
    assert_array_equal(run.result()["test_score"], expected["test_score"])
    assert [each.params for each in run.result().folds] == [each.params for each in expected.folds]
    shown = CliRunner().invoke(app, ["status", str(tmp_path)]).stdout
    assert shown.startswith("1 run in")
    assert "3 of 3 fits stored, 12 of 12 inner fits" in shown


def test_a_missing_checkpoint(tmp_path):
    with pytest.raises(foldpar.CheckpointError, match="no checkpoint"):
        foldpar.load(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


@pytest.mark.slow
def test_watching_prints_json_whenever_something_changes(tmp_path):
    search(tmp_path)
    command = [sys.executable, "-m", "foldpar", "status", tmp_path, "--json", "--watch"]
    watcher = start_process(command, tmp_path)
    (run,) = json.loads(watcher.stdout.readline(), parse_constant=pytest.fail)["runs"]
    assert (run["n_stored"], run["candidates"][0]["params"]) == (15, {"rate": 1})
    search(tmp_path, [0])
    assert len(json.loads(watcher.stdout.readline())["runs"]) == 2
