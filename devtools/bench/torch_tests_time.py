"""Time the shipped DDP tests that need no GPU, under PyTorch's own runner and under ours."""

import ast
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from devtools import script
from devtools.bench import common
from devtools.workers import ROOT
from torch_overlay.errors import OverlayError
from torch_overlay.targets import interpreter
from torch_overlay.verify import torch_suite

GOAL = 8


def candidates(source: bytes) -> list[str]:
    """PyTorch's runner spawns its ranks even to skip, so those that ask for a GPU are left out."""
    functions = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.FunctionDef))
    tests = (each for each in functions if each.name.startswith("test"))
    return [t.name for t in tests if not any("gpu" in ast.unparse(d) for d in t.decorator_list)]


def seconds_of_passes(
    python: str, folder: Path, names: list[str], *options: str
) -> dict[str, float]:
    plugin = "class Only:\n def pytest_collection_modifyitems(self, items):\n"
    plugin += f"  items[:] = [item for item in items if item.name in {names!r}]\n"
    (folder / "conftest.py").write_text(
        f"{plugin}def pytest_configure(config):\n config.pluginmanager.register(Only())\n"
    )
    variables = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(
        [python, "-m", "pytest", "--junit-xml=times.xml", *options, torch_suite.SHIPPED],
        cwd=folder,
        env=os.environ | variables | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
    )
    cases = ElementTree.parse(folder / "times.xml").iter("testcase")
    return {case.attrib["name"]: float(case.attrib["time"]) for case in cases if not len(case)}


def measure(python: str, folder: Path) -> dict[str, Any]:
    tree = interpreter.find(python).tree
    file = torch_suite.with_helpers(tree.read, [torch_suite.SHIPPED])[torch_suite.SHIPPED]
    (folder / torch_suite.SHIPPED).write_bytes(file)
    theirs = seconds_of_passes(python, folder, candidates(tree.read(torch_suite.MIXIN) or b""))
    options = ("-p", "torch_overlay.testing.plugin", "--torch-tests", "--device", "cpu")
    ours = seconds_of_passes(python, folder, list(theirs), *options)
    if not theirs or ours.keys() != theirs.keys():
        raise OverlayError(f"the two runners pass different tests: {sorted(ours.keys() ^ theirs)}")
    totals = {"theirs": round(sum(theirs.values()), 1), "ours": round(sum(ours.values()), 1)}
    return {"tests": len(ours), **totals, "ratio": round(totals["theirs"] / totals["ours"], 1)}


def _print(found: dict[str, Any]) -> None:
    print(f"{found['tests']} tests")
    print(f"PyTorch's runner  {found['theirs']:5} s")
    print(f"--torch-tests     {found['ours']:5} s")
    print(f"times faster      {found['ratio']:5} (goal: at least {GOAL})")


def main() -> int:
    args = common.parser("bench-torch-tests", __doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-torch-tests-") as folder:
        found = measure(common.python(args), Path(folder))
    script.show(found, _print, as_json=args.json)
    return int(found["ratio"] < GOAL)


if __name__ == "__main__":
    script.run(main)
