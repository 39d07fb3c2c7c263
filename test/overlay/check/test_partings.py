"""The lookout, on files that are written here, and what `check` refuses."""

import json

import pytest

from torch_overlay.jobs import partings


def lookout(folder, *ranks):
    """Each rank's calls, as a name and a group."""
    for rank, calls in enumerate(ranks):
        with (folder / f"calls-{rank}").open("w") as file:
            for call, group in calls:
                members = list(range(len(ranks)))
                entry = {"call": call, "group": group, "members": members, "step": 1}
                print(json.dumps(entry), file=file)
            file.write('{"call": "half a li')
    return partings.Lookout([folder], lambda parting: False)


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(partings, "_STANDSTILL", 0)


def test_a_slow_rank_has_not_parted(tmp_path):
    calls = [("all_gather", "a"), ("all_reduce", "b"), ("barrier", "a")]
    assert lookout(tmp_path, calls, calls[:1], []).look() is None


def test_every_rank_of_the_first_mismatch_is_named(tmp_path):
    usual, odd = [("barrier", "a"), ("reduce", "a"), ("gather", "a")], [("barrier", "a")] * 3
    found = lookout(tmp_path, usual, odd, usual).look()
    assert [each.call for each in found] == ["reduce", "barrier", "reduce"]


def test_ranks_that_wait_for_each_other_in_two_groups(tmp_path):
    found = lookout(tmp_path, [("all_gather", "a")], [("all_reduce", "b")]).look()
    assert [(each.rank, each.call) for each in found] == [(0, "all_gather"), (1, "all_reduce")]


@pytest.mark.usefixtures("surroundings")
@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "no command to run"),
        (("--waive", "replicas", "--", "true"), "The kinds are collectives-differ, race"),
        (("--waive", "race:", "--", "true"), "expected KIND or KIND:NAME"),
        (("--resume", "--in-place", "--", "true"), "--resume needs a sandbox"),
        (("--in-place", "--", "true"), "incomplete: no step was seen"),
        (("--in-place", "--", "false"), "did not get through its steps: exit status 1"),
    ],
)
def test_no_check_is_no_clean_bill(install, args, words):
    done = install.overlay("check", *args)
    assert done.returncode == 2 and words in done.stderr
