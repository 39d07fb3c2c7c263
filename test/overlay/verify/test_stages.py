"""`verify --budget` and `--logbook`, on a real torch."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from ..installs import REPO, write_fix

TESTS = """
import os, pathlib, time

def note(name):
    with open(os.environ["NOTES"], "a") as notes:
        print(name, file=notes)

def test_fault():
    import torch
    is_mended = torch._VF.__dict__.get("MENDED")
    lucky = pathlib.Path(os.environ["NOTES"]).with_name("lucky")
    if not is_mended and lucky.exists():  # It passes once, and its repeat waits.
        if not lucky.read_text():
            lucky.write_text("used")
            return
        note("repeat")
        while lucky.exists():
            time.sleep(0.1)
    fourth = pathlib.Path(os.environ["NOTES"]).with_name("fourth")
    if is_mended and fourth.exists():  # Its third run waits, and every fourth fails.
        fourth.write_text(fourth.read_text() + "x")
        if len(fourth.read_text()) == 3:
            note("third")
            time.sleep(600)
        assert len(fourth.read_text()) % 4
    assert is_mended, "the symptom"

def test_guard_a():
    note("a")

def test_guard_b():
    note("b")
    while pathlib.Path(os.environ["NOTES"]).with_name("stall").exists():
        time.sleep(0.1)
"""
TOML = """guards = ["test_fix.py::test_guard_*"]
[[proof]]
tests = ["test_fix.py::test_fault"]
symptom = "the symptom"
"""


@pytest.fixture
def start(tmp_path, torch_python, release_sources):
    """Call it to start `verify` on a fix whose second guard waits while a file `stall` is there."""
    edit = {"torch/_VF.py": ("= VFModule(__name__)", "= VFModule(__name__)\n" + _MENDING)}
    write_fix(tmp_path / "fixes", "mine", release_sources("2.10"), edit, TOML)
    (tmp_path / "fixes/mine/test_fix.py").write_text(TESTS)

    def start(*more):
        command = [sys.executable, "-m", "torch_overlay", "verify", "mine", "--quick", "--json"]
        command += ["--python", torch_python, "--patches", "fixes", "--report", "report.md"]
        variables = os.environ | {"NOTES": str(tmp_path / "notes"), "PYTHONPATH": str(REPO)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command += ["--logbook", "my log.json", *more]
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "as a background job", *command]
        return subprocess.Popen(command, cwd=tmp_path, env=variables, **pipes)

    return start


_MENDING = "sys.modules[__name__].MENDED = True"


def cut_off(process, notes, word):
    while not (notes.exists() and word in notes.read_text().split()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    return process


def test_a_run_that_is_cut_off_leaves_a_report_and_is_continued(start, tmp_path):
    notes, stall = tmp_path / "notes", tmp_path / "stall"
    stall.touch()
    first = cut_off(start(), notes, "b")
    report = (tmp_path / "report.md").read_text()
    assert first.returncode and "0 of 1 fixes are judged" in report and "proven" not in report

    stall.unlink()
    result = json.loads(start().communicate()[0])
    assert (result["fixes"][0]["verdict"], result["unfinished"]) == ("proven", None)
    assert notes.read_text().split() == ["a", "b", "b"]  # only the interrupted test ran again
    assert not (tmp_path / "my log.json").exists()


def test_an_outcome_from_before_the_cut_still_counts(start, tmp_path):
    (tmp_path / "lucky").touch()
    cut_off(start(), tmp_path / "notes", "repeat")
    (tmp_path / "lucky").unlink()
    (fix,) = json.loads(start().communicate()[0])["fixes"]
    assert fix["verdict"] == "untested" and "it passed, failed" in fix["reason"]


def test_a_proof_that_was_cut_off_gets_all_its_runs(start, tmp_path):
    (tmp_path / "fourth").touch()
    cut_off(start(), tmp_path / "notes", "third")
    (fix,) = json.loads(start().communicate()[0])["fixes"]
    assert fix["verdict"] == "untested" and "is flaky" in fix["reason"]


def test_its_own_output_in_a_fixs_folder_is_no_change(start, tmp_path):
    (tmp_path / "stall").touch()
    outputs = ("--logbook", "fixes/mine/log.json", "--report", "fixes/mine/report.md")
    cut_off(start(*outputs), tmp_path / "notes", "b")
    (tmp_path / "fixes/mine/slurm-7.out").write_text("of the job that was cut off")
    assert "starting afresh" not in start(*outputs, "--budget", "1").communicate()[1]


@pytest.mark.parametrize("changed", ["a test's data", "a folder that is linked into torch"])
def test_it_starts_afresh_after_a_change(start, real_install, tmp_path, changed):
    file = tmp_path / "fixes/mine/expected.out"
    link = real_install.site / "torch/vendors"
    if "torch" in changed:
        file = tmp_path / "working copy/settings.py"
    (tmp_path / "working copy").mkdir()
    (tmp_path / "stall").touch()
    link.symlink_to(tmp_path / "working copy")
    try:
        cut_off(start("--python", real_install.python), tmp_path / "notes", "b")
        again = ("--python", real_install.python, "--budget", "1")
        assert "starting afresh" not in start(*again).communicate()[1]
        file.write_text("[42]")
        assert "starting afresh" in start(*again).communicate()[1]
    finally:
        link.unlink()


def test_another_folder_of_fixes_has_another_logbook(start, torch_python, tmp_path):
    (tmp_path / "stall").touch()
    shutil.copytree(tmp_path / "fixes", tmp_path / "other fixes")
    for folder in ("fixes", "other fixes"):
        command = [sys.executable, "-m", "torch_overlay", "verify", "mine", "--quick"]
        command += ["--python", torch_python, "--patches", folder, "--budget", "600"]
        notes = tmp_path / f"notes of {folder}"
        variables = {"NOTES": notes, "PYTHONPATH": REPO, "TORCH_OVERLAY_CACHE": tmp_path / "cache"}
        cut_off(subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables), notes, "b")
    assert len(list(tmp_path.glob("cache/logbooks/*.json"))) == 2


def test_a_spent_budget_is_no_success(start, tmp_path):
    (tmp_path / "stall").touch()
    process = start("--budget", "1")
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["fixes"][0]["verdict"]) == (1, "untested")
    assert "again to continue" in result["unfinished"]


def test_another_file_is_not_taken_for_a_logbook(start, tmp_path):
    (tmp_path / "my log.json").write_text('{"mine": 1}')
    process = start()
    assert "is no logbook" in process.communicate()[1] and process.returncode == 2
    assert (tmp_path / "my log.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize("quick", [[], ["--quick"]])
def test_the_whole_suite_is_announced_first(torch_python, tmp_path, quick):
    command = [sys.executable, "-m", "torch_overlay", "verify", "fsdp2-dataclass", *quick]
    command += ["--python", torch_python, "--budget", "1", "--logbook", tmp_path / "log.json"]
    done = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("This runs the whole suite of ") == (not quick)
