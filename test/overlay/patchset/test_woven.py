"""Users' folders with woven patches, `parts` or fork_check.py still open."""

import json
import shutil

import pytest

from devtools.matrix import plain_tools, source_check
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog, folders, fork_checks, versions
from torch_overlay.planning import plan
from torch_overlay.planning.trees import FolderTree

from ..repos import overlay
from ..test_upgrades import PLAN, run_old
from .test_catalog import RESAVED

IMPORTS_THEN = "from torch_overlay.patchset import catalog; from torch_overlay.planning import plan"
WITH_A_MODULE = "all-gather-extension-padding"


@pytest.fixture
def woven(last_release, tmp_path):
    return shutil.copytree(last_release / "patches" / WITH_A_MODULE, tmp_path / WITH_A_MODULE)


def test_they_give_the_same_bytes_on_every_release(last_release, release_sources):
    script = PLAN.replace("from torch_overlay import catalog, plan", IMPORTS_THEN)
    script = script.replace("torch_overlay.trees", "torch_overlay.planning.trees")
    roots = [release_sources(release) for release in versions.RELEASES]
    wanted = json.loads(run_old(last_release, "-c", script, *roots))
    theirs = catalog.Catalog.of(map(folders.load, catalog.fix_folders(last_release / "patches")))
    for root, changes in zip(roots, wanted, strict=True):
        made = plan.make(FolderTree(root), theirs).changes
        assert {path: text.decode() for path, text in made.items()} == changes, root.name


def test_save_turns_one_into_files_that_git_takes(last_release, woven, tmp_path):
    required = "uneven-all-gather-extensions"
    shutil.copytree(last_release / "patches" / required, tmp_path / required)

    def results():
        loaded = catalog.load([tmp_path / required, woven])
        fix = loaded.get(WITH_A_MODULE)
        return [plan.make(source_check.stock(r), loaded, [fix]).changes for r in versions.RELEASES]

    before, own = results(), ("--patches", tmp_path / required, "--patches", woven)
    for release, name in (("2.10", WITH_A_MODULE), ("2.5", required)):  # git needs both plain
        overlay("edit", release, name, *own, "--out", tmp_path / "tree")
        overlay("save", tmp_path / "tree")
        shutil.rmtree(tmp_path / "tree")
        assert results() == before
    others = {path.name for path in woven.iterdir() if not versions.numbers(path.name)[1:]}
    assert others == {"fix.toml", "fork_check.py"}
    loaded = catalog.load([tmp_path / required, woven])
    for release in ("2.5.1", "2.10.0"):
        assert not [*plain_tools.problems_on(release, loaded, [loaded.get(WITH_A_MODULE)], set())]


def test_parts_are_prerequisites(patches):
    (patches / "second/fix.toml").write_text(
        "summary = ''\nrequires = ['ddp-dataclass']\nparts = ['first']"
    )
    assert catalog.load([patches]).get("second").requires == ("ddp-dataclass", "first")


def test_a_fork_check_is_still_carried(woven):
    carried = fork_checks.carried(folders.load(woven), 0, lambda path: None)
    assert list(carried.values()) == [(woven / "fork_check.py").read_bytes()]


@RESAVED
def test_woven_patches_and_modules_as_people_save_them(woven, resave):
    clean = folders.load(woven)
    for path in woven.glob("*.patch"):
        path.write_bytes(resave(path.read_bytes()))
    for path in woven.rglob("*.py"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert folders.load(woven).series == clean.series


def test_a_woven_patch_that_is_cut_off_or_lacks_its_module_is_damaged(woven):
    (path,) = woven.glob("*.patch")
    whole = path.read_bytes()
    for end in range(200, len(whole) - 4, 97):
        path.write_bytes(whole[:end])
        with pytest.raises(OverlayError, match="damaged patch"):
            folders.load(woven)
    path.write_bytes(whole)
    shutil.rmtree(woven / "files")
    with pytest.raises(OverlayError, match="cannot read .*_fsdp_padding.py"):
        folders.load(woven)


def test_the_lines_of_each_release_are_read_out_of_a_woven_patch(tmp_path):
    (tmp_path / "fix.toml").write_text("summary = 'Woven'")
    (tmp_path / "0001-woven.patch").write_text(WOVEN)
    ((old, middle, new),) = catalog.load([tmp_path]).get(tmp_path.name).series
    assert [v.name for v in (old, middle, new)] == ["2.3.0", "2.6.0", "2.8.1"]
    assert [v.diffs[0].hunks[0].after for v in (old, middle, new)] == [
        b"above\nshared\nold or new\nbelow\n",
        b"above\nshared\nmiddle\nbelow\n",
        b"above\nshared\nold or new\nbelow\n",
    ]


WOVEN = """\
From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001
From: someone <someone@example.invalid>
Releases: >=2.3,<2.12
Subject: [PATCH] Woven

---
diff --git a/torch/a.py b/torch/a.py
--- a/torch/a.py
+++ b/torch/a.py
@@ -1,2 +1,4 @@
 above
+shared
#only <2.6 or >=2.8.1
+old or new
#only >=2.6,<2.8.1
+middle
#all
 below
--
"""
