"""The default, `--all` and `--exclude`, and what the commands say of the opt-in fixes."""

import json
import re
import sys

import pytest

from torch_overlay.patchset import catalog, folders
from torch_overlay.targets.install import journal
from torch_overlay.targets.view import views

from .installs import DDP, FIRST, SECOND, fingerprint, overlay, write_fix

FIXES = catalog.load().fixes
SAFE = [fix.name for fix in FIXES if fix.is_safe]
OPT_IN = [fix.name for fix in FIXES if not fix.is_safe]


@pytest.fixture
def chain(tmp_path, release_sources):
    """The options that add `base`, the opt-in `bold` that requires it, and `top` on it."""
    stock, folder = release_sources("2.10"), tmp_path / "chain"
    write_fix(folder, "base", stock, {DDP: FIRST})
    write_fix(folder, "bold", stock, {DDP: SECOND}, 'changes = "It counts."\nrequires = ["base"]')
    write_fix(folder, "top", stock, {"torch/_top.py": "TOP = 1\n"}, 'requires = ["bold"]')
    return "--patches", folder


def listed(done, key="name"):
    return [fix[key] for fix in json.loads(done.stdout)["fixes"]]


def applied(install, *options):
    states = install.states("--all", *options)
    return {name for name, state in states.items() if state == "applied"}


@pytest.mark.parametrize("fix", FIXES, ids=lambda fix: fix.name)
def test_each_of_our_fixes_says_when_it_acts_or_what_it_changes(fix):
    if fix.is_safe:
        assert fix.condition.endswith("."), "a safe fix needs a condition"
        assert not re.search(r"[.!?]\s+[A-Z]|\n", fix.condition), "of one sentence"
    else:
        assert folders.load(fix.folder).changes, "it requires an opt-in fix, so it needs `changes`"


def table_of(install, command):
    return install.succeed(command, "--all", *["--verbose"] * (command == "status")).stdout


def test_status_counts_by_area_and_names_only_what_needs_attention(install):
    install.succeed("apply", "fsdp2-divide-factor", "fsdp2-tied-weights")
    text = install.succeed("status", env={"COLUMNS": "80"}).stdout
    assert max(map(len, text.splitlines()[1:])) <= 80
    fixes = json.loads(install.succeed("status", "--json").stdout)["fixes"]
    needed = [fix for fix in fixes if fix["state"] == "needed"]
    words = set(text.replace(",", " ").split())
    shown = {fix["name"] for fix in fixes} & words
    assert shown == {fix["name"] for fix in needed} | {"fsdp2-tied-weights"}
    (row,) = (line.split() for line in text.splitlines() if line.startswith("FSDP2 "))
    assert row[1:3] == [str(sum(fix["area"] == "FSDP2" for fix in needed)), "2"]


@pytest.mark.parametrize("command", ["list", "status"])
def test_the_safe_fixes_are_shown_and_the_others_are_pointed_to(install, command):
    text = install.succeed(command).stdout
    assert text == install.succeed(command, "--safe").stdout
    pointer = f"{len(OPT_IN)} opt-in fixes are not shown: see `torch-overlay {command} --all`."
    assert text.splitlines()[-1] == pointer
    done = install.succeed(command, "--json")
    assert listed(done) == SAFE and json.loads(done.stdout)["opt_in_not_shown"] == OPT_IN

    fixes = json.loads(install.succeed(command, "--all", "--json").stdout)["fixes"]
    assert [fix["name"] for fix in fixes if not fix["safe"]] == OPT_IN
    rows = [line.split() for line in table_of(install, command).splitlines()]
    assert {row[0] for row in rows if "opt-in" in row[1:3]} == set(OPT_IN)


def test_show_gives_the_condition_or_the_change(install, chain):
    toml = chain[1] / "base/fix.toml"
    assert listed(install.succeed("show", *chain, "base", "--json"), "condition") == [None]
    toml.write_text(toml.read_text() + 'condition = "A buffer is cast."')
    assert re.search(r"condition +A buffer is cast", install.succeed("show", *chain, "base").stdout)
    shown = install.succeed("show", *chain, "base", "--json")
    assert listed(shown, "condition") == ["A buffer is cast."]
    assert "opt-in: It counts." in install.succeed("show", *chain, "bold").stdout


def test_apply_takes_the_opt_in_fixes_only_when_asked(install, chain):
    stock = fingerprint(install.site)
    assert install.succeed("apply", *chain).stderr == ""
    assert applied(install, *chain) & {*OPT_IN, "base", "bold", "top"} == {"base"}
    install.succeed("status", "--check", *chain)
    assert install.overlay("status", "--check", "--all").returncode == 1
    assert "opt-in fixes can change a job" in install.succeed("apply", "--all", *chain).stderr
    install.succeed("status", "--check", "--all", *chain)
    install.succeed("revert")
    assert fingerprint(install.site) == stock


@pytest.mark.parametrize("flags", [[], ["--safe"], ["--all"]])
def test_a_named_fix_is_taken_with_what_it_requires(install, chain, flags):
    install.succeed("apply", "top", *chain, *flags)
    assert applied(install, *chain) == {"base", "bold", "top"}


@pytest.mark.parametrize("has_journal", [True, False])
def test_an_opt_in_fix_that_is_on_is_not_hidden(install, chain, has_journal):
    install.succeed("apply", "bold", *chain)
    if not has_journal:
        (install.site / journal.PATH).unlink()
    states = install.states(*chain)
    assert states["bold"] == "applied" and "top" not in states
    assert list(install.states("base", *chain)) == ["base"]
    note = install.succeed("apply", *chain).stderr
    assert "remain on this torch" in note and note.endswith(" bold\n")


def test_a_checkout_does_not_hide_one_either(repo, chain):
    repo.overlay("apply", "--commit", "bold", *chain)
    states = repo.overlay("status", "--json", *chain).states
    assert states["bold"] == "applied" and "top" not in states
    assert repo.overlay("revert", "--json", *chain).json["reverted"] == ["bold", "base"]


def test_revert_safe_leaves_an_opt_in_fix_that_stands_alone(install, chain, release_sources):
    write_fix(
        chain[1], "lone", release_sources("2.10"), {"torch/_lone.py": "A = 1\n"}, 'changes = "A."'
    )
    install.succeed("apply", "top", "lone", *chain)
    install.succeed("revert", "--safe", *chain)
    assert applied(install, *chain) == {"lone"}


def test_run_leaves_out_an_opt_in_fix_that_is_applied(install, chain, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_OVERLAY_CACHE", str(tmp_path / "cache"))
    install.succeed("apply", "bold", *chain)
    script = "import os; print(os.environ['PYTHONPATH'].split(':')[0])"
    for flags, is_kept in (([], False), (["--all"], True), (["--fix", "top"], True)):
        done = install.succeed("run", *chain, *flags, "--", sys.executable, "-c", script)
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", done.stdout.strip())
            ddp = views.as_imported(install.site).read(DDP).decode()
        assert FIRST[1] in ddp and (SECOND[1] in ddp) is is_kept
        assert ("left out of the view: bold" in done.stderr) is not is_kept
        assert ("opt-in fixes can change a job" in done.stderr) is is_kept


def test_exclude_takes_what_is_built_on_the_fix_with_it(install, chain):
    done = install.succeed("apply", "--all", "--exclude", "bold", *chain)
    assert "left out too, as they require what you exclude: top" in done.stderr
    states = install.states("--all", *chain)
    assert {name for name, state in states.items() if state == "needed"} == {"bold", "top"}
    assert (
        "already on this torch: base" in install.succeed("apply", "--exclude=base", *chain).stderr
    )
    assert SAFE[0] not in listed(overlay("--exclude", SAFE[0], "list", "--json"))


def test_revert_keeps_what_is_excluded(install, chain):
    install.succeed("apply", "--all", *chain)
    install.succeed("revert", "--exclude", "bold", *chain)
    assert applied(install, *chain) == {"base", "bold"}


def test_a_fix_comes_off_without_what_it_requires(install, chain):
    stock = fingerprint(install.site)
    install.succeed("apply", "bold", *chain)
    assert applied(install, *chain) == {"base", "bold"}
    install.succeed("revert", "bold", *chain)
    assert applied(install, *chain) == {"base"}
    install.succeed("revert", "base", *chain)
    assert fingerprint(install.site) == stock


@pytest.mark.parametrize(
    ("words", "message"),
    [(["top", "--exclude", "base"], "top requires base"), (["--exclude", "bolt"], "mean bold?")],
)
def test_a_choice_that_contradicts_itself_is_refused(install, chain, words, message):
    assert message in install.refuse("apply", *chain, *words, code=2)


@pytest.mark.parametrize("words", [["apply", "--safe", "--all"], ["--all", "revert", "--safe"]])
def test_safe_and_all_exclude_each_other(words):
    done = overlay(*words)
    assert done.returncode == 2 and "pass only one" in done.stderr


def test_export_and_backport_take_the_safe_fixes(repo, chain, tmp_path):
    assert list(repo.overlay("export", "--out", tmp_path / "safe", "--json").states) == SAFE
    everything = repo.overlay("export", "--all", "--out", tmp_path / "all", "--json").states
    assert everything.keys() == {*SAFE, *OPT_IN}
    repo.overlay("backport", *chain, "--exclude", "fsdp2-divide-factor", "--onto", "release/2.10")
    on = repo.fixes_between("release/2.10", "backport/release/2.10")
    assert "base" in on and {*OPT_IN, "bold", "fsdp2-divide-factor"}.isdisjoint(on)


def test_what_is_needed_comes_first_by_area(install):
    install.succeed("apply", "fsdp2-divide-factor")
    for command in ("list", "status"):
        text = table_of(install, command)
        headings = [line for line in text.splitlines() if line.endswith(":")]
        areas = ["FSDP2", "FSDP1", "DDP", "checkpoints", "containers", "model parallelism"]
        assert headings[:7] == [*(f"{area}, to be mended:" for area in areas), "FSDP2:"]
        rows = {line.split()[0]: line.split() for line in text.splitlines() if line}
        assert text.index("fsdp2-dataclass ") < text.index("FSDP2:") < text.index("fsdp2-divide")
        assert "silent" in rows["fsdp2-divide-factor"] and "loud" in rows["fsdp2-dataclass"]
