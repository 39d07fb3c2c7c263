"""These run the fix's real tests, on a real torch."""

import re
from pathlib import Path

import pytest

from ..repos import BRANCH, TOPIC

FIX = "fsdp2-dataclass"
STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"


def edit(repo, old, new):
    assert old in repo.read(STATE)
    repo.write(STATE, repo.read(STATE).replace(old, new))


@pytest.fixture
def verify(repo, torch_python):
    def call(*args, expect=0):
        options = ("--python", torch_python, "--quick", "--json")
        return repo.overlay("verify", FIX, *options, *args, expect=expect)

    return call


def test_a_branch_is_proven_and_a_broken_key_line_fails(repo, verify, tmp_path):
    repo.overlay("apply", "--commit", FIX)
    repo.commit({"torch/csrc/reducer.cpp": "// changed\n"})
    before = repo.whole_state()
    done = verify("--report", tmp_path / "report.md")
    (fix,) = done.json["fixes"]
    assert (fix["state"], fix["verdict"]) == ("applied", "proven")
    assert STATE in done.json["laid_over"]
    assert done.json["not_covered"] == ["torch/csrc/reducer.cpp"]
    assert "torch/csrc/reducer.cpp" in (tmp_path / "report.md").read_text()
    assert repo.whole_state() == before

    edit(repo, "t.register_hook(self._pre_backward)", "pass")
    assert verify(expect=1).json["fixes"][0]["verdict"] == "failed"


def test_a_mismatched_release_is_refused(repo, verify):
    repo.git("switch", "-q", "release/2.8")
    assert "the checkout is torch 2.8.0a0, the install 2.10.0" in verify(expect=2).err


def test_backport_proves_a_merged_fix_and_writes_the_pull_request(repo, torch_python, tmp_path):
    header = "    def _register_pre_backward_hook(self, output: Any) -> Any:\n"
    edit(repo, f"{header}        if not torch", f"{header}        if not  torch")
    repo.commit({})
    options = ("--verify", "--quick", "--python", torch_python, "--out", tmp_path / "bodies")
    done = repo.overlay(
        "backport", "--fix", FIX, "--onto", BRANCH, "release/2.8", *options, "--json", expect=1
    )
    proven, other = done.json["branches"]
    assert [fix["verdict"] for fix in done.json["fixes"]] == ["proven", "untested"]
    assert proven["fixes"][0]["detail"] == "merged three-way"
    body = Path(proven["pull_request"]).read_text()
    facts = ("setStorage", "pull/174692", "2.10.0", "**devices:**", "failed", "passed", "proven")
    assert [fact for fact in (*facts, repo.git("rev-parse", TOPIC)) if fact not in body] == []
    assert re.search(r"Upstream commit: ab1d15e51885\n  - Guards: \d+ passed", body)
    assert "Untested: mismatched release" in Path(other["pull_request"]).read_text()
