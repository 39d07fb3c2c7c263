"""`edit` and `save`, with real git on real releases."""

import shutil
import subprocess

import pytest

from devtools.matrix import fitting
from torch_overlay.patchset import catalog

from ..installs import DDP, FIRST, overlay


@pytest.fixture
def tree(tmp_path):
    yield tmp_path / "work trée"
    shutil.rmtree(tmp_path / "work trée", ignore_errors=True)


def git(tree, *args):
    return subprocess.run(
        ["git", "-C", tree, *args], capture_output=True, text=True, check=True
    ).stdout


def amend(tree, path, old, new):
    (tree / path).write_text((tree / path).read_text().replace(old, new, 1))
    git(tree, "commit", "-a", "--amend", "--no-edit")


def test_the_shipped_series_round_trips(tree):
    assert overlay("edit", "2.10", "--out", tree).returncode == 0
    assert "[FSDP2]" in git(tree, "log", "--format=%s")
    saved = overlay("save", tree, "--dry-run")
    assert {line.split()[0] for line in saved.stdout.splitlines()} == {"unchanged"}


def test_a_new_fix_is_written_byte_stably_and_git_am_takes_it(tree, tmp_path):
    folder = tmp_path / "patches" / "mine"
    folder.mkdir(parents=True)
    (folder / "fix.toml").write_text("summary = 'Réglage'")
    mine = ("--patches", folder.parent)
    overlay("edit", "2.10", "mine", "--out", tree, *mine)
    (tree / "setup.py").write_text("outside\n")
    assert "uncommitted" in overlay("save", tree, *mine).stderr
    git(tree, "add", ".")
    amend(tree, DDP, *FIRST)
    assert "outside the torch package" in overlay("save", tree, *mine).stderr
    git(tree, "rm", "setup.py")
    git(tree, "commit", "--amend", "--no-edit")
    assert overlay("save", tree, *mine).returncode == 0
    written = (folder / "2.10.0.patch").read_bytes()

    commit = git(tree, "log", "-1", "--format=%T %B")
    git(tree, "reset", "--hard", "release")
    git(tree, "am", folder / "2.10.0.patch")
    assert git(tree, "log", "-1", "--format=%T %B") == commit

    def problems():
        loaded = catalog.load([folder.parent])
        return list(fitting.problems_in_files(loaded, [loaded.get("mine")]))

    assert not problems()
    (folder / "2.10.0.patch").write_bytes(written.replace(b"@@ -", b"@@ -1"))
    assert "is not what `save` writes" in problems()[0]
    overlay("save", tree, *mine)
    assert (folder / "2.10.0.patch").read_bytes() == written


def test_porting_stops_at_conflict_markers_then_adds_a_file(tree, patches):
    done = overlay("edit", "2.0", "first", "--out", tree, "--patches", patches)
    assert f"conflict markers committed in {DDP}" in done.stdout
    assert "conflict markers" in overlay("save", tree, "--patches", patches).stderr
    git(tree, "checkout", "release", "--", DDP)
    amend(tree, DDP, "import copy\n", "import copy\nPORTED = 1\n")
    assert overlay("save", tree, "--patches", patches).returncode == 0
    assert [v.name for v in catalog.load([patches]).get("first").variants] == ["2.0.1", "2.10.0"]


def test_bad_input(tmp_path):
    (tmp_path / "precious").touch()
    for args, cause in [
        (("edit", "2.10", "--out", tmp_path), "not an empty folder"),
        (("edit", "latest", "--out", tmp_path / "new"), "not a torch release"),
        (("save", tmp_path), "not a work tree of ours"),
    ]:
        done = overlay(*args)
        assert done.returncode == 2 and cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]
