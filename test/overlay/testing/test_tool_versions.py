"""The harness uses private names of pytest and expecttest, so both ends of their ranges run."""

import os
import re
import subprocess
import sys

import pytest

from devtools import envs

from .project import ROOT, Project
from .test_endings import EXPECTED
from .test_features import EXPECT

BOUNDED = [tool for tool in envs.test_tools() if not tool.startswith("pytest-")]


def test_both_have_an_upper_bound():
    assert [re.fullmatch(r"(\w+)>=[\d.]+,<[\d.]+", tool)[1] for tool in BOUNDED] == [
        "expecttest",
        "pytest",
    ]


@pytest.mark.parametrize("end", ["oldest", "newest"])
def test_the_harness_works(tmp_path, torch_python, end):
    oldest = [tool.partition(",")[0].replace(">=", "==") for tool in BOUNDED]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--target",
        tmp_path / "tools",
    ]
    subprocess.run([*pip, *(oldest if end == "oldest" else BOUNDED)], check=True)
    project = Project(tmp_path, torch_python, "features", "endings")
    project.variables["PYTHONPATH"] += f"{os.pathsep}{tmp_path / 'tools'}"
    project.write("test_expect.py", EXPECT.format(function="", method=""))
    run = project.pytest("--device", "cpu", "--junit-xml=junit.xml", EXPECTTEST_ACCEPT="1")
    (installed,) = (tmp_path / "tools").glob("pytest-*.dist-info")
    assert f" {installed.stem}," in run.output
    expected = {name: outcome for name, (outcome, _) in EXPECTED.items()}
    if installed.stem.startswith("pytest-8"):
        del expected["test_subtest"]  # its fixture came with pytest 9
    assert {name: run[name][0] for name in expected} == expected
    features = [t for name, t in run.results["tests"].items() if name.startswith("test_features")]
    assert {test["outcome"] for test in features} == {"passed"}
    assert project.read("test_expect.py") == EXPECT.format(function="\\\na\nb\n", method="2")


def test_an_old_pytest_still_runs_its_other_tests(tmp_path):
    tools = tmp_path / "tools"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", tools]
    subprocess.run([*pip, "pytest==7.2.2", "pluggy==1.0.0"], check=True)
    (tmp_path / "test_it.py").write_text(
        "import pytest\ndef test_plain(): pass\n@pytest.mark.ranks(2)\ndef test_ranks(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "torch_overlay.testing.plugin"]
    variables = {"PYTHONPATH": f"{tools}{os.pathsep}{ROOT}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "1 passed, 1 error" in done.stdout, done.stdout + done.stderr
    assert "need pytest 8.4, and this is 7.2.2" in done.stdout
