"""pytest's own features, and those of its usual plugins, on ranks."""

import json
import os
from pathlib import Path

import pytest

from .project import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory, torch_python):
    project = Project(tmp_path_factory.mktemp("features"), torch_python, "features")
    project.run = project.pytest("--device", "cpu", "--junit-xml=junit.xml")
    return project


def test_every_scenario_passes(project):
    outcomes = [test["outcome"] for test in project.run.results["tests"].values()]
    assert outcomes == ["passed"] * 13, project.run.output


def test_wide_fixtures_run_once_and_narrow_ones_on_each_rank(project):
    first, *middle, last = project.read("events.txt").splitlines()
    assert (first, last) == ("shared up", "shared down")
    assert sorted(middle) == ["own down 0", "own down 1", "own up 0", "own up 1"]


def test_a_warning_is_reported_once(project):
    assert project.run.output.count("FutureWarning: said on every rank") == 1
    assert "UserWarning" not in project.run.output


def test_a_property_is_recorded_once(project):
    assert project.read("junit.xml").count('<property name="size" value="2"') == 1


EXPECT = '''\
import expecttest
import pytest

pytestmark = pytest.mark.ranks(2)


def test_function(world):
    expecttest.assert_expected_inline("a\\nb\\n", """{function}""")


class TestMethod(expecttest.TestCase):
    def test_method(self):
        self.assertExpectedInline(str(self.world.size), """{method}""")


def test_by_rank(world):
    expecttest.assert_expected_inline(str(world.rank), """""")
'''


def test_expecttest_accepts_once_and_last_failed_reruns_the_rest(tmp_path, torch_python):
    project = Project(tmp_path, torch_python)
    project.write("test_expect.py", EXPECT.format(function="", method=""))
    accepted = project.pytest(EXPECTTEST_ACCEPT="1")
    assert project.read("test_expect.py") == EXPECT.format(function="\\\na\nb\n", method="2")
    assert "cannot accept both" in accepted["test_by_rank"][1]

    again = project.pytest("--lf", "-s")
    assert list(again.results["tests"]) == ["test_expect.py::test_by_rank"]
    assert "Mismatch between actual and expect" in again["test_by_rank"][1]


COVERED = """\
import pytest

@pytest.mark.ranks(2)
def test_branches(world):
    if world.rank == 0:
        print("zero")
    elif world.rank == 1:
        print("one")
    else:
        print("never")
"""


@pytest.mark.parametrize("runner", ["coverage", "pytest-cov"])
def test_coverage_counts_the_lines_of_every_rank(tmp_path, torch_python, runner):
    project = Project(tmp_path, torch_python)
    lent = tmp_path / "lent"
    lent.mkdir()
    for name in ("coverage", "pytest_cov"):
        module = pytest.importorskip(name, reason=f"{name} comes with the dev extra")
        (lent / name).symlink_to(Path(module.__file__).parent)
    project.variables["PYTHONPATH"] += f"{os.pathsep}{lent}"
    project.write("test_covered.py", COVERED)
    if runner == "coverage":
        run = project.pytest(before=("-m", "coverage", "run", "--branch", "--source=."))
    else:
        run = project.pytest("-p", "pytest_cov.plugin", "--cov=.")
    assert run.code == 0, run.output
    project.finish(project.start("-m", "coverage", "json"))
    files = json.loads(project.read("coverage.json"))["files"]
    assert {name: file["missing_lines"] for name, file in files.items()} == {
        "test_covered.py": [10]
    }


INHERITED = """\
import random, threading
import pytest

@pytest.fixture(scope="module")
def seeded():
    random.seed(0)

@pytest.fixture(scope="module")
def lock():
    held, done = threading.Lock(), threading.Event()
    held.acquire()
    threading.Thread(target=done.wait, name="my-loader").start()
    yield held
    done.set()

@pytest.mark.ranks(2)
def test_seed(seeded, world):
    assert random.random() == random.Random(0).random()

@pytest.mark.ranks(2, timeout=1)
def test_lock(lock, world):
    lock.acquire()
"""


def test_ranks_keep_a_seed_and_a_hang_names_the_threads_of_the_parent(tmp_path, torch_python):
    project = Project(tmp_path, torch_python)
    project.write("test_inherited.py", INHERITED)
    run = project.pytest()
    assert run["test_seed"] == ("passed", "")
    assert "RanksTimedOut" in run["test_lock"][1] and "my-loader" in run["test_lock"][1]
