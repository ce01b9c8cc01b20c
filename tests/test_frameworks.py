"""Keras and PyTorch, for real. The test-deep extra installs them."""

import json
import textwrap

import pytest

from support import address_of, needs_deep_learning, run_script

pytestmark = [pytest.mark.slow, needs_deep_learning]

ON_TORCH = {"KERAS_BACKEND": "torch"}  # for the script alone: the cluster must be told by foldpar

OWN_MODULE = """
    import keras

    class Double(keras.layers.Layer):
        def call(self, inputs):
            return 2 * inputs

    model = keras.Sequential(
        [keras.Input((40,)), Double(), keras.layers.Dense(64, "relu"), keras.layers.Dropout(0.1),
         keras.layers.Dense(3, "softmax")]
    )
    loss = "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])

    def train(fold):
        history = model.fit(fold.X_train, fold.y_train, epochs=15, batch_size=120, verbose=0)
        fold.keep(history=history.history, weights=model.get_weights(), model=model)
        return model.evaluate(fold.X_test, fold.y_test, verbose=0, return_dict=True)
"""

BUILT_ONCE = """
    import json, sys
    import keras, numpy as np, torch
    keras.utils.set_random_seed(0)
    import foldpar, own

    X, y = np.random.normal(size=(150, 40)).astype("float32"), np.random.randint(3, size=150)
    net = torch.nn.Sequential(torch.nn.Linear(40, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3))

    def train(fold):
        optimiser = torch.optim.Adam(net.parameters(), fold.params["rate"])
        for _ in range(40):
            optimiser.zero_grad()
            outputs = net(torch.tensor(fold.X_train))
            torch.nn.functional.cross_entropy(outputs, torch.tensor(fold.y_train)).backward()
            optimiser.step()
        guesses = net(torch.tensor(fold.X_test)).argmax(1)
        return (guesses == torch.tensor(fold.y_test)).float().mean()

    def both(executor):
        return (
            foldpar.run_folds(own.train, X, y, executor=executor),
            foldpar.search_folds(train, {"rate": [0.02]}, X, y, executor=executor).result(),
        )

    stored = foldpar.Executor(sys.argv[1], random_state=0, checkpoint="runs")
    runs = [both(stored), both(foldpar.Executor("serial", random_state=0)), both(stored)]
    kept = runs[2][0].folds[0].kept
    print(json.dumps({
        "keras": [list(each[0]["test_accuracy"]) for each in runs],
        "torch": [list(each[1]["test_score"]) for each in runs],
        "reused": [each.run.n_reused for each in runs[2]],
        "learnt": kept["history"]["accuracy"][-1],
        "own class": type(kept["model"].layers[0]) is own.Double,
    }))
"""


def test_a_model_built_once_stays_at_chance_and_seeded_runs_repeat(slow_starting_backend, tmp_path):
    (tmp_path / "own.py").write_text(textwrap.dedent(OWN_MODULE))
    found = json.loads(
        run_script(tmp_path, BUILT_ONCE, address_of(slow_starting_backend), env=ON_TORCH)[0]
    )
    for first, serial, resumed in (found["keras"], found["torch"]):
        assert sum(first) / 5 < 0.45
        assert first == serial == resumed
    assert found["learnt"] > 0.9
    assert found["reused"] == [5, 5]
    assert found["own class"]


def test_a_framework_that_the_fold_imports_is_seeded_too(tmp_path):
    source = """
        import numpy as np, foldpar

        def draw(fold):
            before = np.random.rand()
            import keras, torch
            return {"all": before + np.random.rand() + torch.rand(1) + keras.random.normal((1,))}

        executor = foldpar.Executor("serial", random_state=0)
        for _ in range(2):
            print(foldpar.run_folds(draw, list(range(9)), executor=executor)["test_all"].tolist())
    """
    importing, imported = map(
        json.loads, run_script(tmp_path, source, env=ON_TORCH)[0].splitlines()
    )
    assert importing == imported
    assert len(set(imported)) == 5


def test_the_scripts_settings_datasets_and_loaders(slow_starting_backend, tmp_path):
    source = """
        import dataclasses, sys
        import keras, torch, foldpar

        @dataclasses.dataclass
        class Config:
            rate: float = 0.1

        class Augmented(torch.utils.data.Dataset):
            loaded = 0
            def __len__(self): return 12
            def __getitem__(self, row):
                Augmented.loaded += 1
                return row + torch.rand(1)

        network = torch.nn.Linear(1, 1)
        optimiser = torch.optim.Adam(network.parameters(), Config().rate)
        scripted = torch.jit.script(network) if sys.argv[1] == "serial" else network
        first = network.bias.item()

        def train(fold):
            is_fresh = network.bias.item() == scripted.bias.item() == first and not optimiser.state
            is_lazy = Augmented.loaded == 0 and fold.X_train[0] != fold.X_train[0]
            rows = torch.cat(list(torch.utils.data.DataLoader(fold.X_test, 2, num_workers=2)))
            (network(rows.float()) + scripted(rows.float())).sum().backward()
            optimiser.step()
            fold.keep(seen=[
                is_fresh, bool(is_lazy), network.bias.item() != first,
                rows.long().ravel().tolist() == list(fold.test_indices),
                str(rows.dtype), torch.are_deterministic_algorithms_enabled(),
                keras.layers.Dense(1).compute_dtype,
            ])
            torch.set_default_dtype(torch.bfloat16)
            keras.config.set_dtype_policy("mixed_bfloat16")
            return 0

        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)
        keras.config.set_dtype_policy("mixed_float16")
        options = {"cv": 4, "error_score": "raise", "executor": sys.argv[1]}
        for fold in foldpar.run_folds(train, Augmented(), **options).folds:
            print(*fold.kept["seen"], torch.get_default_dtype())
    """
    out = run_script(tmp_path, source, address_of(slow_starting_backend), env=ON_TORCH)[0]
    assert out == "True True True True torch.float64 True float16 torch.float64\n" * 4


def test_a_dask_worker_uses_each_callers_keras_backend(client, tmp_path):
    source = """
        import os, sys, foldpar
        def backend(fold):
            fold.keep(backend=os.environ["KERAS_BACKEND"])
            return 0
        print(foldpar.run_folds(backend, range(9), executor=sys.argv[1]).folds[0].kept["backend"])
    """
    for name in ("torch", "jax"):
        out = run_script(tmp_path, source, address_of(client), env={"KERAS_BACKEND": name})[0]
        assert out == f"{name}\n"
