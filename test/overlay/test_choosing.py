"""`--safe` and `--exclude`, and what the commands say of the fixes that change behaviour."""

import json
import sys

import pytest

from .installs import DDP, FIRST, SECOND, fingerprint, overlay, write_fix

CHANGING = ["container-traversal", "fsdp2-containers", "ddp-containers", "container-casts"]


def listed(done, key="name"):
    return [fix[key] for fix in json.loads(done.stdout)["fixes"]]


def applied(install):
    return {name for name, state in install.states().items() if state == "applied"}


def test_the_kind_is_shown(install):
    for command in ("list", "status"):
        fixes = json.loads(install.succeed(command, "--json").stdout)["fixes"]
        assert [fix["name"] for fix in fixes if not fix["safe"]] == CHANGING
        lines = install.succeed(command).stdout.splitlines()
        assert {line.split()[0] for line in lines if "changes behaviour" in line} == {*CHANGING}
    assert all(listed(install.succeed("list", "--json", "--upstream-only"), "safe"))
    assert "lengths on the CPU" in install.succeed("show", "container-casts").stdout


def test_apply_says_what_changes_behaviour(install):
    assert install.succeed("apply", "--safe").stderr == ""
    assert applied(install).isdisjoint(CHANGING)
    install.succeed("status", "--safe", "--check")
    assert ", ".join(CHANGING) + ". --safe leaves them out" in install.succeed("apply").stderr
    assert "already on this torch: container-traversal" in install.succeed("apply", "--safe").stderr
    assert applied(install) >= set(CHANGING)


def test_run_leaves_out_what_is_applied(install, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_OVERLAY_CACHE", str(tmp_path / "cache"))
    install.succeed("apply")
    script = "import os; print(os.environ['PYTHONPATH'].split(':')[0])"
    view = install.succeed("run", "--safe", "--", sys.executable, "-c", script).stdout.strip()
    ddp = (tmp_path / view / "files" / DDP).read_text()
    assert "find_hidden_outputs" in ddp and "LinkedInputs" not in ddp
    assert "change behaviour" in install.succeed("run", "--dry-run", "--", "true").stderr


def test_exclude_takes_what_is_built_on_the_fix_with_it(install):
    done = install.succeed("apply", "--exclude", "ddp-containers", "--exclude", "fsdp2-idle-unit")
    assert "left out too, as they require what you exclude: container-casts" in done.stderr
    needed = {name for name, state in install.states().items() if state == "needed"}
    assert needed == {"ddp-containers", "container-casts", "fsdp2-idle-unit"}
    before_the_command = overlay("--exclude", "ddp-dataclass", "list", "--json")
    assert "ddp-dataclass" not in listed(before_the_command)


def test_revert_keeps_what_is_excluded(install):
    install.succeed("apply")
    install.succeed("revert", "--exclude", "container-outputs")
    assert applied(install) == {"container-copies", "container-outputs"}


@pytest.mark.parametrize(
    "fix", ["container-traversal", "fsdp2-idle-unit", "no-shard-writeback-shapes"]
)
def test_a_fix_comes_off_with_its_parts(install, fix):
    stock = fingerprint(install.site)
    install.succeed("apply", fix)
    assert len(applied(install)) > 1
    install.succeed("revert", fix)
    assert fingerprint(install.site) == stock


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["container-casts", "--safe"], "container-casts changes behaviour"),
        (["container-outputs", "--exclude", "container-copies"], "requires container-copies"),
        (["--exclude", "container-cast"], "Did you mean container-casts?"),
    ],
)
def test_a_choice_that_contradicts_itself_is_refused(install, words, message):
    assert message in install.refuse("apply", *words, code=2)


def test_a_fix_is_not_safe_if_what_it_requires_is_not(install, tmp_path, release_sources):
    base, folder = release_sources("2.10"), tmp_path / "own"
    write_fix(folder, "first", base, {DDP: FIRST}, 'changes = "It counts."')
    write_fix(folder, "second", base, {DDP: SECOND}, 'requires = ["first"]')
    assert {"first", "second"}.isdisjoint(install.states("--safe", "--patches", folder))


def test_export_and_backport_take_the_safe_fixes(repo, tmp_path):
    exported = repo.overlay("export", "--safe", "--out", tmp_path / "series", "--json")
    assert exported.states and set(CHANGING).isdisjoint(exported.states)
    repo.overlay("backport", "--safe", "--exclude", "fsdp2-idle-unit", "--onto", "release/2.10")
    on = repo.fixes_between("release/2.10", "backport/release/2.10")
    assert "container-outputs" in on and {*CHANGING, "fsdp2-idle-unit"}.isdisjoint(on)


def test_what_is_needed_comes_first_by_area(install):
    install.succeed("apply", "fsdp2-divide-factor")
    for command in ("list", "status"):
        text = install.succeed(command).stdout
        headings = [line for line in text.splitlines() if line.endswith(":")]
        areas = ["FSDP2", "FSDP1", "DDP", "checkpoints", "containers"]
        assert headings[:6] == [*(f"{area}, to be mended:" for area in areas), "FSDP2:"]
        rows = {line.split()[0]: line.split() for line in text.splitlines() if line}
        assert text.index("fsdp2-dataclass ") < text.index("FSDP2:") < text.index("fsdp2-divide")
        assert "silent" in rows["fsdp2-divide-factor"] and "loud" in rows["fsdp2-dataclass"]
