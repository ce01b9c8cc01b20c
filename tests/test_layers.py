"""The import rules of docs/architecture.md."""

import ast
import graphlib
import inspect
import re
from pathlib import Path

import foldpar

ROOT = Path(__file__).parents[1] / "foldpar"
LEAVES = {"errors", "internals", "late_imports", "machine", "randomness", "records", "splits"}
LEAVES |= {"scratch", "stored_names", "system", "times", "types", "wording"}


def documented_imports():
    """By folder, from the table."""
    page = (ROOT.parent / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)/` \|[^|]*\|([^|]*)\|$", page, re.MULTILINE)
    return {folder: set(re.findall(r"`(\w+)", imports)) for folder, imports in rows}


def import_graph():
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in ROOT.rglob("[a-z]*.py")
    }
    graph = {}
    for name, path in paths.items():
        found = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        named = {n.module for n in found} | {f"{n.module}.{a.name}" for n in found for a in n.names}
        graph[name] = {each for each in paths if f"foldpar.{each}" in named}
    return graph


def test_each_folder_imports_just_what_the_table_says():
    found = {}
    for module, imported in import_graph().items():
        folder = module.partition(".")[0]
        others = {each.partition(".")[0] for each in imported} - LEAVES - {folder}
        found.setdefault(folder, set()).update(others)
    assert all(found.pop(leaf) == set() for leaf in LEAVES)
    assert found == {k: v for k, v in documented_imports().items() if k not in LEAVES}
    assert len(list(graphlib.TopologicalSorter(found).static_order())) == len(found)


def test_the_engine_knows_no_backend_and_no_estimator():
    graph = import_graph()
    used = {each for module in graph if module.startswith("engine.") for each in graph[module]}
    assert {each for each in used if each.startswith(("backends.", "tasks."))} == {
        *("backends.protocol", "tasks.caller_config", "tasks.data", "tasks.job"),
        *("tasks.leaving", "tasks.line", "tasks.recipe", "tasks.runner"),
    }


def test_imports_form_no_cycle():
    graph = import_graph()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(foldpar, name).__doc__ for name in foldpar.__all__)


def test_public_signatures_say_what_they_take():
    for name in foldpar.__all__:
        public = getattr(foldpar, name)
        members = inspect.getmembers(public, inspect.isfunction) if isinstance(public, type) else []
        own = [f for n, f in members if n == "__init__" or not n.startswith("_")]
        for function in own or [public] * inspect.isfunction(public):
            if function.__module__.startswith("foldpar"):
                arguments = inspect.signature(function).parameters.values()
                named = [each for each in arguments if each.kind is not each.VAR_KEYWORD]
                assert "Any" not in [each.annotation for each in named], function
