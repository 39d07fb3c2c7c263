"""The plugin as a guest in other projects, and its usage errors."""

import sys

import pytest

from devtools import envs

from .project import PLUGIN, Project

MARKED = "import pytest\n\n@pytest.mark.ranks(2)\ndef test_marked(): pass\n"


@pytest.fixture
def project(tmp_path, torch_python):
    return Project(tmp_path, torch_python)


def run_plain(project, *arguments):
    return project.finish(project.start("-m", "pytest", *PLUGIN, *arguments))


def test_a_run_without_marked_tests_is_left_alone(project):
    project.write(
        "test_plain.py",
        "import os, sys\n"
        "def test_plain():\n"
        "    assert 'torch' not in sys.modules\n"
        "    assert 'torch_overlay.testing.session.harness' not in sys.modules\n"
        "    assert 'PYTORCH_NVML_BASED_CUDA_CHECK' not in os.environ\n",
    )
    project.write("test_deselected.py", MARKED)
    run = run_plain(project, "-k", "plain")
    assert run.code == 0, run.output
    assert "ranks:" not in run.output


@pytest.mark.parametrize(
    ("arguments", "device"),
    [(["--device", "tpu"], "tpu"), (["--device=cuda"], "cuda"), ([], "mine")],
)
def test_a_projects_own_device_option_and_world_fixture_win(project, arguments, device):
    project.write("pytest.ini", "[pytest]\ntestpaths = checks\n")
    project.write(
        "checks/conftest.py",
        "import pytest\n"
        "def pytest_addoption(parser):\n"
        "    parser.addoption('--device', default='mine')\n"
        "@pytest.fixture\n"
        "def world(request):\n"
        "    return request.config.getoption('--device')\n",
    )
    project.write("checks/test_own.py", f"def test_own(world):\n    assert world == {device!r}\n")
    run = run_plain(project, *arguments)
    assert run.code == 0, run.output


def test_world_without_the_mark_says_what_is_missing(project):
    project.write("test_unmarked.py", "def test_unmarked(world): pass\n")
    assert "needs @pytest.mark.ranks(N)" in run_plain(project).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "cuda"], "ERROR: --device cuda: "),
        (["--device", "gpu"], "invalid choice: 'gpu'"),
        (["--ranks-timeout", "0"], "expected a number of seconds above zero"),
        (["--ranks-json", "pytest.ini/out.json"], "--ranks-json: cannot write"),
    ],
)
def test_usage_errors(project, arguments, message):
    project.write("test_marked.py", MARKED)
    run = project.finish(
        project.start("-m", "pytest", *PLUGIN, *arguments, CUDA_VISIBLE_DEVICES="")
    )
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert message in run.output
    assert "Traceback" not in run.output


def test_no_torch_is_a_usage_error(tmp_path):
    project = Project(tmp_path, sys.executable)
    project.write("conftest.py", "import sys\nsys.modules['torch'] = None\n")
    project.write("test_marked.py", MARKED)
    for run in (run_plain(project), project.pytest()):
        assert run.code == pytest.ExitCode.USAGE_ERROR
        assert "need torch" in run.output
        assert "Traceback" not in run.output


def test_no_torch_is_explained_under_xdist_too(tmp_path):
    project = Project(tmp_path, sys.executable)
    project.write("conftest.py", "import sys\nsys.modules['torch'] = None\n")
    project.write("test_marked.py", MARKED)
    run = run_plain(project, "-p", "xdist.plugin", "-n1")
    assert run.code == pytest.ExitCode.TESTS_FAILED
    assert "need torch" in run.output


@pytest.mark.parametrize(("arguments", "on"), [([], True), (["--ranks-no-standin"], False)])
def test_a_stand_in_is_named_and_can_be_switched_off(tmp_path, arguments, on):
    project = Project(tmp_path, envs.ensure("2.5.1"))
    project.write(
        "test_average.py",
        "import pytest, torch, torch.distributed as dist\n"
        "@pytest.mark.ranks(2)\n"
        "def test_average(world):\n"
        "    mine = torch.empty(1)\n"
        "    dist.reduce_scatter_tensor(mine, torch.ones(2) * world.rank, dist.ReduceOp.AVG)\n"
        "    assert mine.item() == 0.5\n",
    )
    run = project.pytest(*arguments)
    assert run["test_average"][0] == ("passed" if on else "failed")
    assert bool(run.results["environment"]["standin"]) == on
    assert (
        "gloo-average" in run.output.partition("stand-ins are on: ")[2].partition("\n")[0]
    ) == on


def test_default_timeout_and_collection_errors_reach_the_json(project):
    project.write("test_broken.py", "import no_such_module\n")
    project.write("test_slow.py", MARKED.replace("pass", "__import__('time').sleep(600)"))
    run = project.pytest("--ranks-timeout=0.5", "--continue-on-collection-errors")
    assert run["test_marked"][1].endswith("did not finish within 0.5 s")
    assert run.results["tests"]["test_broken.py"] == {
        "outcome": "error",
        "message": "ModuleNotFoundError: No module named 'no_such_module'",
        "seconds": 0,
    }
