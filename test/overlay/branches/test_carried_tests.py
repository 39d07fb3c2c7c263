"""Our commits carry their tests. Topics, skipping, and resolutions that would not run."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from devtools import release_repo
from torch_overlay.patchset import catalog, fork_checks, locations

from ..installs import REPO
from ..repos import BRANCH, KNOBS, STOCK, TOPIC, Repo, tuned

FIX = "fsdp2-dataclass"
TEST = "test/distributed/_composable/fsdp/test_fully_shard_mixed_precision.py"
PLAN = f"pytest {TEST} -k test_dataclass_input_output"
FORKS = "import torch\n\n\nclass TestOfTheFork:\n    pass\n"
CHECK = (locations.PATCHES / "containers" / FIX / "test_fsdp2_dataclass.py").read_text()


def plan_of(repo, commit):
    return re.search(r"^Test Plan:\n(.*)", repo.git("log", "-1", "--format=%B", commit), re.M)[1]


def test_every_fix_has_a_test_that_needs_nothing_of_ours():
    for fix in catalog.load().fixes:
        nodes = list(ast.walk(ast.parse(fork_checks.file_of(fix).read_bytes())))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [n.names[0].name for n in nodes if isinstance(n, ast.Import)]
        assert {name.partition(".")[0] for name in modules} <= {"torch", *sys.stdlib_module_names}


@pytest.mark.parametrize("how", ["backport", "apply", "export"])
@pytest.mark.parametrize("collides", [False, True], ids=["joins", "beside"])
def test_a_commit_carries_its_test_and_overwrites_nothing(repo, tmp_path, collides, how):
    own = FORKS + "class HiddenState: ...\n" * collides
    repo.commit({TEST: own})
    if how == "backport":
        repo.overlay("backport", "--onto", BRANCH, "--fix", FIX)
    elif how == "apply":
        repo.overlay("apply", "--commit", FIX)
    else:
        repo.overlay("export", FIX, "--out", tmp_path / "out")
        repo.git("am", *(tmp_path / "out").glob("*.patch"))
    commit = TOPIC if how == "backport" else "HEAD"
    if collides:
        beside = "test/distributed/_composable/fsdp/test_fsdp2_dataclass.py"
        assert (repo.show(commit, TEST), repo.show(commit, beside)) == (own, CHECK)
        assert plan_of(repo, commit) == f"python {beside}"
    else:
        assert repo.git("diff", "--numstat", f"{commit}^", commit, "--", TEST).split()[1] == "0"
        assert "def test_dataclass_input_output" in repo.show(commit, TEST)
        assert plan_of(repo, commit) == PLAN
    assert not repo.git("status", "--porcelain")


def test_an_edit_of_the_forks_test_file_is_not_committed(repo):
    repo.commit({TEST: FORKS})
    (repo.root / TEST).write_text(FORKS + "# not yet\n")
    before = repo.whole_state()
    assert TEST in repo.overlay("apply", "--commit", FIX, expect=1).err
    assert repo.whole_state() == before


def test_no_tests(repo, tmp_path):
    repo.overlay("backport", "--onto", BRANCH, "--fix", FIX, "--no-tests")
    assert not repo.git("diff", "--name-only", BRANCH, TOPIC, "--", "test")
    assert plan_of(repo, TOPIC) == f"torch-overlay verify {FIX}"
    repo.overlay("export", FIX, "--no-tests", "--out", tmp_path / "out")
    assert "a/test/" not in next((tmp_path / "out").glob("*.patch")).read_text()


def test_a_test_plan_fails_on_the_parent_and_passes_on_the_commit(
    surroundings, tmp_path, torch_python
):
    repo = Repo(tmp_path / "pytorch")
    release_repo.build_releases(repo.root, ["2.10"], release_repo.catalog_paths())
    repo.overlay("apply", "--commit", "container-copies")

    def follow_the_plan():
        command = [sys.executable, "-m", "torch_overlay", "run", "--checkout", ".", "--python"]
        command += [torch_python, "--", *plan.split()]
        variables = {"PYTHONPATH": str(REPO), "TORCH_OVERLAY_CACHE": str(tmp_path / "cache")}
        return subprocess.run(
            command, cwd=repo.root, env=variables | {"PATH": "/usr/bin:/bin"}, capture_output=True
        )

    plan = plan_of(repo, "HEAD")
    assert (done := follow_the_plan()).returncode == 0, done.stderr
    repo.git("restore", "--staged", "--worktree", "--source=HEAD^", "torch")
    assert b"Tensor-likes are not close" in follow_the_plan().stderr


def test_topic_names(repo, backport):
    assert backport(repo, "--topic", "fixes", "--json").branch["topic"] == "fixes"
    assert repo.fixes_between(BRANCH, "fixes") == ["first", "second", "third"]
    done = backport(repo, "--topic", "all", "--json", onto=(BRANCH, "release/2.8"))
    assert [each["topic"] for each in done.json["branches"]] == [f"all/{BRANCH}", "all/release/2.8"]
    before = repo.whole_state()
    for name in (BRANCH, "release/2.5", "no good", "fixes/below"):
        backport(repo, "--topic", name, expect=2)
    assert repo.whole_state() == before


def test_skip_passes_over_a_fix_and_those_built_on_it(repo, backport):
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    assert "--skip" in backport(repo, expect=1).err
    done = repo.overlay("backport", "--skip", "--json")
    assert (done.branch["result"], done.branch["skipped"]) == ("committed", ["first", "second"])
    assert repo.fixes_between(BRANCH, TOPIC) == ["third"]
    assert repo.work_trees() == 1


def test_continue_refuses_undefined_names_and_then_carries_the_test(repo):
    path = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"
    old = "flat_outputs, _ = tree_flatten(output)\n        for t in flat_outputs:"
    forked = repo.read(path).replace(old, "for t in tree_leaves(output):")
    repo.commit({path: forked.replace("import tree_flatten", "import tree_leaves")})
    done = repo.overlay("backport", "--onto", BRANCH, "--fix", FIX, "--json", expect=1)
    file = Path(done.branch["work_tree"], path)
    theirs = re.sub(r"(?s)<{7}.*?={7}\n(.*?)>{7}[^\n]*\n", r"\1", file.read_text())

    file.write_text(theirs)
    assert "undefined name tree_flatten" in repo.overlay("backport", "--continue", expect=1).err
    file.write_text(theirs.replace("import tree_leaves", "import tree_flatten"))
    repo.overlay("backport", "--continue")
    assert (repo.show(TOPIC, TEST), plan_of(repo, TOPIC)) == (CHECK, PLAN)
