"""A saved fix holds the picked commits alone, and a revert leaves the fork's code working."""

from ..repos import BRANCH

CLIP = "torch/nn/utils/clip_grad.py"
STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"


def test_a_saved_fix_leaves_out_the_commit_between_two_picks(repo, tmp_path):
    repo.git("switch", "-qc", "theirs")
    commits = []
    for old in ("import functools\n", "total_norm + 1e-6", "float(clip_value)"):
        new = "import bisect\n" + old if "import" in old else old + " + 0"
        repo.commit({CLIP: repo.read(CLIP).replace(old, new, 1)})
        commits.append(repo.git("rev-parse", "HEAD").strip())
    repo.git("switch", "-q", BRANCH)
    (tmp_path / "fixes").mkdir()
    saving = ("--save-as", "mine", "--patches", tmp_path / "fixes")
    for picks in (commits[::2], commits[::-2]):
        assert "no single patch" in repo.overlay("pick", *picks, *saving, expect=2).err
    repo.overlay("pick", *commits[::2], "--onto", BRANCH, *saving)
    (patch,) = (path.read_text() for path in tmp_path.glob("fixes/mine/*.patch"))
    assert "+import bisect" in patch and "float(clip_value) + 0" in patch
    assert "1e-6 + 0" not in patch


def test_a_revert_is_refused_while_the_fork_uses_a_helper_of_the_fix(repo):
    repo.overlay("apply", "--commit", "fsdp2-dataclass")
    patched = repo.read(STATE)
    repo.commit({STATE: patched + "\n\ndef outputs(x):\n    return collect_grad_tensors(x)\n"})
    done = repo.overlay("revert", "fsdp2-dataclass", expect=1)
    assert f"{STATE} imports collect_grad_tensors" in done.err
    assert not repo.git("status", "--porcelain")
    repo.commit({STATE: patched})
    repo.overlay("revert", "fsdp2-dataclass")


def test_all_of_our_fixes_come_off_a_checkout_that_uses_none(repo):
    repo.overlay("apply", "--all")
    repo.overlay("revert")
    assert not repo.git("status", "--porcelain")
