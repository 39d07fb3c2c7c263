import shutil

import pytest

from ..repos import ADDED, BRANCH, KNOBS, STOCK, TOPIC, Repo, overlay, tuned

ALL = ["first", "second", "third"]


def test_apply_and_revert_round_trip(repo):
    before = repo.whole_state()
    needed = repo.overlay("status", "--check", "--json", expect=1)
    assert needed.json["torch"] == {"version": "2.10.0a0", "path": str(repo.root / "torch")}
    assert needed.states["fsdp2-dataclass"] == "needed"
    repo.overlay("apply", "--dry-run")
    assert repo.whole_state() == before
    assert repo.overlay("apply", "--json").states["fsdp2-dataclass"] == "applied"
    repo.overlay("status", "--check")
    assert "Nothing to apply" in repo.overlay("apply").out
    repo.overlay("revert")
    assert repo.whole_state() == before


def test_apply_commit_gives_the_commits_of_backport(repo):
    repo.overlay("backport", "--onto", BRANCH)
    start = repo.git("rev-parse", "HEAD")
    repo.overlay("apply", "--commit")
    ours, theirs = (repo.git("log", "--format=%T%B", f"{start}..{end}") for end in ("HEAD", TOPIC))
    assert ours and ours == theirs
    assert not repo.git("status", "--porcelain")


def test_version_txt_outranks_what_an_old_build_left(repo):
    repo.write("torch/version.py", "__version__ = '2.5.1+old'\n")
    assert repo.overlay("status", "--json").json["torch"]["version"] == "2.10.0a0"
    (repo.root / "version.txt").unlink()
    assert repo.overlay("status", "--json").json["torch"]["version"] == "2.5.1+old"


def test_revert_takes_dependents_along_and_keeps_the_users_edits(repo, own):
    repo.write(KNOBS, tuned(STOCK, 30, "mine"))
    repo.overlay("apply", *own, *ALL)
    repo.overlay("revert", *own, "first")
    assert repo.read(KNOBS) == tuned(tuned(STOCK, 30, "mine"), 50)
    assert not (repo.root / ADDED).parent.exists()


def test_revert_refuses_a_patch_with_edits_among_its_lines(repo, own):
    repo.overlay("apply", *own, "third")
    repo.write(KNOBS, tuned(repo.read(KNOBS), 51, "mine"))
    before = repo.whole_state()
    assert "cannot revert third" in repo.overlay("revert", *own, expect=1).err
    assert repo.whole_state() == before


def test_a_conflict_changes_nothing_and_points_to_backport(repo, own):
    repo.commit({KNOBS: tuned(STOCK, 50, "forked")})
    before = repo.whole_state()
    done = repo.overlay("apply", *own, expect=1)
    assert f"{KNOBS}: hunk 1" in done.err and "backport" in done.err
    assert repo.whole_state() == before


def test_commit_leaves_other_staged_work_staged(repo, own):
    repo.write("README.md", "staged\n")
    repo.git("add", "README.md")
    repo.overlay("apply", *own, "--commit", *ALL)
    assert repo.fixes_between("HEAD~3", "HEAD") == ALL
    assert repo.git("status", "--porcelain") == "M  README.md"


def test_commit_takes_up_an_earlier_apply(repo, own):
    repo.overlay("apply", *own, *ALL)
    repo.overlay("apply", *own, "--commit", *ALL)
    assert repo.fixes_between("HEAD~3", "HEAD") == ALL
    assert not repo.git("status", "--porcelain")


@pytest.mark.parametrize(("path", "staged"), [(KNOBS, False), (KNOBS, True), (ADDED, False)])
def test_commit_refuses_uncommitted_edits_in_its_files(repo, own, path, staged):
    repo.write(path, tuned(STOCK, 30, "mine"))
    if staged:
        repo.git("add", path)
        repo.write(path, STOCK)
    before = repo.whole_state()
    assert path in repo.overlay("apply", *own, "--commit", *ALL, expect=1).err
    assert repo.whole_state() == before


def test_a_hook_that_refuses_the_second_commit_undoes_the_first(repo, own):
    repo.write("README.md", "staged\n")
    repo.git("add", "README.md")
    repo.hook(f"test ! -e {ADDED} || {{ echo no new files; exit 1; }}")
    before = repo.whole_state()
    assert "no new files" in repo.overlay("apply", *own, "--commit", *ALL, expect=2).err
    assert repo.whole_state() == before


def test_a_crlf_checkout_keeps_its_line_ends_and_commits_none(repo, own):
    clone = repo.clone("--config=core.autocrlf=true", "--config=core.safecrlf=true")
    before = clone.whole_state()
    clone.overlay("apply", *own, *ALL)
    clone.overlay("revert", *own)
    assert clone.whole_state() == before
    for each in (repo, clone):
        each.overlay("apply", *own, "--commit", *ALL)
    assert clone.tree("HEAD") == repo.tree("HEAD") and not clone.git("status", "--porcelain")
    assert clone.files() == {p: c.replace(b"\n", b"\r\n") for p, c in repo.files().items()}


def test_a_sparse_checkout_has_true_states_and_is_not_half_patched(repo):
    clone = repo.clone("--sparse")
    assert clone.overlay("status", "--json").states == repo.overlay("status", "--json").states
    assert "sparse-checkout add" in clone.overlay("apply", expect=2).err


@pytest.mark.parametrize("command", [("apply",), ("apply", "--commit"), ("revert",)])
def test_a_rebase_in_progress_is_refused(repo, command):
    repo.commit({"README.md": "mine\n"})
    repo.git("rebase", "--exec", "false", "HEAD~1", check=False)
    before = repo.whole_state()
    assert "`git rebase` is in progress" in repo.overlay(*command, expect=2).err
    assert repo.whole_state() == before


def test_what_is_no_torch_checkout_is_named(repo, tmp_path):
    assert "is not a folder" in Repo(tmp_path / "absent").overlay("status", expect=2).err
    assert "has no work tree" in repo.clone("--bare").overlay("status", expect=2).err
    assert "two targets" in repo.overlay("status", "--python", "python3", expect=2).err
    assert "needs a git checkout" in overlay("apply", "--commit", expect=2).err
    shutil.move(repo.root / "torch", repo.root / "vendored" / "torch")
    assert "not a torch tree" in repo.overlay("apply", expect=2).err
    assert "but a folder in" in Repo(repo.root / "vendored").overlay("apply", expect=2).err
    shutil.rmtree(repo.root / ".git")
    assert "not a git repository" in repo.overlay("status", expect=2).err
