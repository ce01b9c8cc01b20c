"""Plans submit fits, take the first that are done, and cancel; on every backend."""

import os
import time

import pytest

import foldpar
from foldpar.engine.plans import Cancel, FirstDone, Start, Submit, results_of
from foldpar.planning.call import Call
from foldpar.planning.jobs import job_of
from foldpar.planning.splitting import split
from foldpar.recipes.function import FunctionRecipe
from foldpar.tasks.inner_splits import choose_splitter
from support import ROWS, is_gone, note, notes, wait_until


def execute(make_plan, function, backend, n_candidates=3):
    """Of a job on two splits."""
    with Call("test", {"X": ROWS, "y": None, "groups": None, "executor": backend}) as call:
        splitting = split(choose_splitter(2, None, None, classifies=False), ROWS, None, {})
        candidates = [{"number": each} for each in range(n_candidates)]
        options = {"title": "test", "failed_score": -1, "raises": True}
        job = job_of(call, FunctionRecipe(function), splitting, 0, candidates, **options)
        return call.execute(make_plan(job))


def logged_in(path):
    def function(fold):
        note(path, f"{fold.params['number']} {fold.index}")
        return 10 * fold.params["number"] + fold.index

    return function


def test_plans_on_one_job_share_its_fits(backend, tmp_path):
    def some(job, candidates):
        return (yield from results_of(Submit(job, candidates)))[0]

    def plan(job):
        both = yield from results_of(Start(some(job, [0, 1])), Start(some(job, [1, 2])))
        return [*both, *(yield from results_of(Submit(job, []), Submit(job, [2], [1])))]

    found = execute(plan, logged_in(tmp_path / "log"), backend)
    scores = [sorted(each.score for each in records.values()) for records in found]
    assert scores == [[0, 1, 10, 11], [10, 11, 20, 21], [], [21]]
    assert len(notes(tmp_path / "log")) == 6


def test_what_is_cancelled_is_not_fitted_unless_another_future_wants_it(backend, tmp_path):
    def plan(job):
        everything, wanted = (yield Submit(job)), (yield Submit(job, [2], [0]))
        yield Cancel(everything, [1, 2])
        yield FirstDone([everything])
        yield FirstDone([wanted])
        return sorted(everything.result), sorted(wanted.result)

    assert execute(plan, logged_in(tmp_path / "log"), backend) == ([(0, 0), (0, 1)], [(2, 0)])
    assert sorted(notes(tmp_path / "log")) == ["0 0", "0 1", "2 0"]


@pytest.mark.parametrize("how", ["fits", "plan", "return"])
@pytest.mark.slow
def test_the_first_to_finish_is_taken_and_a_running_fit_is_stopped(workers, how, tmp_path):
    def function(fold):
        if fold.params["number"] == 0:
            note(tmp_path / "log", os.getpid())
            time.sleep(600)
        wait_until(lambda: notes(tmp_path / "log"))
        return 1

    def plan(job):
        request = Submit(job, [0], [0])
        slow = yield Start(results_of(request)) if how == "plan" else request
        quick = yield Submit(job, [1], [0])
        assert (yield FirstDone([slow, quick])) is quick
        if how != "return":
            yield Cancel(slow)
            assert (yield FirstDone([slow])).is_cancelled
        return (yield from results_of(Submit(job, [2])))[0]

    assert sorted(execute(plan, function, foldpar.Executor(workers, n_jobs=2))) == [(2, 0), (2, 1)]
    wait_until(lambda: is_gone(*notes(tmp_path / "log")))
