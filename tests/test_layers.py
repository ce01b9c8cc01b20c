"""The import rules of docs/architecture.md."""

import ast
import graphlib
from pathlib import Path

import foldpar

ROOT = Path(foldpar.__file__).parent
LEAVES = {"errors", "generators", "late_imports", "machine", "records", "sklearn_private"}
LEAVES |= {"splits", "wording"}
CODE = {"project", "transport", "isolation", "user_code", "inputs", "fingerprints"}
MAY_IMPORT = {
    **dict.fromkeys(LEAVES, frozenset({"late_imports"})),
    "stats": set(),
    "project": {"errors"},
    "transport": {"errors", "project"},
    "isolation": {"late_imports", "project", "transport"},
    "user_code": {"errors", "project", "transport", "isolation"},
    "inputs": {"project", "isolation"},
    "fingerprints": {"project", "transport"},
    "checkpoint": LEAVES | CODE | {"tasks"},
    "tasks": LEAVES | CODE,
    "backends": {
        "errors",
        "generators",
        "machine",
        "wording",
        "project",
        "transport",
        "isolation",
        "inputs",
    },
    "engine": LEAVES | CODE | {"tasks", "backends", "checkpoint"},
    "report": {"records", "stats", "wording"},
    "api": LEAVES | {"checkpoint", "backends", "engine", "report", "stats", "tasks"} | CODE,
    "bench": {"machine", "report", "transport"},
    "cli": LEAVES | {"api", "bench", "checkpoint", "report", "tasks"},
}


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


def test_each_layer_imports_only_what_it_may():
    for module, imported in import_graph().items():
        layer = module.partition(".")[0]
        assert {each.partition(".")[0] for each in imported} <= {layer, *MAY_IMPORT[layer]}, module


def test_the_engine_knows_no_backend_and_no_estimator():
    graph = import_graph()
    used = {each for module in graph if module.startswith("engine.") for each in graph[module]}
    assert {each for each in used if each.startswith(("backends.", "tasks."))} == {
        "backends.protocol",
        "tasks.ambient",
        "tasks.assignment",
        "tasks.job",
    }


def test_imports_form_no_cycle():
    graph = import_graph()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(foldpar, name).__doc__ for name in foldpar.__all__)
