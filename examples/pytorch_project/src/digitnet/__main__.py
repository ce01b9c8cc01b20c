"""Cross-validate the network: python -m digitnet --on serial local dask"""

import argparse
import logging

import foldpar
from digitnet.config import CFG
from digitnet.data import Digits
from digitnet.train import train

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", nargs="+", default=["auto"], help="backends or scheduler addresses")
    parser.add_argument("--epochs", type=int, default=CFG.epochs)
    parser.add_argument("--checkpoint", help="a directory; a run that was killed resumes from it")
    parser.add_argument("--tune", action="store_true", help="search learning rates, with pruning")
    arguments = parser.parse_args()
    CFG.epochs = arguments.epochs
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")

    digits = Digits()
    for backend in arguments.on:
        executor = foldpar.Executor(backend, random_state=0, checkpoint=arguments.checkpoint)
        if arguments.tune:
            grid = {"learning_rate": [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3]}
            options = {"metric": "loss", "greater_is_better": False, "executor": executor}
            print(foldpar.search_folds(train, grid, digits, digits.labels, prune=True, **options))
            continue
        result = foldpar.run_folds(train, digits, digits.labels, executor=executor)
        print(result, end="\n\n")
        print("Losses:", result["test_loss"].tolist(), end="\n\n")
