"""Taking a fix out of a squash changes nothing else, whatever the squash's message lists."""

import os
import subprocess
import sys

import pytest

from ..repos import BRANCH, KNOBS, STOCK, TOPIC, tuned
from .test_forks_work import VENDOR, has_vendors_files
from .test_later_picks import pick
from .test_picks import upstream
from .test_refresh import CHOICE, PATCHED, revise


def squash(repo, files=None):
    """Merge the topic branch as one commit, with those files added in no commit of their own."""
    repo.git("merge", "-q", "--squash", TOPIC)
    for path, text in (files or {}).items():
        repo.write(path, text)
        repo.git("add", path)
    repo.git("commit", "-q", "--no-edit")
    repo.git("branch", "-D", TOPIC)


@pytest.mark.parametrize("way", ["refresh", "before a merge"])
def test_the_forks_work_in_a_squashed_refresh_stays(repo, own, backport, refresh, way):
    repo.git("tag", "stock")
    backport(repo)
    squash(repo)
    refresh(repo, "--fix", "first")
    backport(repo)
    refresh(repo, "--fix", "first", "--fix", "third")
    squash(repo, {KNOBS: tuned(repo.show(TOPIC), 30, "forked"), **VENDOR})
    if way == "refresh":
        assert refresh(repo, "--fix", "first").branch["removed"] == ["third"]
    else:
        repo.git("switch", "-qc", "main", "stock")
        repo.commit({KNOBS: tuned(STOCK, 50)})
        repo.overlay("backport", *own, "--before-merge", "main", "--onto", BRANCH)
    assert repo.show(TOPIC) == tuned(tuned(STOCK, 10), 30, "forked") and has_vendors_files(repo)
    assert "elsewhere" not in repo.git("log", f"{BRANCH}..{TOPIC}")


def test_a_squashed_fix_that_both_sides_have_stays_before_a_merge(repo, own, backport):
    backport(repo)
    squash(repo)
    repo.git("switch", "-qc", "main")
    repo.commit({KNOBS: tuned(PATCHED, 30, "newer")})
    repo.overlay("backport", *own, "--before-merge", "main", "--onto", BRANCH)
    assert not repo.git("branch", "--list", TOPIC)


def test_an_outdated_fix_among_other_lines_is_refused(repo, own, backport, refresh):
    backport(repo)
    squash(repo, {KNOBS: PATCHED + "X = 1\n"})
    revise(own, "third", STOCK, tuned(STOCK, 40, "better"))
    assert KNOBS in refresh(repo, *CHOICE, expect=1).err
    assert not repo.git("branch", "--list", TOPIC)


@pytest.mark.parametrize("way", ["refresh", "pick"])
def test_a_users_fix_stays_without_its_folder(repo, own, way):
    name = "fsdp1-clip-mixed-dtypes"
    commit = upstream(repo, {"torch/cure.py": "CURE = 1\n"}, "Cure it (#173641)")
    repo.overlay("backport", *own, "--onto", BRANCH, "--fix", "third", "--fix", name)
    squash(repo)
    if way == "pick":
        done = pick(repo, commit)
    else:
        options = ("--refresh", "--onto", BRANCH, "--fix", "ddp-dataclass", "--json")
        done = repo.overlay("backport", *options)
    assert done.branch["removed"] == [name] and repo.show(TOPIC) == tuned(STOCK, 50)


@pytest.mark.parametrize("own_line", ["", "X = 1\n"])
def test_a_squash_of_an_earlier_release(repo, last_release, own_line):
    command = ["-m", "torch_overlay", "backport", "--checkout", repo.root, "--onto", BRANCH]
    variables = os.environ | {"PYTHONPATH": str(last_release)}
    subprocess.run([sys.executable, *command], cwd=last_release, env=variables, check=True)
    paths = repo.git("diff", "--name-only", BRANCH, TOPIC, "--", "torch").split()
    repo.overlay("backport", "--onto", BRANCH, "--topic", "fresh")
    squash(repo, {path: repo.show(TOPIC, path) + own_line for path in paths} | VENDOR)
    done = repo.overlay("backport", "--refresh", "--onto", BRANCH, expect=int(bool(own_line)))
    if own_line:
        assert "may be your own" in done.err and not repo.git("branch", "--list", TOPIC)
    else:
        assert repo.git("diff", "--name-only", TOPIC, "fresh").split() == sorted(VENDOR)
