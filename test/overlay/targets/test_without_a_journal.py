"""An install that came patched, as from a wheel: what it has, and taking that off."""

import json
import shutil
import zipfile

import pytest

from torch_overlay.errors import ConflictError
from torch_overlay.patchset import catalog, folders
from torch_overlay.patchset.catalog import EVERY_FIX, Catalog
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, FolderTree
from torch_overlay.targets import wheel_fixes
from torch_overlay.targets.install import journal
from torch_overlay.targets.install.install_target import Install
from torch_overlay.targets.interpreter import Interpreter

from ..installs import empty_environment
from ..test_upgrades import apply_old, modules
from .test_wheel import make_wheel, patched

FIX = "ddp-two-forwards"


def catalog_of(release):
    return Catalog.of(map(folders.load, catalog.fix_folders(release / "patches")))


@pytest.mark.parametrize("release", ["2.5", "2.10"])
def test_each_fix_of_the_first_release_is_outdated_or_todays(
    first_release, release_sources, release
):
    stock, old, today = (
        FolderTree(release_sources(release)),
        catalog_of(first_release),
        catalog.load(),
    )
    outdated = 0
    for fix in old.fixes:
        was = plan.make(stock, old, [fix])
        if fix.name not in was.names:
            continue
        found = plan.make(ChangedTree(stock, was.changes), today, [today.get(fix.name)])
        for status in found.outdated:
            assert status.state is State.NEEDED and "outdated" in status.detail
        outdated += bool(found.outdated)
        if not found.outdated:
            assert plan.make(stock, today, list(map(today.get, was.names))).changes == was.changes
    assert outdated


def test_reversing_the_first_release_lists_what_would_remain(first_release, install):
    stock = modules(install)
    apply_old(first_release, install)
    shutil.rmtree((install.site / journal.PATH).parent)
    message = install.refuse("revert", "--reverse", code=1)
    patched = [path for path, content in modules(install).items() if content != stock.get(path)]
    paths = [path.relative_to(install.site).as_posix() for path in patched]
    assert paths and [path for path in paths if path not in message] == []


def test_reversing_is_exact_or_does_nothing(install):
    stock = modules(install)
    target = Install(Interpreter(install.python, install.site), reverse=True)
    planned = target.apply(catalog.load(), catalog.Choice((FIX, "dcp-plan-cache")), dry_run=False)
    (install.site / journal.PATH).unlink()
    (diff, *_) = next(step for step in planned.steps if step.fix.name == FIX).variant.diffs
    line = max(diff.edits[-1].new.decode().splitlines(True), key=len)
    install.edit(diff.path, line, f"{line[:-1]}  # edited\n")
    with pytest.raises(ConflictError, match=f"would remain in {diff.path}"):
        target.revert(catalog.load(), EVERY_FIX, dry_run=False)
    install.edit(diff.path, "  # edited\n", "\n")
    target.revert(catalog.load(), EVERY_FIX, dry_run=False)
    assert modules(install) == stock


def test_a_wheel_records_its_fixes_and_status_reads_that(tmp_path):
    one = patched(make_wheel(tmp_path), tmp_path / "one", "--fix", FIX)
    install = empty_environment(tmp_path / "env")
    with zipfile.ZipFile(patched(one, tmp_path / "two", "--fix", "dcp-plan-cache")) as wheel:
        wheel.extractall(install.site)
    (path,) = install.site.glob(f"*.dist-info/{wheel_fixes.NAME}")
    record = json.loads(path.read_text())
    assert [fix["name"] for fix in record["fixes"]] == [FIX, "dcp-plan-cache"]
    (revision,) = record["fixes"][0]["revisions"]
    assert revision in [variant.revision for variant in catalog.load().get(FIX).series[0]]
    assert install.states(FIX, "--check") == {FIX: "applied"}

    path.write_text(path.read_text().replace(revision, "0" * 12))  # as an earlier one wrote it
    (status,) = json.loads(install.succeed("status", "--json", FIX).stdout)["fixes"]
    assert status["state"] == "needed" and "outdated" in status["detail"]
    path.write_text("[")
    assert install.states(FIX) == {FIX: "applied"}
