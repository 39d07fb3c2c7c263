"""`verify --budget` and `--logbook`, on a real torch."""

import json
import os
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
    assert torch._VF.__dict__.get("MENDED"), "the symptom"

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


def test_a_run_that_is_cut_off_leaves_a_report_and_is_continued(start, tmp_path):
    notes, stall = tmp_path / "notes", tmp_path / "stall"
    stall.touch()
    first = start()
    while not (notes.exists() and "b" in notes.read_text()):
        assert first.poll() is None, first.communicate()
        time.sleep(0.1)
    first.send_signal(signal.SIGTERM)
    first.communicate()
    report = (tmp_path / "report.md").read_text()
    assert first.returncode and "0 of 1 fixes are judged" in report and "proven" not in report

    stall.unlink()
    result = json.loads(start().communicate()[0])
    assert (result["fixes"][0]["verdict"], result["unfinished"]) == ("proven", None)
    assert notes.read_text().split() == ["a", "b", "b"]  # only the interrupted test ran again
    assert not (tmp_path / "my log.json").exists()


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
