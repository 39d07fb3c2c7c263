"""What earlier releases stored still opens, and what they patched is brought up to date."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from torch_overlay.patchset import catalog, folders, released, versions, withdrawn
from torch_overlay.planning import plan
from torch_overlay.planning.trees import ChangedTree, FolderTree
from torch_overlay.targets.install import journal
from torch_overlay.targets.view import views

from .installs import DDP, FIRST, REPO, fingerprint, overlay, write_fix
from .repos import BRANCH, TOPIC

WITHDRAWN = "dcp-frozen-optimizer-state"
REVISED = "fsdp1-hybrid-one-rank"
NOW_OPT_IN = "fsdp2-tied-weights"
REASON = withdrawn.REASONS[WITHDRAWN]
PLAN = """
import hashlib, json, sys
from pathlib import Path
from torch_overlay import catalog, plan
from torch_overlay.trees import FolderTree
made = (plan.make(FolderTree(Path(root)), catalog.load()).changes for root in sys.argv[1:])
print(json.dumps([{path: text.decode() for path, text in changes.items()} for changes in made]))
"""


def run_old(release, *args):
    command = [sys.executable, *map(str, args)]
    variables = {"PYTHONPATH": str(release)}
    done = subprocess.run(command, cwd=release, env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def apply_old(release, install, *words):
    """Returns the names of the fixes that went on."""
    command = ("-m", "torch_overlay", "apply", "--json", "--python", install.python, *words)
    fixes = json.loads(run_old(release, *command))["fixes"]
    return {fix["name"] for fix in fixes if fix["changed"]}


def modules(install):
    return {path: path.read_bytes() for path in install.site.glob("torch/**/*.py")}


@pytest.mark.parametrize("release", ["2.5", "2.10", "2.14"])
def test_a_torch_that_it_patched_is_upgraded_and_restored(
    first_release, install, release_sources, release
):
    install.put(release_sources(release))
    stock = fingerprint(install.site)
    install.succeed("apply", "--all")
    wanted = modules(install)
    install.succeed("revert")

    apply_old(first_release, install)
    assert "conflict" not in install.states().values()
    install.succeed("apply", "--all")
    assert modules(install) == wanted
    install.succeed("status", "--check")
    assert not install.untrue_record_rows()
    install.succeed("revert")
    assert fingerprint(install.site) == stock


def test_one_of_its_fixes_is_reverted_without_an_upgrade(first_release, install):
    apply_old(first_release, install)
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


def test_every_released_fix_is_still_offered_or_has_its_reason(last_release):
    names = {path.parent.name for path in last_release.glob("patches/*/fix.toml")}
    assert names <= released.FIXES.keys()
    assert released.FIXES.keys() - set(catalog.load().names) == withdrawn.REASONS.keys()


@pytest.mark.parametrize(
    ("release", "words"),
    [
        *((release, []) for release in ("2.5", "2.10", "2.14")),
        *((release, ["--safe"]) for release in ("2.5", "2.10", "2.14")),
        ("2.10", [WITHDRAWN]),
        ("2.10", [REVISED, NOW_OPT_IN, "container-outputs"]),
    ],
)
def test_the_last_release_is_upgraded_and_restored(
    last_release, install, release_sources, release, words
):
    install.put(release_sources(release))
    stock = fingerprint(install.site)
    were_on = apply_old(last_release, install, *words)
    patched = fingerprint(install.site)
    assert install.overlay("status", "--check").returncode == 1

    planned = json.loads(install.succeed("apply", "--dry-run", "--json").stdout)
    assert fingerprint(install.site) == patched
    done = json.loads(install.succeed("apply", "--json").stdout)
    for key in ("replaced", "removed", "opt_in"):
        assert planned[key] == done[key]
    removed = {each["name"] for each in done["removed"]}
    assert were_on & withdrawn.REASONS.keys() <= removed <= were_on
    assert set(done["replaced"]) <= were_on - removed
    opt_in = {fix.name for fix in catalog.load().fixes if not fix.is_safe}
    assert (were_on - removed) & opt_in <= set(done["opt_in"]) <= opt_in
    states = install.states("--check")
    assert {states[name] for name in were_on - removed} <= {"applied"}
    assert not install.untrue_record_rows()
    assert "Nothing to apply" in install.succeed("apply").stdout

    upgraded = modules(install)
    install.succeed("revert")
    assert fingerprint(install.site) == stock
    install.succeed("apply")
    install.succeed("apply", *done["opt_in"])
    assert modules(install) == upgraded


def test_an_upgrade_says_what_it_does(last_release, install):
    unchanged = "dcp-flush-before-sync"
    apply_old(last_release, install, WITHDRAWN, REVISED, NOW_OPT_IN, unchanged)
    status = install.overlay("status", "--check", unchanged)
    assert status.returncode == 1 and REASON in status.stdout
    assert install.states()[WITHDRAWN] == "withdrawn"

    for words, replaced, removed in (
        (["--dry-run"], "would replace", "would remove"),
        ([], "replaced", "removed"),
    ):
        done = install.succeed("apply", *words)
        rows = dict(line.split(maxsplit=1) for line in done.stdout.splitlines())
        assert rows[REVISED] == rows[NOW_OPT_IN] == replaced
        assert rows[WITHDRAWN] == f"{removed}: {REASON}"
        assert rows[unchanged] == "already applied"
        assert "opt-in fixes remain" in done.stderr and NOW_OPT_IN in done.stderr


def test_the_printed_command_leaves_just_the_safe_fixes(last_release, install):
    install.succeed("apply")
    wanted = modules(install)
    install.succeed("revert")
    apply_old(last_release, install)
    program, *words = shlex.split(install.succeed("apply").stderr.splitlines()[-1])
    assert program == "torch-overlay" and overlay(*words).returncode == 0
    assert modules(install) == wanted


def test_a_view_has_nothing_outdated(last_release, install, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_OVERLAY_CACHE", str(tmp_path / "cache"))
    install.succeed("apply")
    wanted = modules(install)
    install.succeed("revert")
    apply_old(last_release, install)
    script = "import os; print(os.environ['PYTHONPATH'].split(':')[0])"
    done = install.succeed("run", "--", sys.executable, "-c", script)
    assert WITHDRAWN in done.stderr
    monkeypatch.setenv("PYTHONPATH", done.stdout.strip())
    view = views.as_imported(install.site)
    paths = {*wanted, *modules(install)}
    seen = {path: view.read(path.relative_to(install.site).as_posix()) for path in paths}
    assert {path: text for path, text in seen.items() if text is not None} == wanted


def test_a_withdrawn_fix_may_be_excluded_or_reverted_but_not_chosen(last_release, install):
    stock = fingerprint(install.site)
    for command in ("apply", "status", "show"):
        assert REASON in install.refuse(command, WITHDRAWN, code=2)
    assert REASON in install.succeed("apply", "--exclude", WITHDRAWN, REVISED).stderr
    assert "Nothing to revert" in install.succeed("revert", WITHDRAWN).stdout
    install.succeed("revert", "--exclude", WITHDRAWN)
    assert fingerprint(install.site) == stock

    apply_old(last_release, install, WITHDRAWN, REVISED)
    assert REASON in install.succeed("revert", WITHDRAWN).stderr
    assert WITHDRAWN not in install.states()
    assert "another revision is applied" in install.succeed("status", REVISED).stdout
    install.succeed("revert")
    assert fingerprint(install.site) == stock


def test_a_users_fix_outlasts_an_upgrade_without_its_folder(last_release, install, patches):
    apply_old(last_release, install, "--patches", patches)
    install.succeed("apply")
    assert install.states("--patches", patches, "--check")["second"] == "applied"


def test_a_users_fix_is_not_robbed_of_a_withdrawn_one(
    last_release, install, release_sources, tmp_path
):
    folder = tmp_path / "own"
    write_fix(folder, "mine", release_sources("2.10"), {DDP: FIRST}, f'requires = ["{WITHDRAWN}"]')
    apply_old(last_release, install, "--patches", folder, "mine")
    assert REASON in install.refuse("apply", "--patches", folder, code=2)
    message = install.refuse("apply", code=1)
    assert f"mine requires {WITHDRAWN}" in message and "revert mine" in message
    assert "out of `requires`" in message and "--exclude" not in message
    install.refuse("run", "--", "true", code=1)

    (folder / "mine/fix.toml").write_text('summary = "Mine"')
    install.succeed("apply", "--patches", folder)
    assert install.states("--patches", folder, "--check")["mine"] == "applied"


@pytest.mark.parametrize("name", [WITHDRAWN, REVISED])
def test_a_users_fix_may_have_the_name_of_one_of_ours(install, release_sources, tmp_path, name):
    write_fix(tmp_path / "own", name, release_sources("2.10"), {DDP: FIRST})
    install.succeed("apply", "--patches", tmp_path / "own", name)
    install.succeed("apply")
    assert "FIRST_LOCAL_FIX" in (install.site / DDP).read_text()
    install.succeed("status", "--check")


@pytest.mark.parametrize("release", ["2.5", "2.10", "2.14"])
def test_without_a_journal_no_old_revision_passes_for_todays(
    last_release, release_sources, release
):
    stock, today = FolderTree(release_sources(release)), catalog.load()
    old = catalog.Catalog.of(
        folders.load(p.parent) for p in last_release.glob("patches/*/fix.toml")
    )
    passing = []
    for fix in old.fixes:
        was = plan.make(stock, old, [fix])
        if fix.name not in was.names:
            continue
        found = plan.make(ChangedTree(stock, was.changes), today, today.still_offered([fix.name]))
        if found.outdated or any(status.is_wanting for status in found.statuses):
            continue
        still_there = [today.get(name) for name in was.names]
        if plan.make(stock, today, still_there).changes != was.changes:
            passing.append(fix.name)
    assert passing == []
    for fixes in (today.fixes, today.select(catalog.Choice()), []):
        current = ChangedTree(stock, plan.make(stock, today, fixes).changes)
        assert plan.make(current, today).outdated == []


def test_a_patched_wheel_of_the_last_release_is_refused(last_release, install):
    apply_old(last_release, install, WITHDRAWN, REVISED)
    (install.site / journal.PATH).unlink()
    states = install.states()
    assert (states[WITHDRAWN], states[REVISED]) == ("conflict", "needed")
    runs = (["run", "--", "true"], ["run", "--stock", "--", "true"])
    for words in (["apply"], *runs, ["revert"], ["revert", "--reverse"]):
        message = install.refuse(*words, code=1)
        assert REASON in message and f"{REVISED}: outdated: an earlier revision" in message


@pytest.mark.parametrize("words", [[], ["--commit"]])
def test_a_checkout_of_the_last_release_is_refused(last_release, repo, words):
    command = ("-m", "torch_overlay", "apply", "--checkout", repo.root, *words)
    start = repo.git("rev-parse", "HEAD")
    run_old(last_release, *command, WITHDRAWN, REVISED)
    before = repo.git("diff", start)
    states = repo.overlay("status", "--check", "--json", expect=1).states
    assert (states[WITHDRAWN], states[REVISED]) == ("conflict", "needed")
    for command in ("apply", "revert"):
        assert REASON in repo.overlay(command, expect=1).err
    if words:
        done = repo.overlay("backport", "--onto", BRANCH, expect=1)
        assert REASON in done.out + done.err and not repo.git("branch", "--list", TOPIC)
    assert repo.git("diff", start) == before

    if words:
        repo.git("revert", "--no-edit", f"{start}..HEAD")
    else:
        repo.git("stash", "--include-untracked")
    repo.overlay("apply")
    repo.overlay("status", "--check")


@pytest.mark.parametrize("has_journal", [True, False])
def test_a_job_does_not_pass_an_outdated_torch(last_release, real_install, tmp_path, has_journal):
    script = "import sys; from torch_overlay import fleet; fleet.require(*sys.argv[1:])"

    def complaint(*names):
        command = [real_install.python, "-c", script, *names]
        variables = os.environ | {"PYTHONPATH": str(REPO)}
        return subprocess.run(command, env=variables, capture_output=True, text=True).stderr

    path = real_install.site / journal.PATH
    apply_old(last_release, real_install, WITHDRAWN, REVISED)
    try:
        shutil.copy(path, tmp_path / "journal")
        if not has_journal:
            path.unlink()
        message = complaint("ddp-dataclass").splitlines()[-1]
        assert "revised or withdrawn" in message and WITHDRAWN in message and REVISED in message
        assert not has_journal or REASON in complaint(WITHDRAWN)
    finally:
        shutil.copy(tmp_path / "journal", path)
        real_install.succeed("revert")
