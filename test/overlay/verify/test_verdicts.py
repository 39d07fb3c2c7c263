"""`verify` claims only what was shown. A real torch judges a folder of doubtful fixes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ..installs import DDP, FIRST, REPO, UTILS, write_fix
from ..testing.project import eventually

TESTS = """
import importlib.util, os, pathlib, sys, time
import pytest
from torch_overlay.testing import releases

FIX = pathlib.Path(__file__).parent.name
FIXED = importlib.util.find_spec("torch._" + FIX.replace("-", "_")) is not None

def test_fault():
    assert FIXED, "the symptom"

def test_fine():
    pass

def test_other_fault():
    assert FIXED, "another reason"

def test_broken():
    raise ValueError("always \\uffff")

def test_broken_with_the_fix():
    assert not FIXED
    pytest.skip("not without the fix")

def test_skipped():
    pytest.importorskip("no_such_numpy")

def test_skipped_with_the_fix():
    assert FIXED, "the symptom"
    pytest.skip("now it skips")

@releases.needs(False, "such feature")
def test_not_applicable():
    pass

@pytest.mark.xfail
def test_xfailed():
    assert FIXED, "the symptom"

def test_flaky():
    "It fails the first two times without the fix, and passes from then on."
    with open(pathlib.Path(os.environ["NOTES"], f"{FIX}-{FIXED}"), "a") as file:
        file.write("x")
        assert FIXED or file.tell() > 2, "the symptom"

@pytest.mark.ranks(2)
def test_leaves_the_view(world):
    sys.meta_path[:] = [f for f in sys.meta_path if type(f).__name__ != "_Finder"]
    name = "torch.distributed.utils"
    sys.modules.pop(name)
    assert hasattr(importlib.import_module(name), "NEW"), "the symptom"

@pytest.mark.ranks(2)
def test_waits(world):
    pathlib.Path(os.environ["NOTES"], "waiting").touch()
    time.sleep(50)
"""

# The groups of proofs, the guards, the verdict and a part of its reason.
CASES = {
    "sound": ([["fault", "fine"], ["not_applicable"]], ["fine", "skipped"], "proven", ""),
    "skipped": ([["fine", "skipped"]], [], "untested", "no_such_numpy"),
    "inapplicable": ([["fine", "not_applicable"]], [], "untested", "has no such feature"),
    "xfailed": ([["fine", "xfailed"]], [], "untested", "xfailed"),
    "misspelt": ([["fine", "fualt"]], [], "untested", "no test matches"),
    "partly-skipped": ([["fault"], ["skipped"]], [], "untested", "no_such_numpy"),
    "skips-after": ([["skipped_with_the_fix"]], [], "untested", "now it skips"),
    "flaky": ([["flaky"]], [], "untested", "is flaky"),
    "two-groups": ([["fault"], ["other_fault"]], [], "failed", "not by its symptom"),
    "guard-fails": ([["fault"]], ["broken"], "failed", "guard"),
    "guard-skipped": ([["fault"]], ["broken_with_the_fix"], "failed", "guard"),
    "guard-misspelt": ([["fault"]], ["fien"], "untested", "no test matches"),
}


def add(patches, name, groups, guards=(), base=None, edits=None, more=""):
    def listed(tests):
        return json.dumps([f"test_fix.py::test_{test}" for test in tests])

    toml = f"guards = {listed(guards)}\n"
    toml += "".join(f"[[proof]]\ntests = {listed(g)}\nsymptom = 'the symptom'\n" for g in groups)
    module = f"torch/_{name.replace('-', '_')}.py"
    write_fix(patches, name, base, {module: "A = 1\n", **(edits or {})}, toml)
    (patches / name / "test_fix.py").write_text(TESTS + more)


def verify(install, patches, *arguments):
    options = ("--patches", patches, "--quick", "--json")
    done = install.overlay("verify", *arguments, *options, env={"NOTES": str(patches)})
    return {fix["name"]: fix for fix in json.loads(done.stdout)["fixes"]}


def test_doubtful_proofs(real_install, tmp_path):
    for name, (groups, guards, *_) in CASES.items():
        add(tmp_path, name, groups, guards)
    add(tmp_path, "control", [["fault"]], more="\ndef test_control():\n    assert False\n")
    toml = tmp_path / "sound/fix.toml"
    toml.write_text(toml.read_text().replace('summary = "sound"', 'summary = "# sound"'))
    reports = ("--report", tmp_path / "r.md", "--junit-xml", tmp_path / "r.xml")
    found = verify(real_install, tmp_path, *CASES, "control", *reports)
    expected = {name: case[2:] for name, case in CASES.items()}
    for name, (verdict, reason) in (expected | {"control": ("untested", "the control")}).items():
        assert found[name]["verdict"] == verdict and reason in found[name]["reason"], found[name]
    assert "\n\\# sound.\n" in (tmp_path / "r.md").read_text()
    assert "\\uffff" in ElementTree.tostring(
        ElementTree.parse(tmp_path / "r.xml").getroot(), "unicode"
    )


FAILS_EVERY_OTHER_TIME = """
@pytest.mark.parametrize("model", getattr(sys, "models", ["mlp"]))
def test_control(model):
    pass

def test_unsteady():
    assert FIXED, "the symptom"
    with open(pathlib.Path(os.environ["NOTES"], "runs"), "a") as file:
        file.write("x")
        assert file.tell() % 2
"""


def test_a_proof_is_repeated_though_its_file_collects_fewer_tests_alone(real_install, tmp_path):
    """Guards in enough files split the run into shards. The repeats do not import those files."""
    add(tmp_path, "unsteady", [["unsteady"]], more=FAILS_EVERY_OTHER_TIME)
    guards = ["test_a.py", "test_b.py", "test_c.py"]
    for name in guards:
        text = "import sys\nsys.models = ['mlp', 'moe']\ndef test_guard(): pass\n"
        (tmp_path / "unsteady" / name).write_text(text)
    toml = tmp_path / "unsteady/fix.toml"
    toml.write_text(toml.read_text().replace("guards = []", f"guards = {guards}"))
    found = verify(real_install, tmp_path, "unsteady", "--jobs", "2")["unsteady"]
    assert found["verdict"] == "untested" and "flaky" in found["reason"], found


def test_a_rank_that_leaves_the_view_proves_nothing(real_install, tmp_path):
    edit = {UTILS: ("import dataclasses\n", "import dataclasses\nNEW = 1\n")}
    add(tmp_path, "leaves", [["leaves_the_view"]], base=real_install.site, edits=edit)
    found = verify(real_install, tmp_path, "leaves")["leaves"]
    assert found["verdict"] == "untested" and "past the patched view" in found["reason"]


def test_only_the_chosen_fixes_are_planned(real_install, tmp_path):
    for name in ("a-rival", "mine"):
        edit = {DDP: (FIRST[0], f"def _cast_buffers(  # {name}\n")}
        add(tmp_path, name, [["fault"]], base=real_install.site, edits=edit)
    assert real_install.states("--patches", tmp_path)["mine"] == "conflict"
    assert verify(real_install, tmp_path, "mine")["mine"]["verdict"] == "proven"


def processes_with(variable):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] * (variable.encode() in path.read_bytes().split(b"\0"))
        except OSError:  # it has ended, or is another user's
            continue
    return found


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_verify(real_install, tmp_path, number):
    add(tmp_path / "own", "waits", [["waits"]])
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "torch_overlay", "verify", "waits", "--quick", "--jobs=1"]
    process = subprocess.Popen(
        [*command, "--patches", tmp_path / "own", "--python", real_install.python],
        env=os.environ | {"NOTES": str(tmp_path), "TMPDIR": str(temporary)},
        cwd=REPO,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    eventually((tmp_path / "waiting").exists)
    assert len(processes_with(f"NOTES={tmp_path}")) >= 4
    process.send_signal(number)
    process.wait()
    eventually(lambda: not processes_with(f"NOTES={tmp_path}"), seconds=20)
    assert number == signal.SIGKILL or list(temporary.iterdir()) == []
