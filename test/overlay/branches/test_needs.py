"""A fix whose lines cannot run neither counts as applied nor goes on."""

import pytest

from torch_overlay.patchset.mailbox import format_patch

from ..repos import BRANCH, TOPIC

STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"
FIX = "fsdp2-dataclass"


def without_tree_flatten(repo):
    text = repo.read(STATE)
    assert "import tree_flatten" in text
    repo.commit({STATE: text.replace("import tree_flatten", "import tree_leaves")})


def test_its_commit_does_not_vouch_for_a_fix_that_lost_a_name(repo):
    repo.overlay("apply", "--commit", "--no-tests", FIX)
    without_tree_flatten(repo)
    (status,) = repo.overlay("status", FIX, "--check", "--json", expect=1).json["fixes"]
    assert status["state"] == "conflict" and "`tree_flatten`" in status["detail"]


@pytest.fixture
def user(own):
    """Call with its import to add `user`, whose prerequisite `second` does not apply."""

    def call(statement):
        folder = own[1] / "user"
        folder.mkdir()
        (folder / "fix.toml").write_text('summary = "Use it"\nrequires = ["second"]\n')
        patch = format_patch("Use it", {"torch/user.py": None}, {"torch/user.py": statement})
        (folder / "local.patch").write_bytes(patch)
        with (own[1] / "second/fix.toml").open("a") as file:
            file.write('[[feature]]\npath = "torch/absent.py"\n')

    return call


@pytest.mark.parametrize(
    ("statement", "state"),
    [
        (b"from torch.extras.added import ADDED\n", "conflict"),
        (b"def use():\n    from .extras import added\n", "conflict"),
        (b"from torch.knobs import absent\n", "conflict"),
        (b"print(ADDED)\n", "conflict"),
        (b"from torch.knobs import setting_number_1\n", "needed"),
        (b"try:\n    import torch.extras.added\nexcept ImportError:\n    pass\n", "needed"),
    ],
)
def test_a_fix_fits_only_with_what_it_uses(repo, own, user, statement, state):
    user(statement)
    states = repo.overlay("status", *own, "user", "--json").states
    assert (states["second"], states["user"]) == ("not-applicable", state)


def test_a_clean_merge_does_not_put_on_a_fix_that_lacks_a_module(repo, own, user):
    user(b"from torch.extras.added import ADDED\n")
    done = repo.overlay("backport", *own, "--fix", "user", "--onto", BRANCH, expect=1)
    assert "torch.extras.added" in done.err and not repo.git("branch", "--list", TOPIC)
