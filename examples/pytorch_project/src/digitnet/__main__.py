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
    arguments = parser.parse_args()
    CFG.epochs = arguments.epochs
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")

    digits = Digits()
    for backend in arguments.on:
        executor = foldpar.Executor(backend, random_state=0)
        result = foldpar.run_folds(train, digits, digits.labels, executor=executor)
        print(result, end="\n\n")
        print("Losses:", result["test_loss"].tolist(), end="\n\n")
