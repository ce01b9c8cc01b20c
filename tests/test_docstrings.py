"""Each public name has an example, and it runs."""

import doctest
from pathlib import Path

import pytest

import foldpar

OWN = [name for name in foldpar.__all__ if getattr(foldpar, name).__module__.startswith("foldpar")]


@pytest.mark.parametrize("name", OWN)
def test_example(name):
    public = getattr(foldpar, name)
    test = doctest.DocTestParser().get_doctest(public.__doc__, {name: public}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted > 0) == (0, True)
    reference = (Path(__file__).parents[1] / "docs/reference.md").read_text("utf-8")
    assert f"foldpar.{name}" in reference.replace("()", "").split()
