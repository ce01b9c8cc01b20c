"""foldpar says what it decided, and why."""

import joblib
import pytest
from sklearn.linear_model import BayesianRidge, Ridge
from typer.testing import CliRunner

import foldpar
from foldpar.cli import run
from foldpar.cli.app import app
from support import ROWS, TARGETS


def test_the_log_has_where_it_ran_what_was_shared_and_what_was_not_reused(
    backend, tmp_path, caplog
):
    executor = foldpar.Executor(backend, checkpoint=tmp_path, progress=False)
    search = foldpar.GridSearchCV(
        Ridge(), {"alpha": [1, 2], "solver": ["auto", "svd"]}, executor=executor
    )
    with caplog.at_level("DEBUG", "foldpar"):
        search.fit(ROWS, TARGETS).fit(ROWS, -TARGETS)
    assert f"GridSearchCV(Ridge) ran {search.result().run.where}" in caplog.text
    assert "Ridge, by RidgeRule: 0 | 2" in caplog.text
    assert "Not shared: Ridge: solver=svd." in caplog.text
    assert "not reused: the data changed." in caplog.text


@pytest.mark.parametrize(
    ("model", "grid", "options", "reason"),
    [
        (BayesianRidge(), {"tol": [1, 2]}, {}, "there is no rule for it"),
        (Ridge(), {"fit_intercept": [True, False]}, {}, "differ in fit_intercept"),
        (Ridge(), {"alpha": [1, 2]}, {"scoring": lambda *_: 1}, "needs each fitted model"),
        (
            Ridge(),
            {"alpha": [1, 2]},
            {"executor": foldpar.Executor(share_work=False)},
            "share_work",
        ),
    ],
    ids=["no rule", "other parameters", "scorer", "switched off"],
)
def test_the_report_says_why_nothing_was_shared(model, grid, options, reason):
    search = foldpar.GridSearchCV(model, grid, n_jobs=1, **options).fit(ROWS, TARGETS)
    *_, last = str(search.report()).splitlines()
    assert last.startswith("Not shared: ")
    assert reason in last


def test_a_joblib_backend_that_cannot_be_followed_is_named(capsys):
    with joblib.parallel_config("threading", n_jobs=2):
        foldpar.cross_val_score(Ridge(), ROWS, TARGETS)
    assert "ThreadingBackend is active" in capsys.readouterr().err


@pytest.mark.filterwarnings("default")  # the command changes how warnings are shown
@pytest.mark.parametrize(
    "fault", [lambda _: len(1), lambda _: {}[0]], ids=["TypeError", "KeyError"]
)
def test_an_unexpected_error_is_not_called_bad_usage(fault, monkeypatch, caplog):
    monkeypatch.setattr(run, "executor_of", fault)
    with caplog.at_level("WARNING", "foldpar"):
        plain, debugged = (CliRunner().invoke(app, [*e, "run", "iris"]) for e in ([], ["--debug"]))
    assert (plain.exit_code, debugged.exit_code) == (70, 70)
    assert "Unexpected error" in plain.stderr
    assert "--debug" in plain.stderr
    assert ("Traceback" in plain.stderr, "Traceback" in debugged.stderr) == (False, True)
