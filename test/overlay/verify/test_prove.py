"""`verify` on a real torch that has neither pytest nor this package."""

import json
from xml.etree import ElementTree

import pytest

from ..installs import DDP, FIRST, SECOND, UTILS, fingerprint, write_fix

TESTS = """
import pytest
import torch.nn.parallel.distributed as ddp

@pytest.mark.ranks(2)
def test_fault(world):
    assert hasattr(ddp, "FIRST_LOCAL_FIX"), "the <stated> | symptom"

def test_import():
    import torch._local

def test_skip():
    pytest.skip("no such hardware")

def test_fine():
    assert not hasattr(ddp, "BREAKS")
"""


def add(patches, base, name, edits, tests, symptom="stated"):
    names = json.dumps([f"test_fix.py::{test}" for test in tests])
    toml = f"symptom = '<b>bold</b> | *x*'\n[[proof]]\ntests = {names}\nsymptom = '{symptom}'\n"
    write_fix(patches, name, base, edits, toml)
    (patches / name / "test_fix.py").write_text(TESTS)


def verdicts(done):
    return {fix["name"]: fix["verdict"] for fix in json.loads(done.stdout)["fixes"]}


def test_each_verdict_and_the_reports(real_install, release_sources, tmp_path):
    base, patches = release_sources("2.10"), tmp_path / "patches"
    add(patches, base, "good", {DDP: FIRST}, ["test_fault", "test_fine"])
    add(patches, base, "idle", {DDP: SECOND}, ["test_fine"])
    add(patches, base, "useless", {"torch/_a.py": "A = 1\n"}, ["test_fault"])
    add(patches, base, "imports", {"torch/_local.py": "B = 1\n"}, ["test_import"], symptom=".")
    add(patches, base, "skips", {"torch/_c.py": "C = 1\n"}, ["test_skip"])
    expected = {
        "good": "proven",
        "idle": "not-needed",
        "useless": "failed",
        "imports": "failed",
        "skips": "untested",
    }
    before = sorted(real_install.site.iterdir()), fingerprint(real_install.site / "torch/nn")
    done = real_install.overlay(
        *("verify", *expected, "--patches", patches, "--quick", "--json"),
        *("--report", tmp_path / "r.md", "--junit-xml", tmp_path / "r.xml"),
    )
    assert (done.returncode, verdicts(done)) == (1, expected)
    assert (
        sorted(real_install.site.iterdir()),
        fingerprint(real_install.site / "torch/nn"),
    ) == before

    report = (tmp_path / "r.md").read_text()
    assert "| good | needed | 1 failed, 1 passed | 2 passed | proven |" in report
    assert "2.10.0" in report and "over gloo" in report and "CPU stand-in" in report
    assert r"&lt;b&gt;bold&lt;/b&gt; \| \*x\*" in report
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite[@name='verdicts']")
    assert {c.get("name") for c in suite.iter("testcase") if c.find("failure") is not None} == {
        "useless",
        "imports",
        "skips",
    }
    assert suite.find("properties/property[@name='good']").get("value") == "needed"


def test_a_fix_that_breaks_another_test_is_blamed(real_install, release_sources, tmp_path):
    base, patches = release_sources("2.10"), tmp_path / "patches"
    add(patches, base, "breaker", {DDP: (FIRST[0], "BREAKS = 1\n" + FIRST[1])}, ["test_fault"])
    add(patches, base, "bystander", {"torch/_a.py": "A = 1\n"}, ["test_fine"])
    done = real_install.overlay("verify", "breaker", "bystander", "--patches", patches, "--quick")
    assert done.returncode == 1
    assert "breaker failed: 1 test(s) got worse, such as bystander/test_fix.py" in done.stdout
    assert "bystander failed" not in done.stdout


def test_a_patch_that_stops_torch_importing_fails(real_install, release_sources, tmp_path):
    edits = {UTILS: ("import dataclasses\n", "import dataclasses (\n")}
    add(tmp_path, release_sources("2.10"), "typo", edits, ["test_fault"])
    done = real_install.overlay("verify", "typo", "--patches", tmp_path, "--quick", "--json")
    assert (done.returncode, verdicts(done)) == (1, {"typo": "failed"})


def test_an_applied_fix_is_proven_against_the_originals(real_install):
    fix = "dcp-empty-param-group"
    real_install.succeed("apply")
    try:
        done = real_install.succeed("verify", fix, "no-shard-writeback", "--quick")
    finally:
        real_install.succeed("revert")
    rows = {line.split()[0]: line.split() for line in done.stdout.splitlines()[-2:]}
    assert (rows[fix][1], rows[fix][-1]) == ("applied", "proven")
    assert rows["no-shard-writeback"][-1] == "not-needed"


def test_a_fix_among_local_edits_is_proven_against_the_journal(
    real_install, release_sources, tmp_path
):
    add(tmp_path, release_sources("2.10"), "good", {DDP: FIRST}, ["test_fault"])
    real_install.succeed("apply", "good", "--patches", tmp_path)
    edit = (FIRST[0], "MINE = 1\n" + FIRST[0])
    real_install.edit(DDP, *edit)
    try:
        done = real_install.overlay("verify", "good", "--patches", tmp_path, "--quick", "--json")
    finally:
        real_install.edit(DDP, *reversed(edit))
        real_install.succeed("revert")
    assert verdicts(done) == {"good": "proven"}


def test_a_torch_that_cannot_be_imported_is_untested(install):
    done = install.overlay("verify", "fsdp2-dataclass", "--quick", "--json")
    assert (done.returncode, verdicts(done)) == (1, {"fsdp2-dataclass": "untested"})


@pytest.mark.parametrize("device", ["cuda", "rocm"])
def test_an_absent_device_is_an_error(real_install, device):
    if b"cuda: Optional[str] = None" not in (real_install.site / "torch/version.py").read_bytes():
        pytest.skip("needs a CPU build of torch")
    done = real_install.overlay("verify", "fsdp2-dataclass", "--quick", "--device", device)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"error: --device {device}" in done.stderr


FINDS = "importlib.util.find_spec('torch._%s')"
CARRIED = """
import torch.nn.parallel.distributed as ddp
from torch.testing._internal.common_utils import TestCase, run_tests

class TestCarried(TestCase):
    def test_it(self):
        self.assertTrue({})

if __name__ == "__main__":
    run_tests()
"""


def test_a_commits_test_is_a_proof(real_install, release_sources, tmp_path):
    base, patches = release_sources("2.10"), tmp_path / "patches"
    checks = {"shows": 'hasattr(ddp, "FIRST_LOCAL_FIX")', "breaks": "False", "idles": "True"}
    add(patches, base, "shows", {DDP: FIRST}, ["test_fault"])
    for name, check in checks.items():
        if name != "shows":
            add(patches, base, name, {f"torch/_{name}.py": "A = 1\n"}, ["test_fault"])
            own = (
                f"import importlib.util\n\ndef test_fault():\n    assert {FINDS % name}, 'stated'\n"
            )
            (patches / name / "test_fix.py").write_text(own)
        (patches / name / f"test_{name}.py").write_text(CARRIED.format(check))
    done = real_install.overlay("verify", *checks, "--patches", patches, "--quick", "--json")
    assert verdicts(done) == {"shows": "proven", "breaks": "failed", "idles": "untested"}
    shows = next(fix for fix in json.loads(done.stdout)["fixes"] if fix["name"] == "shows")
    assert (shows["before"]["failed"], shows["after"]["passed"]) == (2, 2)
