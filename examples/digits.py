"""Cross-validate a forest on the digits serially, on local workers and on a Dask cluster."""

import logging
import time

from distributed import Client
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import foldpar

if __name__ == "__main__":  # Dask's own cluster needs this guard; foldpar's workers do not
    X, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier(250, random_state=0)
    cluster = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**cluster, silence_logs=logging.ERROR) as client:
        for name, executor in {"serial": "serial", "local": "local", "Dask": client}.items():
            started = time.perf_counter()
            result = foldpar.cross_validate(forest, X, y, cv=10, executor=executor)
            seconds = time.perf_counter() - started
            figures = f"mean {result.mean:.6f}  variance {result.variance:.6f}"
            print(f"{name:6}  {figures}  {seconds:4.1f} s")
    print(f"\n{result}")
