"""The harness uses private names of pytest and expecttest, so both ends of their ranges run."""

import os
import re
import subprocess
import sys

import pytest

from devtools import envs

from .project import Project
from .test_endings import EXPECTED
from .test_features import EXPECT

BOUNDED = [tool for tool in envs.test_tools() if not tool.startswith("pytest-")]


def test_both_have_an_upper_bound():
    assert [re.fullmatch(r"(\w+)>=[\d.]+,<[\d.]+", tool)[1] for tool in BOUNDED] == [
        "expecttest",
        "pytest",
    ]


@pytest.mark.parametrize("end", ["oldest", pytest.param("newest", marks=pytest.mark.slow)])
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
