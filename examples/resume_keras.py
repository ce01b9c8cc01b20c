"""A Keras fold that reports each epoch, and resumes from the last one."""

import os

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from sklearn.datasets import load_digits

import foldpar

X, y = load_digits(return_X_y=True)
X = X / 16
EPOCHS = 4


def build():
    layers = [keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def train(fold):
    path = fold.dir / "model.keras"
    model = keras.saving.load_model(path) if path.exists() else build()

    def after_epoch(epoch, logs):
        model.save(path)
        fold.report(**logs)
        fold.save()

    model.fit(
        fold.X_train,
        fold.y_train,
        batch_size=128,
        epochs=EPOCHS,
        initial_epoch=len(fold.history),
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)],
        verbose=0,
    )
    return model.evaluate(fold.X_test, fold.y_test, verbose=0)[1]


if __name__ == "__main__":
    print(foldpar.run_folds(train, X, y, cv=3, executor=foldpar.Executor(checkpoint="runs/")))
