"""Projects laid out as real ones are, installed editable where no Dask worker can see them."""

import json
import re
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from support import CommandLineCluster, needs_deep_learning, start_process

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def install_editable(project, folder):
    """Into an environment of its own, which has this one's packages too. Returns its `bin`."""
    shutil.copytree(project, folder / "project")
    venv.create(folder / "env", symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": folder / "env"})
    lines = (f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
    Path(packages, "outer.pth").write_text("".join(lines))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    python = folder / "env/bin/python"
    subprocess.run([python, "-m", "pip", "install", *offline, "-e", folder / "project"], check=True)
    return python.parent


def run_out_of_sight(command, folder):
    """It is given the scheduler's address. The worker comes once the files are gone."""
    (folder / "cluster").mkdir()
    with CommandLineCluster(folder / "cluster") as cluster:
        caller = start_process([*command, cluster.address], folder / "project")
        said = []
        for line in caller.stderr:
            said.append(line)
            if "Waiting for workers" in line:
                (folder / "project").rename(folder / "elsewhere")
                cluster.add_worker("--nthreads", "2")
        assert caller.wait() == 0, "".join(said)
        return caller.stdout.read(), "".join(said)


@pytest.mark.parametrize("where", ["local", "dask"])
def test_a_src_package_with_settings_logs_and_data_files(where, tmp_path):
    programs = install_editable(Path(__file__).with_name("programs") / "churn", tmp_path)
    command = [programs / "churn", "--penalty", "0.25"]
    if where == "local":
        out, err = start_process([*command, "local"], tmp_path).communicate()
    else:
        out, err = run_out_of_sight(command, tmp_path)
    found = json.loads(out or err)
    assert_allclose(found["folds"], found["loop"], rtol=1e-12)
    assert (found["child"], ".env" in found["files"]) == (0, where == "local")
    assert err.count("churn.training says fitting with a penalty of 0.25") == 3
    assert len(re.findall(r"\[fold \d\] 100%", err)) >= 2


@pytest.mark.heavy
@needs_deep_learning
def test_the_pytorch_project_scores_alike_on_every_backend(tmp_path):
    programs = install_editable(ROOT / "examples/pytorch_project", tmp_path)
    command = [programs / "python", "-m", "digitnet", "--epochs", "3", "--on", "serial", "local"]
    out, err = run_out_of_sight(command, tmp_path)
    serial, local, dask = re.findall(r"Losses: .*", out)
    assert serial == local == dask
    assert len(re.findall(r"accuracy +0\.9", out)) == 3
    assert err.count("digitnet.train: Fold 4 keeps the weights") == 3
