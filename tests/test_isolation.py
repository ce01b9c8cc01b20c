"""Each fold starts from fresh state and its own seed, and harms nobody."""

import os
import pickle
import random
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldpar
from support import ROWS, TARGETS, Scripted, address_of, notes, run_script


def draw(fold):
    return {"numpy": np.random.rand(), "python": random.random(), "seed": fold.seed}


def test_seeds_belong_to_the_split(backend):
    expected = foldpar.run_folds(draw, ROWS, executor=foldpar.Executor("serial", random_state=1))
    result = foldpar.run_folds(draw, ROWS, executor=foldpar.Executor(backend, random_state=1))
    for key in ("test_numpy", "test_python", "test_seed"):
        assert_array_equal(result[key], expected[key])
        assert len(set(result[key])) == 5


def test_a_model_on_the_global_generator_follows_numpys_seed(backend):
    def scores(seed, executor):
        np.random.seed(seed)
        options = {"scoring": "neg_mean_squared_error", "executor": executor}
        return foldpar.cross_val_score(Scripted(), ROWS, TARGETS, **options)

    assert_array_equal(scores(3, backend), scores(3, "serial"))
    assert not np.array_equal(scores(3, backend), scores(4, backend))


def test_a_run_in_the_caller_puts_the_generators_back():
    np.random.seed(0)
    random.seed(0)
    foldpar.run_folds(draw, ROWS, executor=foldpar.Executor("serial", random_state=1))
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert random.random() == random.Random(0).random()


def test_state_outside_the_function_does_not_carry_over(backend):
    calls, weights = [], np.zeros(100_000)

    class Counter:
        count = 0

    def count(fold):
        calls.append(fold.index)
        weights[:] += 1
        Counter.count += 1
        fold.keep(counter=Counter())
        return len(calls) + weights[0] + Counter.count

    result = foldpar.run_folds(count, ROWS, executor=backend)
    assert list(result["test_score"]) == [3] * 5
    assert (calls, weights[0], Counter.count) == ([], 0, 0)
    assert type(result.folds[0].kept["counter"]) is Counter


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_an_in_place_step_on_large_data(backend, container):
    values = np.random.default_rng(0).random((12_500, 100)) + 5
    X, y = container(values.copy()), values[:, 0].copy()
    scores = [
        foldpar.GridSearchCV(
            make_pipeline(StandardScaler(copy=copy), Ridge()),
            {"ridge__alpha": [1, 2]},
            executor=backend,
        )
        .fit(X, y)
        .best_score_
        for copy in (False, True)
    ]
    assert scores[0] == pytest.approx(scores[1])
    assert_array_equal(X, values)


def test_mutable_rows_are_copied(backend):
    rows = [{"seen": 0} for _ in range(10)]

    def scribble(fold):
        for row in fold.X_train:
            row["seen"] += 1
        return max(row["seen"] for row in fold.X_train)

    assert foldpar.run_folds(scribble, rows, executor=backend).mean == 1
    assert rows == [{"seen": 0}] * 10


@pytest.mark.parametrize("folds", [[3], range(5)])
def test_a_warning_reaches_the_caller_once(backend, folds):
    def grumble(fold):
        if fold.index in folds:
            warnings.warn("not converged", RuntimeWarning, stacklevel=1)
        return 0

    with pytest.warns(RuntimeWarning, match="not converged") as caught:
        result = foldpar.run_folds(grumble, ROWS, executor=backend)
    assert len(caught) == 1
    assert [each.index for each in result.folds if each.warnings] == list(folds)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error", RuntimeWarning)
        foldpar.run_folds(grumble, ROWS, error_score="raise", executor=backend)


def test_a_failed_fold_is_not_retried_or_averaged_away(backend, tmp_path):
    model = Scripted(1.0, "raise", at=9, log=tmp_path / "log")
    with pytest.warns(FitFailedWarning, match="1 fits failed out of a total of 5"):
        result = foldpar.cross_validate(model, ROWS, TARGETS, executor=backend)
    (failure,) = result.failures
    assert (failure.fold, failure.kind) == (2, "error")
    assert "in perform" in failure.traceback
    assert np.isnan(result.mean)
    assert "4 of 5 folds" in str(result)
    assert "1 x error in fold 2: ArithmeticError: the fit went wrong" in str(result)
    assert len(notes(tmp_path / "log")) == 5


def test_raise_gives_the_exception_with_its_traceback(backend):
    with pytest.raises(ArithmeticError) as caught:
        foldpar.cross_validate(
            Scripted(act="raise"), ROWS, TARGETS, error_score="raise", executor=backend
        )
    assert "in perform" in str(caught.getrepr(style="native"))


def test_an_exception_that_cannot_be_unpickled(backend):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    def fail(fold):
        raise Awkward("no good", 2)

    with pytest.raises(ValueError, match=r"(?s)All the 5 fits failed.*no good"):
        foldpar.run_folds(fail, ROWS, executor=backend)
    with pytest.raises(Awkward if backend == "serial" else RuntimeError, match="no good"):
        foldpar.run_folds(fail, ROWS, error_score="raise", executor=backend)


def test_a_function_must_return_numbers(backend):
    with pytest.raises(TypeError, match="must return a number or a dict of numbers, not NoneType"):
        foldpar.run_folds(lambda fold: None, ROWS, executor=backend)


@pytest.mark.parametrize("one_hot", [False, True])
def test_run_folds_stratifies_classes(iris, one_hot):
    X, y = iris[0], np.eye(3)[iris[1]] if one_hot else iris[1]
    result = foldpar.run_folds(lambda fold: len(np.unique(fold.y_test, axis=0)), X, y, cv=3)
    assert list(result["test_score"]) == [3, 3, 3]


def test_run_folds_does_not_take_counts_for_classes(diabetes):
    assert foldpar.run_folds(lambda fold: 0, *diabetes).scheme.name == "KFold"


class OwnScaler(StandardScaler):
    pass


def test_a_fit_can_pickle_the_users_own_objects(backend, tmp_path):
    cached = make_pipeline(OwnScaler(), Ridge(), memory=str(tmp_path))
    assert foldpar.cross_validate(cached, ROWS, TARGETS, executor=backend).mean > 0.5

    def survives(fold):
        return type(pickle.loads(pickle.dumps(OwnScaler()))) is OwnScaler

    assert foldpar.run_folds(survives, ROWS, executor=backend).mean == 1


def test_inside_a_worker_foldpar_is_serial(workers):
    def nest(fold):
        return (
            foldpar.run_folds(lambda _: os.getpid(), fold.X_train, executor="local").mean
            - os.getpid()
        )

    assert foldpar.run_folds(nest, ROWS, executor=workers).mean == 0


USER_PROJECT = {
    "plain.py": """
        import functools
        OFFSET, seen = 0, []
        @functools.cache
        def ten(): return 10
        def value():
            seen.append(1)
            return OFFSET + len(seen) + ten()
    """,
    "locked.py": """
        import threading
        lock, seen = threading.Lock(), []
        def score(fold):
            with lock:
                seen.append(1)
            return len(seen)
    """,
    "late/__init__.py": "",
    "late/outer.py": "from .inner import seen",
    "late/inner.py": "seen = [0]",
    "config.py": "RATE, LAYERS = 1, [1]",
}


def test_the_users_own_modules(backend, tmp_path):
    import textwrap

    (tmp_path / "late").mkdir()
    for name, text in USER_PROJECT.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    source = """
        import pathlib, sys
        import config, foldpar, locked, plain

        def configured(fold):
            import config
            config.LAYERS.append(1)
            return config.RATE + sum(config.LAYERS)

        def late(fold):
            from late import outer
            outer.seen.append(1)
            return len(outer.seen)

        def show(function):
            print(foldpar.run_folds(function, list(range(10)), executor=sys.argv[1]).mean)

        plain.OFFSET = 100
        show(lambda fold: plain.value())
        show(locked.score)
        show(late)
        pathlib.Path("late/inner.py").write_text("seen = [0, 0]")
        show(late)
        config.RATE, config.LAYERS[0] = 20, 300
        show(configured)
        print(plain.seen, locked.seen, config.LAYERS)
    """
    out, err = run_script(tmp_path, source, address_of(backend))
    assert out.splitlines() == ["111.0", "1.0", "2.0", "3.0", "321.0", "[] [] [300]"]
    assert err == ""
