"""One import line, and successive halving."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.tree import DecisionTreeClassifier

import foldpar

TREE = DecisionTreeClassifier(random_state=0)
GRID = {"max_depth": [1, 2, 3, 5, 8], "min_samples_leaf": [1, 9]}


def test_every_name_of_model_selection_is_there():
    own = {name for name in ms.__all__ if getattr(foldpar, name) is not getattr(ms, name)}
    assert all(getattr(foldpar, name).__module__.startswith("foldpar") for name in own)
    assert {"GridSearchCV", "HalvingGridSearchCV", "cross_validate"} < own
    assert set(ms.__all__) < set(dir(foldpar))


@pytest.mark.parametrize("name", ["HalvingGridSearchCV", "HalvingRandomSearchCV"])
@pytest.mark.filterwarnings("ignore:The total space")
def test_halving_equals_scikit_learns_shares_and_resumes(name, backend, cancer, tmp_path):
    options = {"cv": 3, "random_state": 0, "min_resources": 60}
    expected = getattr(ms, name)(TREE, GRID, **options).fit(*cancer)
    options["executor"] = foldpar.Executor(backend, checkpoint=tmp_path, random_state=0)
    found, again = (getattr(foldpar, name)(TREE, GRID, **options).fit(*cancer) for _ in range(2))
    assert found.cv_results_.keys() == expected.cv_results_.keys()
    for key in ("mean_test_score", "mean_train_score", "rank_test_score", "n_resources"):
        assert_allclose(found.cv_results_[key], expected.cv_results_[key])
    assert (found.best_index_, found.n_candidates_) == (
        expected.best_index_,
        expected.n_candidates_,
    )
    assert_array_equal(found.predict(cancer[0]), expected.predict(cancer[0]))
    assert found.result().mean == found.result(found.best_index_).mean == found.best_score_
    assert found.to_frame().index[0] == found.best_index_
    assert found.result().run.n_saved > 0
    assert again.result().run.n_reused == again.result().run.n_fits
    assert "at 60, " in repr(found.report())


def test_halving_nests_draws_and_predicts_all_rows(cancer):
    search = foldpar.HalvingGridSearchCV(
        TREE, GRID, cv=3, random_state=0, return_predictions="predict"
    )
    expected = ms.cross_val_score(
        ms.HalvingGridSearchCV(TREE, GRID, cv=3, random_state=0), *cancer, cv=2
    )
    assert_allclose(foldpar.cross_val_score(search, *cancer, cv=2), expected)
    assert search.fit(*cancer).plot().has_data()
    assert_array_equal(
        search.predictions_, ms.cross_val_predict(search.best_estimator_, *cancer, cv=3)
    )
