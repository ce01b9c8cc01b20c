"""A Keras network on iris: five folds, then ten settings serially and in parallel.

Takes the number of epochs as an optional argument.
"""

import os
import sys

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold

import foldpar

EPOCHS = int(sys.argv[1]) if sys.argv[1:] and sys.argv[1].isdigit() else 100
X, y = load_iris(return_X_y=True)
folds = StratifiedKFold(5, shuffle=True, random_state=0)


def build(units=128, dropout=0.2):
    layers = [keras.layers.Dense(units, "relu"), keras.layers.Dropout(dropout)]
    network = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(3, "softmax")])
    network.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return network


def train(fold):
    network = build(**fold.params)
    history = network.fit(fold.X_train, fold.y_train, batch_size=16, epochs=EPOCHS, verbose=0)
    fold.keep(loss=history.history["loss"])
    return network.evaluate(fold.X_test, fold.y_test, verbose=0)[1]


if __name__ == "__main__":
    result = foldpar.run_folds(train, X, y, cv=folds)
    print(result, f"\nFinal training loss of fold 0: {result.folds[0].kept['loss'][-1]:.3f}\n")
    settings = {"units": [16, 32, 64, 128, 256], "dropout": [0.0, 0.2]}
    for backend in ("serial", "local"):
        executor = foldpar.Executor(backend, random_state=0)
        search = foldpar.search_folds(train, settings, X, y, cv=folds, executor=executor)
        seconds = search.result().run.wall_seconds
        print(f"{backend}: {search.best_score_:.4f} with {search.best_params_} in {seconds:.0f} s")
