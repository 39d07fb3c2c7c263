"""No command leaves a use of a lost name, or a broken fix, without a word."""

import pytest

from torch_overlay.patchset.mailbox import format_patch

from ..repos import BRANCH, KNOBS, STOCK, TOPIC, tuned
from .test_picks import upstream

GROUP = "torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py"
FIX = "fsdp2-recompute-unshard"
HELPER = "def helper(): ...\n"


def renamed(repo):
    paths = repo.git("grep", "-lw", "is_unsharded").split()
    return {path: repo.read(path).replace("is_unsharded", "is_gathered") for path in paths}


def test_a_fix_does_not_go_on_without_a_member_that_it_uses(repo):
    repo.commit(renamed(repo))
    done = repo.overlay("backport", "--fix", FIX, "--onto", BRANCH, expect=1)
    assert "`.is_unsharded`" in done.err and not repo.git("branch", "--list", TOPIC)


def test_a_pick_that_renames_a_member_breaks_the_fix(repo):
    commit = upstream(repo, renamed(repo))
    repo.overlay("apply", "--commit", "--no-tests", FIX)
    assert f"this breaks {FIX}" in repo.overlay("pick", commit, "--onto", BRANCH).out
    repo.git("merge", "-q", TOPIC)
    assert repo.overlay("status", FIX, "--json").states[FIX] == "conflict"


def test_a_member_may_move_to_a_base_class(repo):
    text = repo.read(GROUP).replace("def is_unsharded", "def is_gathered")
    text = text.replace("class FSDPParamGroup:", "from .base import B\nclass FSDPParamGroup(B):")
    base = "class B:\n    is_unsharded = property(lambda self: self.is_gathered)\n"
    repo.commit({GROUP: text, GROUP.replace("_fsdp_param_group", "base"): base})
    assert repo.overlay("status", FIX, "--json").states[FIX] == "needed"


def test_a_pick_names_the_fix_that_it_overwrites(repo, own, backport):
    commit = upstream(repo, {KNOBS: tuned(STOCK, 50, "other")})
    backport(repo)
    done = repo.overlay("pick", commit, *own, "-X", "theirs", "--onto", BRANCH)
    assert "this breaks third" in done.out and "this breaks first" not in done.out


@pytest.fixture
def cure(repo, own):
    """Call with what upstream's cure adds. The fork then has `third`, and imports its helper."""

    def call(added):
        sides = ({KNOBS: text.encode()} for text in (STOCK, tuned(STOCK, 58) + HELPER))
        (own[1] / "third/local.patch").write_bytes(format_patch("Help", *sides))
        with (own[1] / "third/fix.toml").open("a") as file:
            file.write(f'[upstream]\npr = 123\n[[fixed]]\npath = "{KNOBS}"\ncontains = "cured"\n')
        commit = upstream(repo, {KNOBS: tuned(STOCK, 58, "cured") + added})
        repo.overlay("apply", *own, "--commit", "third")
        repo.commit({"torch/vendor.py": "from torch.knobs import helper\n"})
        return commit

    return call


@pytest.mark.parametrize("command", [("pick",), ("backport", "--before-merge")], ids=" ".join)
@pytest.mark.parametrize("added", ["", HELPER], ids=["lost", "brought back"])
def test_our_helper_goes_only_if_upstream_has_it(repo, own, cure, command, added):
    done = repo.overlay(*command, cure(added), *own, "--onto", BRANCH, expect=0 if added else 1)
    assert bool(repo.git("branch", "--list", TOPIC)) == bool(added)
    assert ("torch/vendor.py imports helper" in done.err) == (not added)
