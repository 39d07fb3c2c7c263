"""The simulated accelerator, on a real torch."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from torch_overlay.testing.sim import compiling

from .project import Project


def test_every_race_fails_and_nothing_else_does(tmp_path, torch_python):
    run = Project(tmp_path, torch_python, "streams").pytest("--device", "sim")
    found = {name.partition("::")[2]: test for name, test in run.results["tests"].items()}
    racy = {name for name in found if name.startswith("test_racy")}
    assert len(racy) == 18 and len(found) > 45, run.output
    assert {name for name in found if found[name]["outcome"] != "passed"} == racy, run.output
    assert [name for name in racy if "race on the sim" not in found[name]["message"]] == []
    assert re.search(
        r"a read by aten::sin on stream \d+ of sim:0 is not ordered after"
        r" a write by aten::fill_ on stream 0 \(the default stream\) of sim:0",
        found["test_racy_read_after_write"]["message"],
    )
    assert "was freed during a read by aten::sin" in found["test_racy_free"]["message"]
    assert "c10d::allreduce_" in found["test_racy_collective_not_waited_for"]["message"]
    assert "simulated, so this is no run on CUDA or ROCm" in run.output
    environment = run.results["environment"]
    assert (environment["device"], environment["simulated"]) == ("sim", True)
    assert environment["backends"] == {"simccl": 11}


@pytest.mark.slow
def test_verify_proves_a_fix_there_and_says_simulated(real_install, tmp_path):
    reports = ("--report", tmp_path / "r.md", "--junit-xml", tmp_path / "r.xml")
    fix = "no-shard-grad-mask"
    done = real_install.overlay("verify", fix, "--quick", "--device", "sim", "--json", *reports)
    assert [each["verdict"] for each in json.loads(done.stdout)["fixes"]] == ["proven"]
    for text in (done.stdout, *((tmp_path / name).read_text() for name in ("r.md", "r.xml"))):
        assert "simulated accelerator" in text


def test_without_a_compiler_it_says_what_to_install(tmp_path, torch_python):
    project = Project(tmp_path, torch_python, "streams")
    run = project.pytest("--device", "sim", PATH="", CXX="", TORCH_OVERLAY_CACHE=str(tmp_path))
    assert run.code == pytest.ExitCode.USAGE_ERROR and "Traceback" not in run.output
    assert "--device sim: the simulated device needs a C++ compiler" in run.output
    assert "Install g++" in run.output


@pytest.fixture
def build(tmp_path, torch_python, monkeypatch):
    monkeypatch.setenv("TORCH_OVERLAY_CACHE", str(tmp_path / "my cache"))
    prefix = Path(torch_python).parents[1]
    package = next(prefix.glob("lib/python3*/site-packages/torch"))
    return compiling.TorchBuild(package, prefix, "2.10.0", cxx11_abi=True)


def test_without_headers_it_says_what_to_install(build, tmp_path):
    with pytest.raises(compiling.CannotSimulate, match=r"no C\+\+ headers.*Install a build"):
        compiling.library(replace(build, package=tmp_path, prefix=tmp_path))


def test_a_failed_compilation_is_never_taken_from_the_cache(build, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    for _ in range(2):
        with pytest.raises(compiling.CannotSimulate, match="could not compile.*my cache.*log"):
            compiling.library(build)


def test_another_build_gets_its_own_library(build):
    assert build.fingerprint() != replace(build, version="2.10.1").fingerprint()
