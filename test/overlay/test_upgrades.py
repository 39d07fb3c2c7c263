"""What the first release stored still opens."""

import json
import subprocess
import sys

import pytest

from torch_overlay.patchset import catalog, versions
from torch_overlay.planning import plan
from torch_overlay.planning.trees import FolderTree

from .installs import fingerprint

PLAN = """
import hashlib, json, sys
from pathlib import Path
from torch_overlay import catalog, plan
from torch_overlay.trees import FolderTree
made = (plan.make(FolderTree(Path(root)), catalog.load()).changes for root in sys.argv[1:])
print(json.dumps([{path: text.decode() for path, text in changes.items()} for changes in made]))
"""


def run_old(first_release, *args):
    command = [sys.executable, *map(str, args)]
    variables = {"PYTHONPATH": str(first_release)}
    done = subprocess.run(command, cwd=first_release, env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def modules(install):
    return {path: path.read_bytes() for path in install.site.glob("torch/**/*.py")}


@pytest.mark.parametrize("release", ["2.5", "2.10", "2.14"])
def test_a_torch_that_it_patched_is_upgraded_and_restored(
    first_release, install, release_sources, release
):
    install.put(release_sources(release))
    stock = fingerprint(install.site)
    install.succeed("apply")
    wanted = modules(install)
    install.succeed("revert")

    run_old(first_release, "-m", "torch_overlay", "apply", "--python", install.python)
    assert "conflict" not in install.states().values()
    install.succeed("apply")
    assert modules(install) == wanted
    install.succeed("status", "--check")
    assert not install.untrue_record_rows()
    install.succeed("revert")
    assert fingerprint(install.site) == stock


def test_one_of_its_fixes_is_reverted_without_an_upgrade(first_release, install):
    run_old(first_release, "-m", "torch_overlay", "apply", "--python", install.python)
    install.succeed("revert", "container-traversal")
    assert not (install.site / "torch/distributed/_containers.py").exists()
    assert b"_start_grad_sync" in (install.site / "torch/nn/parallel/distributed.py").read_bytes()


def test_its_fix_folders_give_the_same_bytes_on_every_release(first_release, release_sources):
    roots = [release_sources(release) for release in versions.RELEASES]
    wanted = json.loads(run_old(first_release, "-c", PLAN, *roots))
    loaded = catalog.load([first_release / "patches"])
    theirs = catalog.Catalog.of(f for f in loaded.fixes if f.folder.is_relative_to(first_release))
    assert len(theirs.fixes) == 15
    for root, changes in zip(roots, wanted, strict=True):
        made = plan.make(FolderTree(root), theirs).changes
        assert {path: text.decode() for path, text in made.items()} == changes, root.name
