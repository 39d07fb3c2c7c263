"""The simulated accelerator, on a real torch."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from torch_overlay.testing.sim import native_build

from .project import Project


def test_every_race_fails_and_nothing_else_does(tmp_path, torch_python):
    run = Project(tmp_path, torch_python, "streams").pytest("--device", "sim")
    found = {name.partition("::")[2]: test for name, test in run.results["tests"].items()}
    racy = {name for name in found if name.startswith("test_racy")}
    assert len(racy) == 24 and len(found) > 45, run.output
    assert {name for name in found if found[name]["outcome"] != "passed"} == racy, run.output
    assert [name for name in racy if "race on the sim" not in found[name]["message"]] == []
    assert re.search(
        r"a read by aten::sin on stream \d+ of sim:0 at .*test_streams.py:\d+ is not ordered after"
        r" a write by aten::fill_ on stream 0 \(the default stream\) of sim:0 at .*test_streams.py",
        found["test_racy_read_after_write"]["message"],
    )
    assert re.search("was freed at .* a read by aten::sin", found["test_racy_free"]["message"])
    assert "c10d::allreduce_" in found["test_racy_collective_not_waited_for"]["message"]
    assert "simulated, so this is no run on CUDA or ROCm" in run.output
    environment = run.results["environment"]
    assert (environment["device"], environment["simulated"]) == ("sim", True)
    assert environment["backends"] == {"simccl": 19}


def test_it_computes_and_refuses_as_cuda_does(tmp_path, torch_python):
    run = Project(tmp_path, torch_python, "as_on_cuda").pytest("--device", "sim")
    assert {test["outcome"] for test in run.results["tests"].values()} == {"passed"}, run.output


def test_a_venv_over_a_conda_torch_finds_the_headers(tmp_path, torch_python):
    venv = tmp_path / "venv"
    options = ("--system-site-packages", "--without-pip")
    subprocess.run([torch_python, "-m", "venv", *options, venv], check=True)
    project = Project(tmp_path, venv / "bin/python", "as_on_cuda")
    run = project.pytest("--device", "sim", "-k", "test_properties")
    assert run["test_properties"][0] == "passed"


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
    return native_build.TorchBuild(package, prefix, "2.10.0", cxx11_abi=True)


def test_without_headers_it_says_what_to_install(build, tmp_path):
    with pytest.raises(native_build.CannotSimulate, match=r"no C\+\+ headers.*Install a build"):
        native_build.library(replace(build, package=tmp_path, prefix=tmp_path))


def test_a_failed_compilation_is_never_taken_from_the_cache(build, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    for _ in range(2):
        with pytest.raises(native_build.CannotSimulate, match="could not compile.*my cache.*log"):
            native_build.library(build)


@pytest.mark.parametrize("damage", [lambda whole: whole[:4], lambda whole: bytes(len(whole))])
def test_a_damaged_library_is_compiled_again(build, tmp_path, monkeypatch, damage):
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\necho "made by process $$" > "$3"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    first = native_build.library(build).read_bytes()
    assert native_build.library(build).read_bytes() == first
    native_build.library(build).write_bytes(damage(first))
    second = native_build.library(build).read_bytes()
    assert second.startswith(b"made by process") and second != first


def test_another_build_gets_its_own_library(build):
    assert build.fingerprint() != replace(build, version="2.10.1").fingerprint()
