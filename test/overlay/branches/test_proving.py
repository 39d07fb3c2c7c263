"""`pick --verify`, `run --checkout` and `test`, on real release sources and real builds."""

import json
import subprocess
import sys

from devtools import envs, release_repo

from ..installs import REPO
from ..repos import BRANCH, TOPIC, Repo
from .test_picks import upstream

STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"
OLD_STATE = "torch/distributed/_composable/fsdp/_fsdp_state.py"
PLACE = "    def _finalize_backward(self) -> None:\n"
TEST = "test/distributed/_composable/fsdp/test_counting.py"
TESTS = """
import torch
from torch.distributed._composable.fsdp import fully_shard
from torch.testing._internal.common_distributed import skip_if_lt_x_gpu
from torch.testing._internal.common_fsdp import FSDPTest


class TestCounting(FSDPTest):
    @property
    def world_size(self):
        return min(2, torch.cuda.device_count())

    @skip_if_lt_x_gpu(2)
    def test_backwards_are_counted(self):
        model = fully_shard(torch.nn.Linear(4, 4).cuda())
        model(torch.ones(2, 4, device="cuda")).sum().backward()
        self.assertEqual(getattr(model._get_fsdp_state(), "backwards", 0), 1, "<none> counted")
"""
IDLE = "\n    def test_idle(self):\n        self.assertEqual(self.world_size, 2)\n"


def fork_of(folder, releases):
    paths = release_repo.catalog_paths()
    release_repo.build_releases(folder, releases, paths)
    repo = Repo(folder)
    counting = repo.read(STATE).replace(PLACE, f"{PLACE}        self.backwards = 1\n")
    files = {STATE: counting, TEST: TESTS, "torch/csrc/counting.cpp": "int n;\n"}
    return repo, upstream(repo, files, "Count backwards")


def command(*arguments, cwd):
    words = [sys.executable, "-c", "import sys, torch_overlay.cli as c; sys.exit(c.main())"]
    variables = {"PYTHONPATH": str(REPO), "PATH": "/usr/bin:/bin", "HOME": str(cwd.parent)}
    return subprocess.run(
        [*words, *arguments], cwd=cwd, env=variables, capture_output=True, text=True
    )


def test_only_a_commit_whose_test_fails_without_it_is_proven(surroundings, tmp_path, torch_python):
    repo, good = fork_of(tmp_path / "pytorch", ["2.10", "2.8"])
    idle = upstream(repo, {"torch/idle.py": "IDLE = 1\n", TEST: TESTS + IDLE}, "Change nothing")
    options = ("--verify", "--python", torch_python, "--out", tmp_path, "--json")
    done = repo.overlay("pick", "--onto", BRANCH, "release/2.8", good, idle, *options, expect=1)
    here, there = (each["changes"] for each in done.json["branches"])
    assert [(each["verdict"], each["reason"]) for each in here] == [
        ("proven", ""),
        ("untested", "its tests pass without it"),
    ]
    assert here[0]["not_covered"] == ["torch/csrc/counting.cpp"]
    assert all("mismatched release" in each["reason"] for each in there)
    body = (tmp_path / "release-2.10.md").read_text()
    assert "    AssertionError: " in body and "<none> counted" in body
    assert "Laid over the install" in body and "fsdp_state.py" in body
    assert all(commit in body for commit in repo.git("rev-list", f"{BRANCH}..{TOPIC}").split())


def test_one_pick_is_proven_on_three_releases(tmp_path, request):
    releases = ["2.10", "2.5", "2.8"]
    pythons = [envs.ensure(envs.build_for(release)) for release in releases]
    request.getfixturevalue("surroundings")
    repo, commit = fork_of(tmp_path / "pytorch", releases)
    onto = (f"release/{release}" for release in releases)
    options = (word for python in pythons for word in ("--python", python))
    done = repo.overlay("pick", "--onto", *onto, commit, "--verify", "--json", *options)
    changes = [each["changes"][0] for each in done.json["branches"]]
    assert [(each["verdict"], each["moved"]) for each in changes] == [
        ("proven", {}),
        ("proven", {STATE: OLD_STATE}),
        ("proven", {}),
    ]


def test_a_saved_fix_is_proven_by_its_own_tests(surroundings, tmp_path, real_install):
    repo, commit = fork_of(tmp_path / "pytorch", ["2.10"])
    done = repo.overlay("pick", commit, "--save-as", "counting", "--patches", tmp_path / "fixes")
    assert "counting.cpp" in done.err
    done = real_install.overlay("verify", "counting", "--quick", "--patches", tmp_path / "fixes")
    assert done.returncode == 0 and "proven" in done.stdout, done.stdout


def test_git_bisect_runs_on_a_branch_that_is_not_built(surroundings, tmp_path, torch_python):
    repo, culprit = fork_of(tmp_path / "pytorch", ["2.10"])
    upstream(repo, {"torch/later.py": "LATER = 1\n"}, "Later")
    script = (
        "import inspect, torch.distributed.fsdp._fully_shard._fsdp_state as state;"
        "assert 'self.backwards' not in inspect.getsource(state)"
    )
    run = [
        sys.executable,
        "-m",
        "torch_overlay",
        "run",
        "--checkout",
        ".",
        "--python",
        torch_python,
    ]
    repo.git("bisect", "start", "main", BRANCH)
    said = repo.git(
        "bisect", "run", "env", f"PYTHONPATH={REPO}", *run, "--", "python", "-c", script
    )
    assert f"{culprit} is the first bad commit" in said


def test_a_neighbouring_release_must_be_allowed(surroundings, tmp_path, torch_python):
    repo, _ = fork_of(tmp_path / "pytorch", ["2.10"])
    run = ("--python", torch_python, "--dry-run")
    for version, code in (("2.11.0a0", 0), ("2.12.0a0", 2)):
        repo.write("version.txt", version)
        assert "--allow-mismatch" in repo.overlay("run", *run, "--", "true", expect=2).err
        done = repo.overlay("run", *run, "--allow-mismatch", "--", "true", expect=code)
        assert ("Mismatched release, as allowed" in done.err) == (not code)


def test_the_test_command_runs_the_suite_on_a_checkout(surroundings, tmp_path, real_install):
    repo, _ = fork_of(tmp_path / "pytorch", ["2.10"])
    repo.overlay("apply", "container-copies")
    test = (
        "test",
        "--python",
        real_install.python,
        "test_container_copies.py::test_cast[post-init]",
    )
    assert "1 failed" in command(*test, cwd=repo.root).stdout
    done = command(*test, "--checkout", ".", "--ranks-json=r.json", cwd=repo.root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(json.loads(repo.read("r.json"))["tests"]) == 1
