import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from torch_overlay.patchset import catalog
from torch_overlay.system.locks import locked

from ..installs import (
    DDP,
    FIRST,
    REPO,
    SECOND,
    empty_environment,
    fingerprint,
    overlay,
    write_fix,
)


@pytest.fixture
def install(install):
    install.always_as_a_program = True
    return install


JOURNAL = ".torch-overlay/journal.json"


@pytest.mark.parametrize("release", ["1.12", "2.5", "2.8", "2.10", "2.16"])
def test_apply_then_revert_restores_everything(install, release_sources, release):
    install.put(release_sources(release))
    before, cache = fingerprint(install.site), fingerprint(install.cache)
    needed = [name for name, state in install.states("--all").items() if state == "needed"]
    assert needed
    assert install.overlay("status", "--check").returncode == 1

    install.succeed("apply", "--all")
    states = install.states("--all", "--check")
    assert [name for name, state in states.items() if state == "applied"] == needed
    assert not install.untrue_record_rows()

    install.succeed("revert")
    assert fingerprint(install.site) == before
    assert fingerprint(install.cache) == cache


def test_a_second_apply_and_a_dry_run_change_nothing(install):
    before = fingerprint(install.site)
    assert "would apply" in install.succeed("apply", "--dry-run").stdout
    assert fingerprint(install.site) == before
    install.succeed("apply")
    applied = fingerprint(install.site)
    assert "Nothing to apply" in install.succeed("apply").stdout
    assert "would revert" in install.succeed("revert", "--dry-run").stdout
    assert fingerprint(install.site) == applied


def test_modes_are_kept_and_stale_bytecode_goes(install, patches):
    (install.site / DDP).chmod(0o440)
    install.succeed("apply", "first", "--patches", patches)
    assert (install.site / DDP).stat().st_mode & 0o777 == 0o440
    assert not list(install.site.glob("torch/nn/parallel/__pycache__/distributed.*"))


def test_a_linked_file_becomes_a_link_again(install, patches):
    (install.site / DDP).unlink()
    (install.site / DDP).symlink_to(install.cache / DDP)
    cache = fingerprint(install.cache)
    install.succeed("apply", "first", "--patches", patches)
    assert fingerprint(install.cache) == cache
    install.succeed("revert")
    assert (install.site / DDP).readlink() == install.cache / DDP


def test_reverting_one_fix_keeps_another_in_the_same_file(install, patches):
    before = fingerprint(install.site)
    install.succeed("apply", "second", "--patches", patches)
    only_second = (install.site / DDP).read_bytes()
    install.succeed("apply", "first", "--patches", patches)
    shutil.rmtree(patches)  # the journal is enough
    install.succeed("revert", "first")
    assert (install.site / DDP).read_bytes() == only_second
    assert not install.untrue_record_rows()
    subprocess.run([sys.executable, "-m", "compileall", "-q", install.site / "torch/_local"])
    install.succeed("revert")
    assert fingerprint(install.site) == before


def test_prerequisites_go_on_first_and_take_their_dependants_off(install, patches, release_sources):
    base = write_fix(patches, "first", release_sources("2.10"), {DDP: FIRST})
    write_fix(patches, "a-later", base, {DDP: ("first revision", "later")}, 'requires = ["first"]')
    before = fingerprint(install.site)
    install.succeed("apply", "a-later", "--patches", patches)
    assert install.states("a-later", "--patches", patches) == {
        "first": "applied",
        "a-later": "applied",
    }
    assert "a-later  reverted" in install.succeed("revert", "first").stdout
    assert fingerprint(install.site) == before


def test_a_newer_revision_replaces_the_older(install, patches, release_sources):
    before = fingerprint(install.site)
    install.succeed("apply", "first", "second", "--patches", patches)
    newer = (FIRST[0], FIRST[1].replace("first", "newer"))
    write_fix(patches, "first", release_sources("2.10"), {DDP: newer})
    assert install.states("first", "--patches", patches) == {"first": "needed"}
    install.succeed("apply", "first", "--patches", patches)
    text = (install.site / DDP).read_text()
    assert newer[1] in text and SECOND[1] in text and "first revision" not in text
    install.succeed("revert")
    assert fingerprint(install.site) == before


def test_a_file_edited_since_is_never_overwritten(install, patches):
    install.succeed("apply", "first", "--patches", patches)
    install.edit(DDP, "class _DDPSink(", "# mine\nclass _DDPSink(")
    assert DDP in install.refuse("revert", code=1)
    assert DDP in install.refuse("apply", "second", "--patches", patches, code=1)
    assert install.states("first", "--patches", patches) == {"first": "applied"}


def test_an_edit_elsewhere_does_not_stop_another_fix(install, patches):
    install.succeed("apply", "first", "fsdp2-dataclass", "--patches", patches)
    install.edit(DDP, "class _DDPSink(", "# mine\nclass _DDPSink(")
    install.succeed("revert", "fsdp2-dataclass")
    assert "# mine" in (install.site / DDP).read_text()
    assert install.states("fsdp2-dataclass") == {"fsdp2-dataclass": "needed"}


@pytest.mark.parametrize("release", ["2.10", "2.13"])
def test_a_reinstalled_torch_gets_no_old_files(install, patches, release_sources, release):
    install.succeed("apply", "--patches", patches)
    install.put(release_sources(release))
    fresh = fingerprint(install.site / "torch")
    assert "applied" not in install.states().values()
    assert "reinstalled" in install.succeed("revert").stderr
    assert fingerprint(install.site / "torch").items() <= fresh.items()
    assert not (install.site / JOURNAL).exists()
    assert not install.untrue_record_rows()


def test_files_that_an_installer_left_behind_do_not_block_apply(install, patches, release_sources):
    stock_record = (record := next(install.site.glob("torch-*/RECORD"))).read_bytes()
    install.succeed("apply", "second", "--patches", patches)
    record.write_bytes(stock_record)  # like conda, which removes only the files that it knows
    install.put(release_sources("2.10"))
    assert (install.site / "torch/_local/__init__.py").exists()
    install.succeed("apply", "second", "--patches", patches)
    assert install.states("second", "--patches", patches) == {"second": "applied"}


def test_a_hunk_that_does_not_fit_stops_every_fix(install, patches):
    install.edit(DDP, FIRST[0], "def _vendors_cast_buffers(")
    message = install.refuse("apply", "--patches", patches, code=1)
    assert f"{DDP}: hunk 1 does not match near line" in message
    assert install.states("--patches", patches)["first"] == "conflict"


def test_a_read_only_install_is_refused(install):
    for folder in (install.site, *(p for p in install.site.rglob("*") if p.is_dir())):
        folder.chmod(0o555)
    assert "read-only" in install.refuse("apply", code=2)
    assert "read-only" in install.refuse("apply", "--dry-run", code=2)
    assert "needed" in install.states().values()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[]",
        lambda text: text.replace('"mode": 420', '"mode": 421'),
    ],
    ids=["cut-off", "empty", "wrong-type", "altered"],
)
def test_a_damaged_journal_is_refused_and_has_a_way_out(install, damage):
    stock = {path: path.read_bytes() for path in install.site.rglob("*.py")}
    install.succeed("apply")
    (install.site / JOURNAL).write_text(damage((install.site / JOURNAL).read_text()))
    assert "damaged journal" in install.refuse("revert", code=2)
    shutil.rmtree(install.site / ".torch-overlay")
    assert "--reverse" in install.refuse("revert", code=1)
    install.succeed("revert", "--reverse")
    assert {path: path.read_bytes() for path in install.site.rglob("*.py")} == stock
    assert not install.untrue_record_rows()


def test_a_journal_of_a_later_format_is_refused(install):
    install.succeed("apply")
    (install.site / JOURNAL).write_text(json.dumps({"format": 2}))
    assert "Upgrade torch-overlay" in install.refuse("revert", code=2)


def test_a_stored_journal_of_format_1_opens(tmp_path):
    """The file is as a released version wrote it. Never write it again."""
    stored = empty_environment(tmp_path / "env")
    (stored.site / "torch").mkdir()
    (stored.site / "torch/__init__.py").write_text("value = 2\n")
    (stored.site / "torch/version.py").write_text("__version__ = '0.0.0'\n")
    (stored.site / "torch/added.py").write_text("added = 1\n")
    (stored.site / JOURNAL).parent.mkdir()
    shutil.copy(Path(__file__).parent / "stored" / "journal-1.json", stored.site / JOURNAL)
    assert "stored  reverted" in stored.succeed("revert").stdout
    assert (stored.site / "torch/__init__.py").read_text() == "value = 1\n"
    assert not (stored.site / "torch/added.py").exists()


def test_apply_waits_for_the_lock(install):
    command = [sys.executable, "-m", "torch_overlay", "apply", "--python", install.python]
    before = fingerprint(install.site)
    with locked(install.site):
        process = subprocess.Popen(command, cwd=REPO, stderr=subprocess.PIPE, text=True)
        assert "waiting" in process.stderr.readline()
        assert fingerprint(install.site) == before
    process.communicate()
    assert process.returncode == 0
    install.succeed("status", "--check")


def test_upstream_only_leaves_ours_out(install):
    install.succeed("apply", "--upstream-only")
    applied = {name for name, state in install.states().items() if state == "applied"}
    assert applied and all(catalog.load().get(name).upstream for name in applied)


def test_unusable_targets_and_names(install, tmp_path):
    assert "Did you mean fsdp2-dataclass?" in install.refuse("apply", "fsdp2-datclass", code=2)
    assert "unknown fix" in install.refuse("revert", "nothing", code=2)
    for python, cause in [
        (tmp_path / "absent", "no such interpreter"),
        (shutil.which("false"), "not a working Python"),
        (empty_environment(tmp_path / "empty").python, "has no torch"),
    ]:
        done = overlay("status", "--python", python)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr


def test_a_checkout_in_the_working_folder_is_not_the_target(install, release_sources):
    done = install.overlay("status", "--json", cwd=release_sources("2.8"))
    assert json.loads(done.stdout)["torch"] == {
        "version": "2.10.0+cu128",
        "path": str(install.site / "torch"),
    }
