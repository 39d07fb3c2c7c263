"""`--skip` leaves each fix whole or absent, and the final check refuses anything else."""

from pathlib import Path

import pytest

from torch_overlay.branches import final_check
from torch_overlay.errors import ConflictError
from torch_overlay.patchset import catalog
from torch_overlay.patchset.mailbox import format_patch
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import CommitTree

from ..repos import BRANCH, KNOBS, STOCK, TOPIC, Repo, line, tuned
from .test_refresh import PATCHED, land


def edited(text, number):
    return text.replace(line(number, "tuned"), line(number, "edited"))


@pytest.fixture
def series(own):
    """Gives `third` a second patch, for line 55."""
    folder, first = own[1] / "third", tuned(STOCK, 50)
    (folder / "local.patch").rename(folder / "0001-one.patch")
    sides = ({KNOBS: text.encode()} for text in (first, tuned(first, 55)))
    (folder / "0002-two.patch").write_bytes(format_patch("[Knobs] Tune more", *sides))


@pytest.mark.parametrize("chosen", ["first", "third"])
def test_every_patch_of_a_skipped_fix_stays(repo, own, series, refresh, chosen):
    repo.overlay("apply", *own, "--commit", "third")
    text = edited(repo.read(KNOBS), 50)
    repo.commit({KNOBS: text})
    refresh(repo, "--fix", "first", "--fix", chosen, expect=1)
    repo.overlay("backport", "--skip")
    assert repo.show(TOPIC) == tuned(text, 10)


def test_a_follow_up_stays_and_the_removals_between_are_kept(repo, own, refresh):
    repo.overlay("apply", *own, "--commit", "third")
    repo.overlay("apply", *own, "--commit", "first")
    text = repo.read(KNOBS).replace(line(47), line(47, "adapted"))
    repo.commit({KNOBS: text}, "-m", "Overlay-Fix: third")
    repo.commit({KNOBS: edited(text, 50)})
    refresh(repo, "--fix", "ddp-dataclass", expect=1)
    assert repo.overlay("backport", "--skip", "--json").branch["removed"] == ["first"]
    assert repo.show(TOPIC) == tuned(tuned(STOCK, 47, "adapted"), 50, "edited")


def test_the_prerequisite_of_a_skipped_fix_stays(fork, refresh):
    fork.commit({KNOBS: edited(PATCHED, 13)})
    refresh(fork, "--fix", "third", expect=1)
    done = fork.overlay("backport", "--skip", "--json").branch
    assert (done["result"], done["skipped"]) == ("unchanged", ["second", "first"])


def test_what_came_off_only_for_a_skipped_fix_stays(fork, own, refresh):
    (own[1] / "third/fix.toml").write_text('summary = "Tune third"\nrequires = ["first"]\n')
    refresh(fork, "--fix", "third")
    land(fork)
    fork.commit({KNOBS: edited(fork.read(KNOBS), 10)})
    assert refresh(fork, "--fix", "third", expect=1).branch["removed"] == ["third"]
    assert fork.overlay("backport", "--skip", "--json").branch["result"] == "unchanged"


def test_a_skipped_series_goes_though_the_user_committed_on_top(repo, own, series):
    text = tuned(tuned(STOCK, 50, "forked"), 55, "forked")
    repo.commit({KNOBS: text})
    done = repo.overlay("backport", *own, "--fix", "third", "--onto", BRANCH, "--json", expect=1)
    kept = Repo(Path(done.branch["work_tree"]))
    kept.commit({KNOBS: tuned(tuned(STOCK, 50), 55, "forked")}, "-m", "Overlay-Fix: third")
    kept.commit({".notes": "mine\n"})
    repo.overlay("backport", "--continue", expect=1)
    repo.overlay("backport", "--skip")
    land(repo)
    assert (repo.read(KNOBS), repo.read(".notes")) == (text, "mine\n")


@pytest.mark.parametrize(
    ("text", "added", "removed", "fault"),
    [
        (PATCHED, [], ["third"], "third: it came off, but for commit"),
        (tuned(tuned(STOCK, 13), 50), [], ["first"], "second: it is built on first"),
        (tuned(tuned(STOCK, 10), 13), ["third"], [], "third: it is not all there"),
    ],
    ids=["half off", "no prerequisite", "not on"],
)
def test_a_broken_result_is_refused(fork, own, text, added, removed, fault):
    fork.commit({KNOBS: text}, "--allow-empty")
    tree = CommitTree(Git(fork.root), fork.git("rev-parse", "HEAD"))
    with pytest.raises(ConflictError) as raised:
        final_check.require_sound(tree, tree, catalog.load([own[1]]), added, removed, {})
    assert fault in str(raised.value)
