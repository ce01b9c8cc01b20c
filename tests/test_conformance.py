"""scikit-learn's own tests, with foldpar's names swapped in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import foldpar

ALL_NAN = "its scores are all NaN, and such a search raises"
SERIAL_EXCEPTIONS = {
    "test_cross_val_score_fit_params": "wants the same object in every fit; each gets a copy",
    "test_custom_run_search": "wants no attribute that scikit-learn lacks, as corrected_score_",
    "test_scalar_fit_param": ALL_NAN,
    "test_search_cv_results_none_param": ALL_NAN,
    "test_unsupported_sample_weight_scorer": ALL_NAN,
}


def outcomes_of(setting, folder):
    path = folder / "outcomes.json"
    modules = [f"sklearn.model_selection.tests.test_{each}" for each in ("validation", "search")]
    variables = {
        "FOLDPAR_CONFORMANCE": setting,
        "FOLDPAR_OUTCOMES": str(path),
        "PYTHONPATH": str(Path(__file__).with_name("conformance")),
    }
    options = ["-p", "swap_names", "-p", "no:cacheprovider", "-q", "--tb=no", "--pyargs"]
    command = [sys.executable, "-m", "pytest", *options, *modules]
    subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    outcomes = json.loads(path.read_text())
    assert len(outcomes) >= 224
    return outcomes


def test_serial_backend_passes_all_but_the_listed(tmp_path):
    outcomes = outcomes_of("serial", tmp_path)
    failed = {name.partition("[")[0] for name, passed in outcomes.items() if not passed}
    assert failed <= SERIAL_EXCEPTIONS.keys()


def test_defaults_pass_nine_in_ten(tmp_path):
    outcomes = outcomes_of("default", tmp_path)
    assert sum(outcomes.values()) >= 0.9 * len(outcomes), [k for k in outcomes if not outcomes[k]]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        foldpar.GridSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, cv=2, error_score="raise"),
        foldpar.RandomizedSearchCV(
            LogisticRegression(), {"tol": [1e-4, 1e-3]}, n_iter=2, cv=2, error_score="raise"
        ),
    ],
    expected_failed_checks=lambda search: (
        {"check_supervised_y_2d": "scikit-learn's own search around Ridge fails it too"}
        if isinstance(search.estimator, Ridge)
        else {}
    ),
)
def test_searches_are_estimators(estimator, check):
    check(estimator)
