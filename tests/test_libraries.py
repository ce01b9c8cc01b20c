"""Other people's libraries give in foldpar what they give in scikit-learn or a plain loop.

Those marked `heavy` need the test-heavy extra, and run with `pytest -m heavy`.
"""

import json

import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import foldpar
from support import address_of, library, run_script

pytestmark = pytest.mark.slow

heavy = pytest.mark.heavy


def imbalanced_learn():
    library("imblearn")
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    model = make_pipeline(SMOTE(random_state=0), DecisionTreeClassifier(random_state=0))
    return model, {"smote__k_neighbors": [3, 5], "decisiontreeclassifier__max_depth": [2, 4]}


def mlxtend():
    from mlxtend.classifier import StackingCVClassifier

    members = [GaussianNB(), DecisionTreeClassifier(random_state=0)]
    model = StackingCVClassifier(members, LogisticRegression(), use_probas=True, random_state=0)
    return model, {"decisiontreeclassifier__max_depth": [1, 3]}


def catboost():
    from catboost import CatBoostClassifier

    options = {"random_seed": 0, "verbose": False, "allow_writing_files": False}
    return CatBoostClassifier(20, **options), {"depth": [2, 4]}


def skorch():
    import skorch
    import torch

    class Network(torch.nn.Sequential):
        def __init__(self, width=8):
            torch.manual_seed(0)
            layers = torch.nn.Linear(30, width), torch.nn.Tanh(), torch.nn.Linear(width, 2)
            super().__init__(torch.nn.BatchNorm1d(30), *layers)

        def forward(self, rows):
            return super().forward(rows.float())

    model = skorch.NeuralNetClassifier(
        Network,
        criterion=torch.nn.CrossEntropyLoss,
        max_epochs=3,
        lr=0.1,
        iterator_train__num_workers=2,
        callbacks=[skorch.callbacks.EarlyStopping(patience=1)],
    )
    return model, {"module__width": [4, 8]}


@pytest.mark.parametrize(
    "library",
    [imbalanced_learn, *(pytest.param(each, marks=heavy) for each in (mlxtend, catboost, skorch))],
)
def test_an_estimator_librarys_search(library, backend, cancer):
    options = {"cv": 3, "scoring": "neg_log_loss", "error_score": "raise"}
    expected = ms.GridSearchCV(*library(), **options).fit(*cancer)
    found = foldpar.GridSearchCV(*library(), **options, executor=backend).fit(*cancer)
    tolerance = 1e-5 if library is skorch else 1e-9  # it sums float32 over a number of threads
    scores = (each.cv_results_["mean_test_score"] for each in (found, expected))
    assert_allclose(*scores, rtol=tolerance)
    assert_allclose(*(each.predict_proba(cancer[0]) for each in (found, expected)), atol=tolerance)


BESIDE_A_LOOP = """
    if __name__ == "__main__":
        import json, sys, foldpar
        from sklearn.model_selection import KFold
        splits = list(KFold(2, shuffle=True, random_state=0).split(range(len(data))))
        in_the_loop = False
        options = {"cv": splits, "error_score": "raise", "executor": sys.argv[1]}
        result = foldpar.run_folds(lambda f: fit(f.X_train, f.X_test), data, **options)
        in_the_loop = True
        loop = [fit(subset(data, a), subset(data, b)) for a, b in splits]
        print(json.dumps([loop, list(result["test_score"])]))
"""

LIGHTNING = """
    import lightning as L, torch
    from sklearn.datasets import load_digits
    from torch.utils.data import DataLoader, Subset as subset, TensorDataset

    X, y = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(X / 16).float(), torch.tensor(y))

    class Classifier(L.LightningModule):
        def __init__(self, rate):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(64, 10)
        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.hparams.rate)

    def fit(training, test):
        import tempfile
        L.seed_everything(0, workers=True)
        saving = L.pytorch.callbacks.ModelCheckpoint(tempfile.mkdtemp(dir="."), monitor="loss")
        trainer = L.Trainer(max_epochs=2, deterministic=True, logger=False, callbacks=[saving])
        loaders = [DataLoader(each, 64, num_workers=2) for each in (training, test)]
        trainer.fit(Classifier(0.01), *loaders)
        best = Classifier.load_from_checkpoint(saving.best_model_path)
        return trainer.validate(best, loaders[1], verbose=False)[0]["loss"]
"""

TRANSFORMERS = """
    import copy, inspect, datasets, numpy, scipy.stats, transformers as t

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = t.AutoTokenizer.from_pretrained(name)
    t.set_seed(0)
    pretrained = t.AutoModelForSequenceClassification.from_pretrained(name, num_hidden_layers=2)
    rows = [
        {"text": inspect.getdoc(getattr(module, each))[:80], "label": label}
        for label, module in enumerate([numpy.linalg, scipy.stats])
        for each in module.__all__[:24]
    ]
    data = datasets.Dataset.from_list(rows)
    subset = datasets.Dataset.select

    def fit(training, test):
        import tempfile
        assert type(training) is datasets.Dataset
        model = copy.deepcopy(pretrained) if in_the_loop else pretrained
        encode = lambda rows: rows.map(lambda batch: tokenizer(batch["text"]), batched=True)
        arguments = t.TrainingArguments(
            tempfile.mkdtemp(dir="."), num_train_epochs=2, learning_rate=1e-3, report_to=[],
            dataloader_num_workers=2, save_strategy="no",
        )
        rows = encode(training)
        trainer = t.Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
        trainer.train()
        return trainer.evaluate(encode(test))["eval_loss"]
"""


@heavy
@pytest.mark.parametrize("program", [LIGHTNING, TRANSFORMERS], ids=["lightning", "transformers"])
def test_a_training_framework(program, backend, tmp_path):
    out = run_script(tmp_path, program + BESIDE_A_LOOP, address_of(backend))[0]
    loop, folds = json.loads(out.splitlines()[-1])
    assert_allclose(folds, loop, rtol=1e-3)
    assert loop[0] != loop[1]
