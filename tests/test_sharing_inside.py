"""Work is shared inside what people build: wrappers, branches, samplers and their own scorers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

import foldpar
from foldpar.tasks.scorer_code import methods_asked
from foldpar.tasks.scoring import RESPONSES
from oracle import data, fits_saved, search, shared_run, why_not_shared
from support import library, note, notes

SMOTE = library("imblearn.over_sampling").SMOTE
RandomUnderSampler = library("imblearn.under_sampling").RandomUnderSampler
SamplingPipeline = library("imblearn.pipeline").Pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = [2, 4, 6]


@pytest.mark.parametrize("sampler", [SMOTE(), RandomUnderSampler(random_state=0)], ids=str)
def test_a_sampler_resamples_once_and_only_the_training_rows(sampler):
    X, y = data(True, n_classes=3)
    steps = [("scale", StandardScaler()), ("sample", sampler), ("trees", RandomForestClassifier())]
    grid = {"trees__n_estimators": SIZES}
    assert fits_saved(SamplingPipeline(steps), grid, X, y > 0, return_train_score=True) == 3 * 6


def test_pipelines_inside_a_pipeline_are_shared_step_by_step():
    before = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("none", "passthrough")])
    model = Pipeline([("before", before), ("after", make_pipeline(StandardScaler(), Ridge()))])
    grid = {"before__pca__n_components": [2, 3], "after__ridge__alpha": [1, 9]}
    weights = {"after__ridge__sample_weight": np.arange(90.0)}
    assert fits_saved(model, grid, *data(False), fit_params=weights) == 3 * (16 - 6)

    def inspect(model, X, y):
        return model["before"]["pca"].components_.size + model.score(X, y)

    assert fits_saved(model, grid, *data(False), scoring=inspect) > 0


class Noted(TransformerMixin, BaseEstimator):
    def __init__(self, log=None, noise=0):
        self.log, self.noise = log, noise

    def fit(self, X, y=None):
        note(self.log, "fit")
        self.shift_ = np.random.normal(size=X.shape[1]) * self.noise if self.noise else 0
        return self

    def transform(self, X):
        note(self.log, "transform")
        return (np.asarray(X) + self.shift_) ** 2


@pytest.mark.parametrize("noise", [0, 1])
def test_a_branch_is_fitted_once_unless_it_draws(tmp_path, noise):
    union = FeatureUnion([("own", Noted(tmp_path / "log", noise)), ("pca", PCA())])
    model = Pipeline([("union", union), ("ridge", Ridge())])
    grid = {"union__pca__n_components": [1, 2, 3], "ridge__alpha": [1, 9]}
    shared = search(model, grid, *data(False), share_work=True).cv_results_
    assert notes(tmp_path / "log") == ["fit", "transform", "transform"] * (9 if noise else 3)
    plain = search(model, grid, *data(False), share_work=False).cv_results_
    assert shared["mean_test_score"] == pytest.approx(plain["mean_test_score"], abs=1e-12)


def test_a_branch_that_writes_into_the_rows_of_the_next():
    union = FeatureUnion([("scale", StandardScaler()), ("square", FunctionTransformer(np.square))])
    grid = {"union__scale__copy": [False, True], "union__scale__with_std": [False, True]}
    model = Pipeline([("union", union), ("ridge", Ridge())])
    assert "writes" in " ".join(shared_run(model, grid, *data(False, ["positive"])).not_shared)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_the_branches_of_a_column_transformer(output):
    X, y = data(False, ["missing"])
    X = pd.DataFrame(X, columns=list("abcdef")).assign(kind=np.arange(90) % 7)
    numbers = Pipeline([("fill", SimpleImputer()), ("scale", StandardScaler())])
    kinds = OneHotEncoder(sparse_output=output == "default")
    columns = ColumnTransformer([("numbers", numbers, list("abc")), ("kinds", kinds, ["kind"])])
    model = make_pipeline(columns.set_output(transform=output), RandomForestRegressor(3))
    grid = {
        "columntransformer__numbers__fill__strategy": ["mean", "median"],
        "columntransformer__kinds": [columns.transformers[1][1], "drop"],
        "columntransformer__transformer_weights": [None, {"numbers": 2}],
    }
    run = shared_run(model, grid, X, y, return_train_score=True)
    assert run.n_saved > 0
    assert not run.not_shared


@pytest.mark.parametrize("kind", [CountVectorizer, TfidfVectorizer])
def test_documents_are_split_into_tokens_once(kind, tmp_path):
    def split(text):
        seen.append(text)
        return text.split()

    seen, draw = [], np.random.default_rng(0)
    y = np.arange(60) % 2
    texts = [" ".join(f"w{n}" for n in draw.zipf(1.5, 12) + each) for each in y]
    grid = {"words__max_df": [0.5, 1.0], "words__min_df": [1, 3, 900]}
    grid |= {"words__max_features": [None, 8], "words__binary": [False, True]}
    model = Pipeline([("words", kind(ngram_range=(1, 2))), ("bayes", MultinomialNB())])
    assert fits_saved(model, grid, texts, y, scoring="neg_log_loss", cv=2) >= 2 * 15
    model["words"].tokenizer, grid["words__min_df"] = split, [1, 3]
    search(model, grid, texts, y, share_work=True)
    assert len(seen) == 3 * 60


@pytest.mark.parametrize(
    ("model", "grid", "scoring"),
    [
        (MultiOutputRegressor(SVR()), {"estimator__C": [1, 2, 3]}, None),
        (
            MultiOutputRegressor(make_pipeline(PCA(random_state=0), Ridge()), n_jobs=1),
            {"estimator__ridge__alpha": [1, 2, 3]},
            "r2",
        ),
        (
            MultiOutputClassifier(RandomForestClassifier(random_state=0)),
            {"estimator__n_estimators": SIZES},
            None,
        ),
        (
            MultiOutputClassifier(RandomForestClassifier(random_state=0)),
            {"estimator__n_estimators": SIZES},
            "roc_auc",
        ),
        (
            OneVsRestClassifier(RandomForestClassifier(random_state=0)),
            {"estimator__n_estimators": SIZES},
            "f1_micro",
        ),
        (OneVsRestClassifier(SVC()), {"estimator__C": [1, 2, 3]}, "roc_auc"),
        (
            TransformedTargetRegressor(
                RandomForestRegressor(), func=np.arcsinh, inverse_func=np.sinh
            ),
            {"regressor__n_estimators": SIZES},
            None,
        ),
    ],
    ids=lambda v: type(v).__name__,
)
def test_wrappers_pass_their_candidates_to_the_inner_rule(model, grid, scoring, monkeypatch):
    X, y = data(False)
    y = np.c_[y, X[:, 3] * y]
    y = (y > 0) * 1 if "Classifier" in type(model).__name__ else y
    run = shared_run(model, grid, X, y, scoring=scoring, return_train_score=True)
    assert (run.n_saved, run.not_shared) == (6, ())


def test_a_wrapper_whose_estimator_draws_gets_the_plain_fit():
    model, grid = OneVsRestClassifier(RandomForestClassifier()), {"estimator__n_estimators": SIZES}
    assert "random_state" in why_not_shared(model, grid, *data(True, n_classes=3))


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_routed_metadata_reaches_the_steps_that_request_it(scoring):
    with sklearn.config_context(enable_metadata_routing=True):
        trees = RandomForestClassifier().set_fit_request(sample_weight="for_trees")
        trees.set_score_request(sample_weight=True)
        scale = StandardScaler().set_fit_request(sample_weight=True)
        model = Pipeline([("before", make_pipeline(scale, PCA())), ("trees", trees)])
        scoring = scoring and get_scorer(scoring).set_score_request(sample_weight=True)
        metadata = {"sample_weight": np.arange(1, 91.0), "for_trees": np.arange(90.0) % 4}
        grid = {"trees__n_estimators": SIZES}
        assert fits_saved(model, grid, *data(True), scoring=scoring, fit_params=metadata) == 3 * 6


def test_a_scorer_that_only_asks_for_predictions_gets_every_rule():
    def both(model, X, y):
        chances = model.predict_proba(X)[:, list(model.classes_).index(1)]
        return {"auc": roc_auc_score(y, chances), "hits": (model.predict(X) == y).mean()}

    model = make_pipeline(StandardScaler(), RandomForestClassifier())
    grid = {"randomforestclassifier__n_estimators": SIZES}
    assert fits_saved(model, grid, *data(True), scoring=both) == 3 * 4


@pytest.mark.parametrize(
    "scorer",
    [
        lambda model, X, y: model.predict(X[:5]),
        lambda model, X, y: model.predict(X if y else X + 1),
        lambda model, X, y: (y or model).predict(X),
        lambda model, X, y: model.predict(X, raw=True),
        lambda model, X, y: (X.fill(0), model.predict(X)),
        lambda model, X, y: type(model),
        lambda model, X, y: model.score(X, y),
        lambda model, X, y: (lambda: model.coef_)(),
        lambda model, X, y: locals(),
        lambda *given: given,
    ],
)
def test_any_other_use_of_the_model_or_the_rows_is_seen(scorer):
    assert methods_asked(scorer, RESPONSES) is None


def test_a_scorer_that_inspects_gets_a_merged_model_as_its_own():
    def inspect(model, X, y):
        found = model.score(X, y) + model.gamma + model.degree + model.dual_coef_.std()
        model.dual_coef_[:] = 0
        return found

    grid = {"kernel": ["linear"], "gamma": [1, 2, -1], "degree": [2, 3]}
    assert fits_saved(SVC(), grid, *data(True), scoring=inspect) == 3 * 3


@pytest.mark.parametrize(
    ("model", "grid", "n_models"),
    [
        (GaussianNB(), {"var_smoothing": [0.1, 1, 0.1]}, 2),
        (DecisionTreeClassifier(), {"criterion": ["entropy", "log_loss", "gini"]}, 2),
        (MLPClassifier(4, max_iter=3), {"learning_rate": ["constant", "adaptive", "bad"]}, 2),
        (SVC(), {"decision_function_shape": ["ovo", "ovr"], "gamma": ["auto", 1 / 6]}, 1),
    ],
    ids=lambda v: type(v).__name__,
)
def test_other_spellings_are_one_model(model, grid, n_models):
    run = shared_run(model, grid, *data(True))
    assert run.n_fits - run.n_saved == 3 * n_models


@pytest.mark.parametrize(("scoring", "is_skipped"), [("roc_auc", True), ("neg_log_loss", False)])
def test_probabilities_that_no_scorer_reads_are_not_worked_out(scoring, is_skipped, monkeypatch):
    from sklearn.svm import _base

    model, grid, rows = SVC(probability=True), {"C": [1, 2]}, data(True)
    shared_run(model, grid, *rows, scoring=scoring)
    fit, asked = _base.libsvm.fit, []
    monkeypatch.setattr(
        _base.libsvm, "fit", lambda *a, **k: asked.append(k["probability"]) or fit(*a, **k)
    )
    found = search(model, grid, *rows, share_work=True, scoring=scoring, refit=True)
    assert asked == [not is_skipped] * 6 + [True]
    assert found.predict_proba(rows[0]).shape == (90, 2)


def test_a_forest_is_refitted_on_every_core_and_is_the_plain_forest(monkeypatch):
    X, y = data(True, shape=(1600, 4))
    model = make_pipeline(FunctionTransformer(), RandomForestClassifier(4, random_state=0))
    grid = {"randomforestclassifier__max_depth": [2, 3]}
    found = foldpar.GridSearchCV(model, grid, cv=2, executor="local").fit(X, y)
    plain = model.set_params(**found.best_params_).fit(X, y)
    assert found.best_estimator_[-1].n_jobs is None
    assert np.array_equal(found.predict_proba(X), plain.predict_proba(X))


def test_trees_that_are_grown_in_threads_are_summed_in_order():
    grid = {"n_estimators": [3, 7], "max_depth": [3, None]}
    assert (
        fits_saved(RandomForestRegressor(n_jobs=2), grid, *data(False, shape=(3000, 3)), cv=2) == 6
    )
