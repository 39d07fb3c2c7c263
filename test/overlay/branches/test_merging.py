import shutil
from pathlib import Path

import pytest

from torch_overlay.patchset import catalog
from torch_overlay.patchset.mailbox import format_patch
from torch_overlay.planning import code, plan
from torch_overlay.planning.trees import FolderTree

from ..repos import ADDED, BRANCH, KNOBS, STOCK, TOPIC, Repo, line, tuned

ALL = ["first", "second", "third"]
FORKED = tuned(STOCK, 10, "forked")
RESOLVED = tuned(STOCK, 10, "forked_and_faster")


def forget_history(repo):
    """A fresh shallow clone has neither the branch's past nor the blob that a patch names."""
    return repo.clone("--depth=1")


@pytest.fixture
def stopped(repo, backport):
    """The kept work tree of a backport that has stopped at `first`."""
    repo.commit({KNOBS: FORKED})
    return Repo(Path(backport(repo, "--json", expect=1).branch["work_tree"]))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_drifted_branch_merges(repo, backport, own, fresh):
    drifted = tuned(STOCK, 8, "forked").replace(line(52), "forks_own = 1\n" * 9 + line(52))
    repo.commit({KNOBS: drifted})
    repo = forget_history(repo) if fresh else repo
    assert "applied (merged)" in backport(repo).out
    assert repo.show(TOPIC) == tuned(tuned(tuned(drifted, 10), 13), 50)
    assert repo.fixes_between(BRANCH, TOPIC) == ALL
    assert "git merged the two" in " ".join(repo.git("log", "-1", TOPIC).split())
    assert "nothing to add" in backport(repo).out
    repo.git("switch", "-q", TOPIC)
    repo.overlay("revert", *own, *ALL)
    assert repo.read(KNOBS) == drifted


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("forked", [48, 50])
def test_only_the_forks_lines_conflict_where_two_fixes_touch(repo, backport, own, fresh, forked):
    sides = ({KNOBS: text.encode()} for text in (STOCK, tuned(tuned(STOCK, 14), 50)))
    (own[1] / "third/local.patch").write_bytes(format_patch("[Knobs] Tune two", *sides))
    expected = drifted = tuned(STOCK, forked, "forked")
    repo.commit({KNOBS: drifted})
    repo = forget_history(repo) if fresh else repo
    if forked == 50:
        assert backport(repo, "--json", expect=1).branch["conflicts"] == [KNOBS]
        return
    backport(repo)
    for number in (10, 13, 14, 50):
        expected = tuned(expected, number)
    assert repo.show(TOPIC) == expected


def test_the_real_series_merges_into_a_fresh_clone_of_a_drifted_fork(repo):
    """The fork has a line of code of its own in the context of each hunk that can take one."""
    note, stock = b"        forks_own_line = 1\n", FolderTree(repo.root)
    planned = plan.make(stock, catalog.load())
    diffs = [diff for step in planned.steps for diff in step.variant.diffs if not diff.creates]
    for diff in (diff for diff in diffs if stock.read(diff.path)):
        text = stock.read(diff.path)
        others = [hunk for d in diffs if d.path == diff.path for hunk in d.hunks]
        for hunk in (hunk for hunk in diff.hunks if hunk.edits and len(hunk.edits[0].above) == 3):
            first, second, *rest = hunk.old_lines
            is_own = sum(first + second in other.before for other in others) == 1
            drifted = text.replace(hunk.before, b"".join([first, note, second, *rest]))
            if is_own and not code.syntax_error(drifted):
                text = drifted
        (repo.root / diff.path).write_bytes(text)
    repo.commit({})
    clone = forget_history(repo)
    assert "(merged)" in clone.overlay("backport", "--all", "--onto", BRANCH).out
    assert "nothing to add" in clone.overlay("backport", "--all", "--onto", BRANCH).out
    clone.git("switch", "-q", TOPIC)
    for path, content in planned.changes.items():
        merged = (clone.root / path).read_bytes()
        assert merged.replace(note, b"") == content
        assert merged.count(note) == (stock.read(path) or b"").count(note)


@pytest.mark.parametrize("fresh", [False, True])
def test_a_conflict_keeps_markers_and_finishes_the_other_branches(repo, backport, fresh):
    repo.commit({KNOBS: FORKED})
    repo = repo.clone("--depth=1", "--no-single-branch") if fresh else repo
    before = repo.users_state()
    done = backport(repo, onto=(BRANCH, "release/2.8"), expect=1)
    kept = Repo(Path(backport(repo, "--json", expect=1).branch["work_tree"]))
    assert str(kept.root / KNOBS) in done.out and "--continue" in done.err
    assert f"<<<<<<< HEAD\n{line(10, 'forked')}=======\n{line(10, 'tuned')}>>>" in kept.read(KNOBS)
    assert list(kept.files()) == [KNOBS]
    assert kept.git("status", "--porcelain") == f"UU {KNOBS}"
    assert repo.git("branch", "--list", "backport/*").split() == ["backport/release/2.8"]
    assert repo.users_state() == before and repo.work_trees() == 2


@pytest.mark.parametrize("by_git", ["", "add -u", "add -u;cherry-pick --continue"])
def test_continue_commits_the_resolution_and_the_rest(repo, stopped, backport, own, by_git):
    stopped.write(KNOBS, RESOLVED)
    for command in filter(None, by_git.split(";")):
        stopped.git(*command.split())
    assert repo.overlay("backport", "--continue", "--json").states == dict.fromkeys(ALL, "applied")
    assert repo.fixes_between(BRANCH, TOPIC) == ALL
    assert repo.show(TOPIC) == tuned(tuned(RESOLVED, 13), 50)
    assert repo.git("diff", "--name-only", BRANCH, TOPIC).split() == [ADDED, KNOBS]
    assert "resolved by hand" in " ".join(repo.git("log", "-1", f"{TOPIC}~2").split())
    assert repo.work_trees() == 1 and not stopped.root.exists()
    assert "nothing to add" in backport(repo).out
    repo.git("merge", "-q", TOPIC)
    repo.overlay("status", *own, "--check", *ALL)


def test_a_resolution_may_reach_files_that_were_not_checked_out(repo, stopped):
    stopped.write(KNOBS, RESOLVED)
    stopped.git("checkout", "--ignore-skip-worktree-bits", "HEAD", "--", "README.md")
    stopped.write("README.md", "adapted\n")
    stopped.write("torch/more.py", "MORE = 1\n")
    stopped.git("add", "torch/more.py")
    repo.overlay("backport", "--continue")
    assert repo.show(TOPIC, "README.md") == "adapted\n"
    changed = repo.git("diff", "--name-only", BRANCH, TOPIC).split()
    assert changed == ["README.md", ADDED, KNOBS, "torch/more.py"]


def test_a_resolved_fix_that_was_reverted_is_in_conflict_again(repo, stopped, own):
    stopped.write(KNOBS, RESOLVED)
    repo.overlay("backport", "--continue")
    repo.git("merge", "-q", TOPIC)
    repo.git("revert", "--no-edit", "HEAD~1", "HEAD~2")
    assert repo.overlay("status", *own, "--json").states["first"] == "conflict"


def test_a_squash_merge_of_the_topic_branch_counts(repo, stopped, backport, own):
    stopped.write(KNOBS, RESOLVED)
    repo.overlay("backport", "--continue")
    repo.git("merge", "-q", "--squash", TOPIC)
    repo.git("commit", "--no-edit")
    done = backport(repo, "--json").branch
    assert (done["result"], done["note"]) == ("unchanged", "")
    assert "cannot revert first" in repo.overlay("revert", *own, "first", expect=1).err


def test_continue_from_inside_the_kept_work_tree(repo, stopped, monkeypatch):
    stopped.write(KNOBS, RESOLVED)
    monkeypatch.chdir(stopped.root)
    Repo(Path()).overlay("backport", "--continue")
    assert repo.fixes_between(BRANCH, TOPIC) == ALL


def test_a_second_conflict_stops_in_the_same_work_tree(repo, backport):
    repo.commit({KNOBS: tuned(FORKED, 50, "forked")})
    kept = Repo(Path(backport(repo, "--json", expect=1).branch["work_tree"]))
    kept.write(KNOBS, tuned(RESOLVED, 50, "forked"))
    done = repo.overlay("backport", "--continue", "--json", expect=1)
    assert done.states == {"first": "applied", "second": "applied", "third": "conflict"}
    kept.write(KNOBS, tuned(tuned(RESOLVED, 13), 50, "both"))
    repo.overlay("backport", "--continue")
    assert repo.fixes_between(BRANCH, TOPIC) == ALL


def test_continue_takes_no_half_done_resolution(repo, stopped):
    def refused(expect=1):
        done = repo.overlay("backport", "--continue", expect=expect)
        assert not repo.git("branch", "--list", TOPIC)
        return done.out + done.err

    assert KNOBS in refused()
    stopped.git("add", "-u")
    assert KNOBS in refused()
    stopped.write(KNOBS, FORKED)
    assert "keeps nothing of first" in refused()
    stopped.write(KNOBS, RESOLVED)
    stopped.write("notes.txt", "mine\n")
    assert "untracked" in refused()
    (stopped.root / "notes.txt").unlink()
    repo.hook("echo lint failed; exit 1")
    assert "lint failed" in refused(expect=2)
    repo.overlay("backport", "--continue", "--no-hooks")
    assert repo.show(TOPIC) == tuned(tuned(RESOLVED, 13), 50)


def test_gits_own_abort_brings_the_conflict_back_not_a_gap(repo, stopped):
    stopped.git("cherry-pick", "--abort")
    assert repo.overlay("backport", "--continue", "--json", expect=1).branch["conflicts"] == [KNOBS]


def test_abort_leaves_no_trace(repo, backport):
    repo.commit({KNOBS: tuned(STOCK, 50, "forked")})
    before = repo.whole_state()
    kept = Path(backport(repo, "--json", expect=1).branch["work_tree"])
    repo.overlay("backport", "--abort")
    assert repo.whole_state() == before and not kept.exists()


def test_a_deleted_work_tree_is_not_stuck_state(repo, stopped, backport):
    shutil.rmtree(stopped.root)
    assert "is gone" in repo.overlay("backport", "--continue", expect=2).err
    assert Path(backport(repo, "--json", expect=1).branch["work_tree"]).exists()
    assert repo.work_trees() == 2


@pytest.mark.parametrize(
    "text", [STOCK.replace("setting_number", "knob"), STOCK + STOCK], ids=["nowhere", "twice"]
)
def test_a_hunk_with_no_clear_place_is_never_guessed(repo, backport, text):
    repo.commit({KNOBS: text})
    kept = Repo(Path(backport(forget_history(repo), "--json", expect=1).branch["work_tree"]))
    assert f"| -{line(10)}| +{line(10, 'tuned')}" in kept.read(KNOBS)


def test_the_releases_sources_are_the_last_base_tried(repo, own):
    """With its context rewritten, only the release itself shows where the hunk belongs."""
    path = "torch/__init__.py"
    lines = repo.read(path).splitlines(keepends=True)
    at = next(n for n in range(200, 900) if all(len(row) > 20 for row in lines[n - 3 : n + 4]))
    fixed = [*lines[:at], "# fixed\n", *lines[at + 1 :]]
    folder = own[1] / "first"
    (folder / "local.patch").unlink()
    sides = ({path: "".join(side).encode()} for side in (lines, fixed))
    (folder / "2.10.0.patch").write_bytes(format_patch("Fix", *sides))
    for side in (lines, fixed):
        for n in (at - 3, at - 2, at + 2, at + 3):
            side[n] = f"rewritten = {n}\n"
    repo.commit({path: "".join(lines)})
    clone = forget_history(repo)
    clone.overlay("backport", *own, "--fix", "first", "--onto", BRANCH)
    assert clone.show(TOPIC, path) == "".join(fixed)


def test_a_forks_own_version_of_a_fix_gets_no_second_copy(repo, own):
    """The fork put the patch's line elsewhere, so git would merge it in once more."""
    added = "use_the_faster_setting = True\n"
    sides = ({KNOBS: text.encode()} for text in (STOCK, STOCK.replace(line(50), line(50) + added)))
    (own[1] / "third/local.patch").write_bytes(format_patch("Add", *sides))
    with (own[1] / "third/fix.toml").open("a") as file:
        file.write(f'[[fixed]]\npath = "{KNOBS}"\ncontains = "faster_setting"\n')
    repo.commit({KNOBS: f"if 1:\n    {added}" + tuned(STOCK, 48, "forked")})
    assert (
        "nothing to add" in repo.overlay("backport", *own, "--fix", "third", "--onto", BRANCH).out
    )


def test_a_deleted_file_waits_for_the_users_word(repo, backport):
    repo.git("rm", "-q", KNOBS)
    repo.commit({})
    kept = Repo(Path(backport(repo, "--json", expect=1).branch["work_tree"]))
    assert repo.overlay("backport", "--continue", "--json", expect=1).branch["conflicts"] == [KNOBS]
    kept.git("add", KNOBS)
    repo.overlay("backport", "--continue")
    assert repo.fixes_between(BRANCH, TOPIC) == ALL
