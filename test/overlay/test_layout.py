"""The rules of docs/development/architecture.md."""

import ast
import importlib
from graphlib import TopologicalSorter

from .installs import REPO

PACKAGE = REPO / "torch_overlay"
LAYERS = ["errors", "system", "patchset", "planning", "targets", "authoring", "verify"]
LAYERS += ["branches", "explain", "jobs", "compare", "check", "fleet", "cli", "__main__"]
MODULES = {
    ".".join(path.relative_to(REPO).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imported_by(name):
    for node in ast.walk(MODULES[name]):
        if isinstance(node, ast.ImportFrom) and not node.level:
            named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            yield from named & MODULES.keys()


def test_imports_lead_only_downwards():
    for name in MODULES:
        folder = name.split(".")[1]
        allowed = LAYERS[: LAYERS.index(folder) + 1] if folder != "testing" else []
        allowed += ["testing"] * (name == "torch_overlay.verify.launcher")  # it runs in the target
        imported = set(imported_by(name)) - {"torch_overlay.system.process_trees"}
        assert [m for m in imported if m.split(".")[1] not in allowed] == [], name


def test_no_modules_import_each_other():
    TopologicalSorter({name: set(imported_by(name)) for name in MODULES}).prepare()


def test_only_one_module_renames_files():
    texts = {path.name: path.read_text() for path in PACKAGE.rglob("*.py")}
    assert [n for n, text in texts.items() if "os.replace(" in text or ".rename(" in text] == [
        "atomic.py"
    ]


def test_the_public_modules_stand_where_they_did():
    assert callable(importlib.import_module("torch_overlay.cli").main)
    for name in ("plugin", "world", "twins", "releases"):
        assert f"torch_overlay.testing.{name}" in MODULES
