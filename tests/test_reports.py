"""Pictures, HTML and notebooks."""

import re

import numpy as np
import pytest
from jupyter_client.manager import run_kernel
from matplotlib import pyplot
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

import foldpar

HOSTILE = "<script>$\\bad{$\x1b[31m[bold]"
X = np.zeros(300)


def train(fold):
    return {HOSTILE: fold.params.get(HOSTILE, 0) + np.random.rand()}


@pytest.fixture(scope="module", params=[3, 100])
def results(request):
    options = {"cv": KFold(request.param, shuffle=True, random_state=0), "executor": "serial"}
    first, second = (foldpar.run_folds(train, X, **options) for _ in range(2))
    grid = {HOSTILE: [0, 0.1, 5], "other": [HOSTILE, None]}
    return {
        "folds": first,
        "search": foldpar.search_folds(train, grid, X, **options),
        "race": foldpar.search_folds(train, grid, X, race=True, **options),
        "comparison": foldpar.compare({HOSTILE: first, "b": second}, rope=0.1),
    }


@pytest.mark.slow
def test_every_picture_draws_on_the_given_axes(results):
    plots = [each.plot for each in results.values()] + [results["folds"].plot_timeline]
    for plot in [*plots, lambda ax: results["search"].plot("other", ax=ax)]:
        figure, ax = pyplot.subplots()
        assert plot(ax=ax) is ax
        assert ax.has_data()
        figure.canvas.draw()
        assert ax.get_legend() is None or ax.get_legend().get_window_extent().y0 > 0
        pyplot.close(figure)


def test_users_text_stays_text(results):
    for result in results.values():
        assert "<table>" in result._repr_html_()
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script>" not in result._repr_html_()
        assert "\\x1b[31m[bold]" in str(result)


@pytest.mark.slow
def test_a_notebook_with_a_class_that_is_edited(client):
    cell = """
import time, foldpar
from sklearn.base import BaseEstimator
class Mine(BaseEstimator):
    def fit(self, X, y=None): time.sleep({seconds}); return self
    def score(self, X, y=None): return {score}
result = foldpar.cross_validate(Mine(), [0] * 10, return_estimator=True, executor="{backend}")
assert result.mean == {score} and type(result["estimator"][0]) is Mine
result
"""
    with run_kernel() as kernel:
        for backend in ("local", client.scheduler.address):
            shown = []
            for score, seconds in ((1, 0), (2, 0.7)):
                code = cell.format(score=score, seconds=seconds, backend=backend)
                reply = kernel.execute_interactive(code, output_hook=shown.append, timeout=60)
                assert reply["content"]["status"] == "ok", reply["content"]
            outputs = [each["content"].get("data", {}) for each in shown]
            assert any("/5 folds, mean 2" in each.get("text/plain", "") for each in outputs)
            assert any("<table>" in each.get("text/html", "") for each in outputs)


def test_reports_name_metrics_and_models_and_show_all_scores(cancer):
    model = Pipeline([("model", GaussianNB())])
    result = foldpar.cross_validate(model, *cancer, scoring="f1_macro", return_train_score=True)
    assert re.search(rf"f1_macro .* {result['train_score'].mean():.4f} ", repr(result))
    assert result.summary_table().loc["f1_macro", ["low", "high"]].tolist() == list(
        result.interval()
    )
    grid = {"model": [DummyClassifier(), DecisionTreeClassifier()]}
    search = foldpar.GridSearchCV(model, grid, return_train_score=True).fit(*cancer)
    assert re.search("mean accuracy +train accuracy", report := repr(search.report()))
    assert "The best is Pipeline(DecisionTreeClassifier)" in report
    assert "GaussianNB" not in report + repr(search.result())
    assert all(each.get_linestyle() == "None" for each in search.plot().lines)
    models = {"bayes": model, "dummy": DummyClassifier()}
    comparison = foldpar.compare(models, *cancer, scoring=["accuracy", "roc_auc"])
    assert re.search(r"mean roc_auc\n(.*\n){2}.*dummy.* 0\.5000", repr(comparison))


@pytest.mark.parametrize(
    ("values", "scale"),
    [([1, 4, 16, 64], "log"), (range(1, 200, 20), "linear"), ([0, 0.01, 0.1, 1], "symlog")],
)
def test_a_grid_of_two_is_a_heat_map_and_one_parameter_gets_its_axis(values, scale):
    grid = {"a": list(values)[::-1], "b": ["u", "v"]}
    search = foldpar.search_folds(lambda f: f.params["a"] + f.index, grid, X, executor="serial")
    assert search.plot().images[0].get_array().tolist() == [[each + 2 for each in values]] * 2
    ax = search.plot("a")
    assert (ax.get_xscale(), len(ax.containers)) == (scale, 2)
