"""A fork after its first backport: `--refresh` and `--before-merge`."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from devtools import release_repo
from torch_overlay.patchset.mailbox import format_patch

from ..repos import ADDED, BRANCH, KNOBS, STOCK, TOPIC, Repo, line, tuned

ALL = ["first", "second", "third"]
PATCHED = tuned(tuned(tuned(STOCK, 10), 13), 50)
CHOICE = ("--fix", "second", "--fix", "third")


def land(repo, topic=TOPIC):
    repo.git("merge", "-q", "--ff-only", topic)


def revise(own, name, before, after):
    sides = ({KNOBS: text.encode()} for text in (before, after))
    (own[1] / name / "local.patch").write_bytes(format_patch("[Knobs] Tune it anew", *sides))


def upstream(repo, files, start):
    repo.git("switch", "-qc", "main", start)
    repo.commit(files)
    repo.git("switch", "-q", BRANCH)


@pytest.fixture
def releases(surroundings, tmp_path):
    """Real sources, with each release a child of the one before. It is on 2.10."""
    made = Repo(tmp_path / "pytorch")
    names = ["2.10", "2.11", "2.12"]
    release_repo.build_releases(made.root, names, release_repo.catalog_paths(), in_line=True)
    return made


@pytest.mark.parametrize("choice", ["--safe", "--all"])
def test_a_fork_is_carried_through_two_releases(releases, choice):
    repo = releases
    repo.overlay("backport", choice, "--onto", BRANCH, "release/2.12")
    land(repo)
    for release in ("release/2.11", "release/2.12"):
        held = set(repo.fixes_between("release/2.11^", BRANCH))
        done = repo.overlay("backport", "--before-merge", release, "--onto", BRANCH, "--json")
        assert set() < set(done.branch["removed"]) < held
        land(repo)
        repo.git("merge", "-q", "--no-edit", release)
        repo.overlay("backport", "--refresh", choice, "--onto", BRANCH)
        land(repo)
    assert not repo.git("diff", BRANCH, "backport/release/2.12")
    assert "nothing to add" in repo.overlay("backport", "--refresh", choice, "--onto", BRANCH).out


@pytest.mark.parametrize("release", ["last_release", "first_release"])
def test_a_branch_of_an_earlier_torch_overlay_is_refreshed(request, repo, release):
    old = request.getfixturevalue(release)
    repo.overlay("backport", "--onto", BRANCH, "--topic", "fresh")
    command = ["-m", "torch_overlay", "backport", "--checkout", repo.root, "--onto", BRANCH]
    variables = os.environ | {"PYTHONPATH": str(old)}
    subprocess.run([sys.executable, *command], cwd=old, env=variables, check=True)
    land(repo)
    done = repo.overlay("backport", "--onto", BRANCH, expect=1)
    assert "outdated" in done.err and "--refresh" in done.err
    repo.overlay("backport", "--refresh", "--onto", BRANCH)
    assert not repo.git("diff", TOPIC, "fresh")
    land(repo)
    repo.overlay("status", "--check")


def test_any_fixes_come_off_as_if_they_had_never_been_chosen(repo):
    repo.git("branch", "stock")
    repo.overlay("backport", "--all", "--onto", BRANCH)
    land(repo)
    on = repo.fixes_between("stock", BRANCH)
    for seed in range(int(os.environ.get("REMOVALS", 2))):
        choice = ["--all", *(f"--exclude={name}" for name in random.Random(seed).sample(on, 6))]
        repo.overlay("backport", *choice, "--onto", "stock", "--topic", f"fresh-{seed}")
        repo.overlay("backport", *choice, "--onto", BRANCH, "--topic", f"less-{seed}", "--refresh")
        assert not repo.git("diff", f"fresh-{seed}", f"less-{seed}")


def test_a_revised_fix_is_named_as_outdated_and_replaced(fork, own, refresh, backport):
    assert refresh(fork, *CHOICE).branch["result"] == "unchanged"
    revise(own, "third", STOCK, tuned(STOCK, 40, "better"))
    (status,) = fork.overlay("status", *own, "third", "--check", "--json", expect=1).json["fixes"]
    assert status["state"] == "needed" and "outdated" in status["detail"]
    for refused in (backport(fork, expect=1), fork.overlay("apply", *own, "third", expect=1)):
        assert "--refresh" in refused.err
    before = fork.whole_state()
    assert refresh(fork, *CHOICE, "--dry-run").branch["removed"] == ["third"]
    assert fork.whole_state() == before

    assert refresh(fork, *CHOICE).branch["removed"] == ["third"]
    assert fork.show(TOPIC) == tuned(tuned(tuned(STOCK, 10), 13), 40, "better")
    assert fork.git("rev-list", "--count", f"{BRANCH}..{TOPIC}") == "2"
    assert "third is outdated" in fork.git("log", "-1", "--format=%b", f"{TOPIC}^")


def test_fixes_that_are_not_chosen_come_off_and_the_forks_work_stays(fork, refresh):
    fork.commit({KNOBS: tuned(tuned(PATCHED, 12, "forked"), 30, "forked")})
    assert refresh(fork, "--fix", "third").branch["removed"] == ["second", "first"]
    assert fork.show(TOPIC) == tuned(tuned(tuned(STOCK, 50), 12, "forked"), 30, "forked")
    assert fork.git("diff", "--name-only", "stock", TOPIC) == KNOBS


def test_a_users_fix_stays_if_its_folder_is_not_given(fork):
    fork.overlay("backport", "--refresh", "--onto", BRANCH, "--fix", "ddp-dataclass")
    assert fork.show(TOPIC) == PATCHED


def test_a_fix_comes_off_with_its_test(repo, refresh):
    name = "fsdp2-divide-factor"
    start = repo.tree(BRANCH)
    repo.overlay("backport", "--onto", BRANCH, "--fix", name)
    assert repo.git("diff", "--name-only", BRANCH, TOPIC, "--", "test")
    refresh(repo, "--fix", "ddp-dataclass")
    assert repo.tree(TOPIC) == start


@pytest.mark.parametrize("how", ["squash", "mixed squash", "shallow", "rebased removal"])
def test_other_histories(fork, refresh, how):
    wanted = tuned(STOCK, 50)
    if how == "shallow":
        fork = fork.clone("--depth=1")
    elif how == "rebased removal":
        refresh(fork, "--fix", "first")
        fork.git("reset", "-q", "--hard", "stock")
        fork.commit({"README.md": "newer\n"})
        fork.git("cherry-pick", f"stock..{TOPIC}")
    else:
        if how == "mixed squash":
            fork.commit({KNOBS: tuned(PATCHED, 30, "forked")})
            wanted = tuned(wanted, 30, "forked")
        fork.git("reset", "-q", "--hard", "stock")
        fork.git("merge", "-q", "--squash", "ORIG_HEAD")
        fork.git("commit", "-q", "--no-edit")
    refresh(fork, "--fix", "third", "--topic", "refreshed")
    assert fork.show("refreshed") == wanted
    assert not fork.git("ls-tree", "refreshed", ADDED)


def test_a_fix_that_lost_a_file_is_not_applied_and_is_put_back(fork, own, refresh):
    whole = fork.tree(BRANCH)
    fork.git("rm", "-q", ADDED)
    fork.commit({})
    assert fork.overlay("status", *own, *ALL, "--json").states["second"] == "conflict"
    refresh(fork, *CHOICE)
    assert fork.tree(TOPIC) == whole


def test_a_fix_that_was_adapted_by_hand_stays(repo, backport, refresh):
    repo.commit({KNOBS: tuned(STOCK, 50, "forked")})
    kept = Repo(Path(backport(repo, "--json", expect=1).branch["work_tree"]))
    kept.write(KNOBS, tuned(tuned(tuned(STOCK, 10), 13), 50, "both"))
    repo.overlay("backport", "--continue")
    land(repo)
    assert refresh(repo, *CHOICE).branch["result"] == "unchanged"
    refresh(repo, "--fix", "second")
    assert repo.show(TOPIC) == tuned(tuned(tuned(STOCK, 10), 13), 50, "forked")


def test_an_edit_of_a_fix_is_a_conflict_unless_its_commit_names_the_fix(fork, own):
    fork.commit({KNOBS: PATCHED.replace(line(50, "tuned"), line(50, "edited"))})
    assert fork.overlay("status", *own, "third", "--json").states == {"third": "conflict"}
    fork.git("commit", "-q", "--amend", "-m", "Adapt it\n\nOverlay-Fix: third")
    assert fork.overlay("status", *own, "third", "--json").states == {"third": "applied"}


def test_a_fix_whose_helper_the_fork_calls_does_not_come_off(repo, own, refresh):
    helper, use = "def helper(): ...\n", "forks_own = helper()\n"
    revise(own, "third", STOCK, STOCK.replace(line(20), line(20) + helper))
    repo.overlay("apply", *own, "--commit", "third")
    repo.commit({KNOBS: repo.read(KNOBS) + use})
    assert "undefined name helper" in refresh(repo, "--fix", "first", expect=1).err
    assert not repo.git("branch", "--list", TOPIC)


@pytest.mark.parametrize("step", ["--continue", "--skip", "--abort"])
def test_a_removal_stops_where_the_fork_has_edited_the_fix(fork, refresh, step):
    edited = PATCHED.replace(line(50, "tuned"), line(50, "edited"))
    fork.commit({KNOBS: edited})
    stopped = refresh(fork, "--fix", "first", expect=1).branch
    assert stopped["conflicts"] == [KNOBS]
    Path(stopped["work_tree"], KNOBS).write_text(tuned(tuned(STOCK, 10), 13))
    fork.overlay("backport", step)
    results = {
        "--continue": tuned(STOCK, 10),
        "--skip": tuned(tuned(STOCK, 10), 50, "edited"),
        "--abort": PATCHED,
    }
    assert fork.show(TOPIC) == results[step] and fork.work_trees() == 1


@pytest.mark.parametrize(
    ("theirs", "removed"),
    [
        (tuned(STOCK, 30, "newer"), []),
        (tuned(STOCK, 50), ["third"]),
        (tuned(STOCK, 51, "newer"), ["third"]),
        (tuned(STOCK, 10, "newer"), ["second", "first"]),
    ],
    ids=["apart", "the same", "touching", "under a prerequisite"],
)
def test_only_what_a_merge_has_or_collides_with_comes_off(fork, own, theirs, removed):
    upstream(fork, {KNOBS: theirs}, "stock")
    done = fork.overlay("backport", *own, "--before-merge", "main", "--onto", BRANCH, "--json")
    assert done.branch["removed"] == removed
    land(fork)
    fork.git("merge", "-q", "--no-edit", "main")


def test_a_refresh_keeps_the_same_lines_where_a_merge_brought_them(fork, refresh):
    upstream(fork, {KNOBS: tuned(STOCK, 50)}, "stock")
    fork.git("merge", "-q", "--no-edit", "main")
    refresh(fork, "--fix", "first")
    assert fork.show(TOPIC) == tuned(tuned(STOCK, 10), 50)


def test_a_refresh_clears_up_after_a_merge_that_was_not_prepared(releases):
    repo, choice = releases, ("--fix", "fsdp2-dataclass")
    repo.overlay("backport", *choice, "--onto", BRANCH)
    land(repo)
    repo.git("merge", "-q", "--no-edit", "-X", "theirs", "release/2.12")
    repo.overlay("backport", "--refresh", *choice, "--onto", BRANCH)
    assert not repo.git("diff", TOPIC, "release/2.12")


def test_a_users_fix_is_committed_as_theirs(repo, own):
    file = own[1] / "third/local.patch"
    text = file.read_text().splitlines(keepends=True)
    file.write_text("".join([text[0], 'From: "Doe, J." <doe@example.invalid>\n', *text[2:]]))
    repo.overlay("backport", *own, "--fix", "third", "--onto", BRANCH)
    repo.overlay("apply", *own, "--commit", "third")
    for commit in (TOPIC, BRANCH):
        author, message = repo.git("log", "-1", "--format=%an <%ae>%n%B", commit).split("\n", 1)
        assert author.startswith("Doe, J") and author.endswith("<doe@example.invalid>")
        assert "comes from torch-overlay" not in message


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--before-merge", "absent"), "unknown branch"),
        (("--before-merge", "release/2.8"), "no history in common"),
        (("--before-merge", "stock", "--all"), "only takes fixes off"),
    ],
)
def test_wrong_usage(fork, args, message):
    before = fork.whole_state()
    assert message in fork.overlay("backport", "--onto", BRANCH, *args, expect=2).err
    assert fork.whole_state() == before
