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
WATCHES = "watches, from the caller, what a fit does to an object in a worker"
FAIL_ON_EVERY_BACKEND = {
    "test_base_estimator_inputs": "counts the calls of set_params, which foldpar's checks add to",
    "test_custom_run_search": "wants no attribute that scikit-learn lacks, as corrected_score_",
    "test_scalar_fit_param": ALL_NAN,
    "test_search_cv_results_none_param": ALL_NAN,
    "test_unsupported_sample_weight_scorer": ALL_NAN,
}
FAIL_IN_WORKERS = {
    "test_cross_val_score_score_func": WATCHES,
    "test_cv_results": "its scorer draws from a generator, of which each worker has a copy",
    "test_learning_curve_exploit_incremental_learning_routing": WATCHES,
    "test_multi_metric_search_forwards_metadata": WATCHES,
    "test_validation_functions_routing": WATCHES,
}
EXPECTED_FAILURES = {
    "serial": FAIL_ON_EVERY_BACKEND,
    "default": FAIL_ON_EVERY_BACKEND | FAIL_IN_WORKERS,
}


def outcomes_of(setting, folder):
    path = folder / "outcomes.json"
    names = ("validation", "search", "successive_halving")
    modules = [f"sklearn.model_selection.tests.test_{each}" for each in names]
    variables = {
        "FOLDPAR_CONFORMANCE": setting,
        "FOLDPAR_OUTCOMES": str(path),
        "PYTHONPATH": str(Path(__file__).with_name("conformance")),
    }
    options = ["-p", "swap_names", "-p", "no:cacheprovider", "-q", "--tb=no", "--pyargs"]
    if setting == "serial":  # the others pass with the defaults, which asks more of them
        options[:0] = "-k", " or ".join(EXPECTED_FAILURES["default"])
    command = [sys.executable, "-m", "pytest", *options, *modules]
    subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    outcomes = json.loads(path.read_text())
    assert len(outcomes) >= (15 if setting == "serial" else 321)
    return outcomes


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["default", pytest.param("serial", marks=pytest.mark.heavy)])
def test_only_the_listed_tests_fail(setting, tmp_path):
    outcomes = outcomes_of(setting, tmp_path)
    failed = {name.partition("[")[0] for name, passed in outcomes.items() if not passed}
    assert failed == EXPECTED_FAILURES[setting].keys()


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
@pytest.mark.slow
def test_searches_are_estimators(estimator, check):
    check(estimator)
