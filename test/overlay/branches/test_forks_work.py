"""What a fork has made of a fix or a pick is kept or named, and never taken for the whole."""

import pytest

from ..repos import ADDED, BRANCH, KNOBS, STOCK, TOPIC, line, tuned
from .test_later_picks import pick
from .test_picks import states, upstream
from .test_refresh import CHOICE, PATCHED, land, revise

VENDOR = {"torch/vendor.py": "VENDOR = 1\n", "test/test_vendor.py": "def test_vendor(): ...\n"}


def edited(text, number):
    return text.replace(line(number, "tuned"), line(number, "edited"))


def follow_up(repo, name, files):
    repo.commit(files, "-m", f"Overlay-Fix: {name}")


def amend(repo, files):
    for path, text in files.items():
        repo.write(path, text)
    repo.git("add", "--all")
    repo.git("commit", "-q", "--amend", "--no-edit")
    repo.git("branch", "-D", TOPIC)


def has_vendors_files(repo):
    return all(repo.show(TOPIC, path) == text for path, text in VENDOR.items())


def test_a_follow_up_does_not_vouch_for_a_fix_that_lost_a_file(fork, own):
    follow_up(fork, "second", {KNOBS: edited(PATCHED, 13)})
    assert fork.overlay("status", *own, "second", "--json").states["second"] == "applied"
    fork.git("rm", "-q", ADDED)
    fork.commit({})
    assert fork.overlay("status", *own, "second", "--json").states["second"] == "conflict"


EDITED = edited(PATCHED, 13)


@pytest.mark.parametrize(
    "follow_ups",
    [
        [{KNOBS: EDITED}],
        [{KNOBS: EDITED, **VENDOR}],
        [{ADDED: "ADDED = 2\n"}],
        [{KNOBS: EDITED}, {KNOBS: EDITED.replace("edited", "final"), ADDED: "ADDED = 2\n"}],
    ],
    ids=["its line", "a file of the fork's too", "its other file", "two"],
)
def test_revert_takes_off_a_fix_with_its_follow_ups(fork, own, follow_ups):
    for files in follow_ups:
        follow_up(fork, "second", files)
    fork.overlay("revert", *own, "third")
    assert fork.read(KNOBS) == fork.show("HEAD").replace(line(50, "tuned"), line(50))
    fork.overlay("revert", *own, "second")
    assert fork.read(KNOBS) == tuned(STOCK, 10) and not (fork.root / ADDED).exists()
    assert fork.git("diff", "--name-only").split() == [ADDED, KNOBS]
    assert fork.overlay("status", *own, "second", "--json").states["second"] == "needed"


def test_revert_keeps_the_forks_lines_in_a_follow_up(fork, own):
    follow_up(fork, "second", {KNOBS: tuned(PATCHED, 30, "forked")})
    fork.overlay("revert", *own, "second")
    assert fork.read(KNOBS) == tuned(tuned(tuned(STOCK, 10), 50), 30, "forked")
    assert not (fork.root / ADDED).exists()


@pytest.mark.parametrize(
    "files",
    [
        {KNOBS: tuned(EDITED, 30, "forked")},
        {KNOBS: EDITED.replace(line(14), "OURS = 1\n" + line(14))},
        {ADDED: "ADDED = 1\nOURS = 1\n"},
    ],
    ids=["far from the fix", "beside it", "in its new file"],
)
def test_revert_refuses_where_the_forks_lines_would_go_too(fork, own, files):
    follow_up(fork, "second", files)
    assert "cannot revert second" in fork.overlay("revert", *own, "second", expect=1).err
    assert not fork.git("status", "--porcelain")


@pytest.mark.parametrize("text", [PATCHED, EDITED], ids=["alone", "with an adaptation"])
def test_a_refresh_keeps_the_forks_lines_in_a_follow_up(fork, refresh, text):
    follow_up(fork, "second", {KNOBS: tuned(text, 30, "forked")})
    refresh(fork, "--fix", "first", "--fix", "third")
    assert fork.show(TOPIC) == tuned(tuned(tuned(STOCK, 10), 50), 30, "forked")


def test_revert_refuses_to_take_a_module_from_its_user(fork, own):
    fork.write("torch/vendor.py", "from .extras.added import ADDED\n")
    assert "torch/vendor.py" in fork.overlay("revert", *own, "second", expect=1).err


@pytest.mark.parametrize("how", ["follow-up", "squash", "amend", "adapted"])
def test_a_shallow_clones_trailer_vouches_for_nothing(fork, own, how):
    """Without the commit's parent, an adapted line cannot be told from a lost one."""
    name = "second"
    if how == "amend":
        name = "third"
        amend(fork, {KNOBS: edited(PATCHED, 50)})
    else:
        text = EDITED if how == "adapted" else PATCHED.replace(line(13, "tuned"), line(13))
        others = "Overlay-Fix: first\n" if how == "squash" else ""
        fork.commit({KNOBS: text}, "-m", f"{others}Overlay-Fix: second")
    done = fork.clone("--depth=1").overlay("status", *own, name, "--json")
    assert done.states[name] == "conflict"


def test_revert_refuses_where_only_the_follow_up_would_come_off(fork, own):
    forked = tuned(PATCHED, 51, "forked")
    fork.commit({KNOBS: forked})
    follow_up(fork, "third", {KNOBS: edited(forked, 50)})
    assert "cannot revert third" in fork.overlay("revert", *own, "third", expect=1).err
    assert not fork.git("status", "--porcelain")


@pytest.mark.parametrize("how", ["follow-up", "amend"])
def test_an_adapted_fix_is_left_alone_and_does_not_come_off_unsaid(fork, refresh, how):
    files = {KNOBS: edited(PATCHED, 50), **VENDOR}
    follow_up(fork, "third", files) if how == "follow-up" else amend(fork, files)
    assert refresh(fork, *CHOICE).branch["result"] == "unchanged"
    if how == "amend":
        assert refresh(fork, "--fix", "second", expect=1).branch["conflicts"] == [KNOBS]
        return
    note = refresh(fork, "--fix", "second").branch["note"]
    assert fork.git("rev-parse", "HEAD")[:10] in note and KNOBS in note
    assert fork.show(TOPIC) == tuned(tuned(STOCK, 10), 13) and has_vendors_files(fork)


@pytest.mark.parametrize("way", ["refresh", "before a merge"])
def test_only_the_patch_comes_off_a_commit_that_holds_more(fork, own, refresh, way):
    amend(fork, {KNOBS: tuned(PATCHED, 30, "forked"), **VENDOR})
    if way == "refresh":
        assert refresh(fork, *CHOICE).branch["result"] == "unchanged"
        refresh(fork, "--fix", "second")
    else:
        fork.git("switch", "-qc", "main", "stock")
        fork.commit({KNOBS: tuned(STOCK, 50)})
        fork.overlay("backport", *own, "--before-merge", "main", "--onto", BRANCH)
    assert fork.show(TOPIC) == tuned(tuned(tuned(STOCK, 10), 13), 30, "forked")
    assert has_vendors_files(fork)


def test_an_outdated_fix_does_not_take_other_lines_with_it(fork, own, refresh):
    amend(fork, {KNOBS: tuned(PATCHED, 30, "forked"), **VENDOR})
    revise(own, "third", STOCK, tuned(STOCK, 40, "better"))
    assert KNOBS in refresh(fork, *CHOICE, expect=1).err
    assert not fork.git("branch", "--list", TOPIC)
    by_hand = tuned(tuned(tuned(STOCK, 10), 13), 30, "forked")
    fork.commit({KNOBS: by_hand}, "-m", "Overlay-Removed: third")
    refresh(fork, *CHOICE)
    assert fork.show(TOPIC) == tuned(by_hand, 40, "better") and has_vendors_files(fork)


@pytest.mark.parametrize(
    "use",
    [
        "from torch.knobs import helper\n",
        "from .knobs import helper as ours\n",
        "from torch import knobs\n\nknobs.helper()\n",
        "import torch.extras.added\n",
    ],
)
def test_a_fix_that_another_file_uses_does_not_come_off(repo, own, refresh, use):
    repo.commit({KNOBS: f"{STOCK}class Handle:\n    def __getattr__(self, name): ...\n"})
    revise(own, "third", STOCK, STOCK.replace(line(20), line(20) + "def helper(): ...\n"))
    repo.overlay("apply", *own, "--commit", "second", "third")
    repo.commit({"torch/vendor.py": use})
    assert "torch/vendor.py" in refresh(repo, "--fix", "first", expect=1).err
    assert not repo.git("branch", "--list", TOPIC)


def test_a_pick_that_was_undone_and_now_conflicts_stops(repo):
    commit = upstream(repo, {KNOBS: tuned(STOCK, 10)})
    pick(repo, commit)
    land(repo)
    repo.commit({KNOBS: STOCK})
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    assert states(pick(repo, commit, expect=1)) == [["conflict"]]


def test_a_pick_of_which_only_the_test_is_left_is_picked_again(repo):
    tests = "".join(f"def test_{n}(): ...\n" for n in range(20))
    commit = upstream(repo, {KNOBS: tuned(STOCK, 10), "test/test_knobs.py": tests})
    pick(repo, commit)
    land(repo)
    repo.commit({KNOBS: STOCK})
    assert states(pick(repo, commit)) == [["picked"]]
    assert repo.show(TOPIC) == tuned(STOCK, 10)


def test_a_change_that_an_option_drops_is_not_present(repo):
    commit = upstream(repo, {KNOBS: tuned(STOCK, 10)})
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    assert states(pick(repo, commit, "-X", "ours")) == [["skipped"]]


def test_a_backport_that_gives_way_to_a_reverted_commit_is_named(repo, own):
    with (own[1] / "third/fix.toml").open("a") as file:
        file.write("[upstream]\npr = 123\n")
    commit = upstream(repo, {KNOBS: tuned(STOCK, 30, "cured")}, "Cure it (#123)")
    revert = upstream(repo, {KNOBS: STOCK}, f"Revert it\n\nThis reverts commit {commit}.")
    repo.overlay("backport", *own, "--onto", BRANCH, "--fix", "third")
    assert "has neither" in pick(repo, commit, revert, *own).branch["note"]
