import logging
import os
import sys

import pytest

from support import scripts

os.environ.setdefault("MPLBACKEND", "agg")
os.environ["FOLDPAR_STRICT_SHARING"] = "1"
# Set before the libraries load. Idle threads that spin would starve the tests that run alongside.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")

SLOW_FILES = ("test_clusters", "test_command", "test_faults", "test_workers")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out Dask and the slow tests")


def _is_slow(item):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    on_dask = "dask" in (parameters.get("backend"), parameters.get("workers"))
    return bool(item.get_closest_marker("slow")) or on_dask or item.path.stem in SLOW_FILES


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [each for each in items if not _is_slow(each)]


@pytest.fixture(autouse=True)
def _no_script_outlives_its_test():
    yield
    while scripts:
        with scripts.pop() as script:
            script.kill()


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """For the command, which writes where it runs and imports from there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


@pytest.fixture(scope="session")
def client():
    from distributed import Client

    before = dict(os.environ)
    with Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
        set_as_default=False,
    ) as client:
        for added in os.environ.keys() - before.keys():  # the nannies' thread limits
            del os.environ[added]
        yield client


@pytest.fixture(params=["serial", "local", "dask"])
def backend(request):
    return request.getfixturevalue("client") if request.param == "dask" else request.param


@pytest.fixture(params=["local", "dask"])
def workers(request):
    """A backend whose fits run in other processes."""
    return request.getfixturevalue("client") if request.param == "dask" else request.param


@pytest.fixture(params=["serial", pytest.param("local", marks=pytest.mark.heavy), "dask"])
def slow_starting_backend(request):
    """For tests that need new workers, which take seconds. Dask's slots are the local ones."""
    return request.getfixturevalue("client") if request.param == "dask" else request.param


def _bundled(name):
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(return_X_y=True)


@pytest.fixture(scope="session")
def iris():
    return _bundled("iris")


@pytest.fixture(scope="session")
def cancer():
    return _bundled("breast_cancer")


@pytest.fixture(scope="session")
def diabetes():
    return _bundled("diabetes")
