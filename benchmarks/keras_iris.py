"""The Keras job of examples/keras_iris.py, beside a correct hand-written loop."""

import contextlib
import functools
import runpy
from pathlib import Path

import foldpar
from common import main, ratio, show, target
from foldpar.bench import sides
from foldpar.bench.timing import measure

EXAMPLE = Path(__file__).parents[1] / "examples/keras_iris.py"


@functools.cache
def example():
    return runpy.run_path(str(EXAMPLE))


def with_foldpar(library, executor):
    names = example()
    executor = foldpar.Executor(executor or "auto", random_state=0)
    found = library.run_folds(
        names["train"], names["X"], names["y"], cv=names["folds"], executor=executor
    )
    return found["test_score"]


def by_hand(seeds):
    names = example()
    X, y, keras, scores = names["X"], names["y"], names["keras"], []
    for seed, (train, test) in zip(seeds, names["folds"].split(X, y), strict=True):
        keras.utils.set_random_seed(int(seed))
        network = names["build"]()
        network.fit(X[train], y[train], batch_size=16, epochs=names["EPOCHS"], verbose=0)
        scores.append(network.evaluate(X[test], y[test], verbose=0)[1])
    return scores


def five_folds():
    seeded = foldpar.Executor("serial", random_state=0)
    seeds = foldpar.run_folds(lambda fold: fold.seed, range(5), executor=seeded)["test_score"]
    loop = measure(lambda: contextlib.nullcontext(functools.partial(by_hand, seeds)))
    ways = {
        "a loop": loop,
        "foldpar local": measure(sides.with_foldpar(with_foldpar)),
        "foldpar on Dask": measure(sides.with_foldpar_on_dask(with_foldpar)),
    }
    rows = [
        [k, f"{t.cold:.1f}", f"{t.warm:.1f}", f"{ratio(loop, t):.2f}x"] for k, t in ways.items()
    ]
    show("Keras on iris, five folds", ["", "cold s", "warm s", "speed-up"], rows)
    target("against the loop", ratio(loop, ways["foldpar local"]), at_least=1)


if __name__ == "__main__":
    main(five_folds)
