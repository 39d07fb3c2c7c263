"""A fix whose lines cannot run neither counts as applied nor goes on."""

import pytest

from devtools import release_repo
from torch_overlay.patchset.mailbox import format_patch

from ..repos import BRANCH, KNOBS, STOCK, TOPIC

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


def test_a_rebase_onto_upstreams_cure_is_a_conflict(repo, refresh):
    repo.overlay("apply", "--commit", "--no-tests", FIX)
    paths = repo.git("diff", "--name-only", "HEAD^").split()
    commit = repo.git("rev-parse", "HEAD")
    repo.git("reset", "-q", "--hard", "HEAD^")
    repo.commit({p: text.decode() for p, text in release_repo.files_of("2.12", {*paths}).items()})
    repo.git("cherry-pick", "-X", "theirs", commit)
    assert repo.overlay("status", FIX, "--json").states == {FIX: "conflict"}
    assert f"cannot take off {FIX}" in refresh(repo, "--fix", FIX, expect=1).err


@pytest.mark.parametrize("indent", ["", "    "], ids=["function", "method"])
def test_its_commit_does_not_vouch_for_a_fix_that_is_shadowed(repo, own, indent):
    def module(ours="", theirs=""):
        body = "".join(f"    {each}\n" for each in STOCK.splitlines()[:20])
        return (
            f"class Knobs:\n{body}{ours}{body.replace('setting', 'other') * bool(indent)}{theirs}"
        )

    ours, theirs = (f"{indent}def cure(x): return {n}\n" for n in (1, 2))
    sides = ({KNOBS: text.encode()} for text in (module(), module(ours)))
    (own[1] / "third/local.patch").write_bytes(format_patch("Cure it", *sides))
    repo.commit({KNOBS: module()})
    repo.commit({KNOBS: module(ours.replace("1", "3"))}, "-m", "Overlay-Fix: third")
    assert repo.overlay("status", *own, "third", "--json").states == {"third": "applied"}
    repo.commit({KNOBS: module(ours.replace("1", "3"), theirs)})
    (status,) = repo.overlay("status", *own, "third", "--json").json["fixes"]
    assert status["state"] == "conflict" and "another `cure`" in status["detail"]
