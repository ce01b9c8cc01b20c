"""Every example, and every `python` and `sh` block of the docs, runs.

Blocks that need a cluster or the reader's own files are marked `console` or `py`.
"""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import run_script

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    "competition": r"blend +0\.9.*\n(.*\n)*Wrote submission.csv",
    "cross_validation_loss": "Saved cross_validation_loss.png",
    "digits": r"serial +(mean .* variance \S+) .*\nlocal +\1 .*\nDask +\1 ",
    "keras_iris": r"serial: (.*) in .*\nlocal: \1 in",
    "optuna_search": r"[1-9]\d* trials stopped early",
    "pytorch_early_stopping": r"accuracy +0\.9",
    "train_validation_test": r"1 fold \(Holdout\)",
}
QUICK = ("train_validation_test",)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.heavy] * (path.stem not in QUICK))
        for path in sorted(ROOT.glob("examples/*.py"))
        if not path.stem.startswith("resume_")
    ],
)
def test_example(path, tmp_path):
    for framework in re.findall(r"^import (keras|torch)", path.read_text(), re.MULTILINE):
        if importlib.util.find_spec(framework) is None:
            pytest.skip("needs the test-deep extra")
    one_epoch = ["1"] * (path.stem == "keras_iris")
    assert re.search(EXAMPLES[path.stem], python(path, *one_epoch, folder=tmp_path))


@pytest.mark.heavy
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/resume_*.py")), ids=lambda e: e.stem)
def test_a_framework_resumes_after_a_crash(path, tmp_path):
    shutil.copy(path, tmp_path / "example.py")
    source = """
        import os, foldpar, example

        def crash_once(fold):
            def save_and_crash(save=fold.save):
                save()
                if (fold.attempt, len(fold.history)) == (0, 2):
                    os._exit(1)

            fold.save = save_and_crash
            fold.keep(start=len(fold.history))
            return example.train(fold)

        result = foldpar.run_folds(crash_once, example.X, example.y, only=[0], executor="local")
        (fold,) = result.folds
        losses = [each["loss"] for each in fold.history]
        print(fold.kept["start"], len(losses), losses == sorted(losses)[::-1], fold.score > 0.2)
    """
    assert run_script(tmp_path, source)[0].endswith("2 4 True True\n")
    assert "3 folds" in python(path, folder=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path):
    if source := "\n".join(blocks(page, "python")):
        (tmp_path / "page.py").write_text(source)
        python("page.py", folder=tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        assert python("-m", *shlex.split(line), folder=tmp_path)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [each.lower().replace(" ", "-") for each in headings]
