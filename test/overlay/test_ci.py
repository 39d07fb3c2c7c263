"""ci/run and the workflow."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]


def ci_run(folder, *arguments, **variables):
    variables |= {"TORCH_OVERLAY_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    variables |= {"CI_REPORTS": "my reports", "GITHUB_STEP_SUMMARY": "summary.md"}
    command = [ROOT / "ci/run", *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )


def test_a_cpu_run_tests_the_torch_on_path_and_leaves_reports(tmp_path, torch_python):
    path = f"{torch_python.parent}{os.pathsep}{os.environ['PATH']}"
    done = ci_run(tmp_path, "cpu", "--quick", "ddp-dataclass", PATH=path)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "my reports/cpu.md").read_text()
    assert "2.10.0" in report and "not-needed" in report
    assert (tmp_path / "summary.md").read_text() == report
    assert ElementTree.parse(tmp_path / "my reports/cpu.xml").find(".//testcase") is not None


def test_an_absent_gpu_fails_the_job_and_leaves_no_older_report(tmp_path, torch_python):
    stale = tmp_path / "my reports/rocm.md"
    stale.parent.mkdir()
    stale.write_text("proven")
    done = ci_run(tmp_path, "rocm", "--python", torch_python, "--quick", "ddp-dataclass")
    assert done.returncode == 2
    assert "--device rocm" in done.stderr
    assert "proven" not in stale.read_text() and "0 of 1 fixes are judged" in stale.read_text()


def test_an_unknown_device_gets_the_usage(tmp_path):
    done = ci_run(tmp_path, "tpu")
    assert (done.returncode, done.stderr[:13]) == (2, "usage: ci/run")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, from conda-forge")
def test_the_workflow_passes_actionlint():
    done = subprocess.run(["actionlint", ROOT / "ci/github-workflow.yml"], capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("has_one", [True, False])
def test_the_images_own_entrypoint_goes_first(tmp_path, has_one):
    theirs = tmp_path / "their entrypoint"
    if has_one:
        theirs.write_text('#!/bin/sh\necho compatible\nexec "$@"\n')
        theirs.chmod(0o755)
    variables = os.environ | {"BASE_ENTRYPOINT": str(theirs)}
    done = subprocess.run([ROOT / "ci/entrypoint", "tpu"], env=variables, capture_output=True)
    assert (done.stdout, done.stderr[:13]) == (b"compatible\n" * has_one, b"usage: ci/run")


def script_of(step):
    """The commands of the steps whose names begin so, which must be the same in each job."""
    text = (ROOT / "ci/github-workflow.yml").read_text()
    pattern = rf"name: {step}.*\n(?: +(?:id|if): .*\n)* +run: \|\n((?: {{10}}.*\n)+)"
    (script,) = set(re.findall(pattern, text))
    return script


def write_empty_wheel(folder, name, version):
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{about}/METADATA", fields)
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")


@pytest.mark.parametrize(
    ("version", "python", "installed"),
    [
        ("1.12.0a0", "3.10", ["numpy-1.26.4", "torch-1.12.1"]),
        ("2.2.0a0", "3.11", ["numpy-1.26.4", "torch-2.2.2"]),
        ("2.10.0a0", "3.11", ["numpy-2.2.0", "torch-2.10.0"]),
        ("2.1.0a0", "3.11", []),
    ],
)
def test_the_workflow_installs_what_suits_the_branch(tmp_path, version, python, installed):
    for wheel in ("numpy-1.26.4", "numpy-2.2.0", "torch-1.12.1", "torch-2.2.2", "torch-2.10.0"):
        write_empty_wheel(tmp_path, *wheel.split("-"))
    (tmp_path / "version.txt").write_text(f"{version}\n")
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": ".",
        "PIP_TARGET": "site",
        "GITHUB_OUTPUT": "outputs",
    }
    for step in ("Choose a Python", "Install the torch of"):
        subprocess.run(["bash", "-ec", script_of(step)], cwd=tmp_path, env=variables, check=True)
    assert sorted(path.stem for path in tmp_path.glob("site/*.dist-info")) == installed
    released = "true" if installed else "false"
    assert (tmp_path / "outputs").read_text() == f"version={python}\nreleased={released}\n"


def test_a_branch_without_a_release_must_still_have_its_fixes(repo, tmp_path):
    (tmp_path / "tool").symlink_to(sys.prefix)
    fix = "no-shard-grad-mask"
    variables = {"PYTHONPATH": str(ROOT), "RUNNER_TEMP": str(tmp_path), "REQUIRED_FIXES": fix}
    command = ["bash", "-ec", script_of("Look for the fixes")]
    assert subprocess.run(command, cwd=repo.root, env=os.environ | variables).returncode == 1
    repo.overlay("apply", "--commit", fix)
    assert subprocess.run(command, cwd=repo.root, env=os.environ | variables).returncode == 0


def test_the_workflow_is_green_until_the_branch_loses_a_fix(repo, tmp_path, torch_python):
    step = script_of("Prove the fixes")
    (tmp_path / "tool").symlink_to(sys.prefix)
    summary, fix = tmp_path / "summary.md", "no-shard-grad-mask"
    variables = {
        "PATH": f"{torch_python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(summary),
        "DEVICE": "cpu",
        "REQUIRED_FIXES": f"{fix}\ndcp-fsdp1-broadcast",
    }

    def job():
        command = ["bash", "-ec", f"{step.rstrip()} --quick"]
        return subprocess.run(command, cwd=repo.root, env=os.environ | variables).returncode

    repo.overlay("apply", "--commit", fix, "dcp-empty-param-group")
    assert job() == 0 and f"{fix}: proven" in summary.read_text()
    repo.git("checkout", "HEAD~2", "--", "torch/distributed/fsdp")
    repo.commit({})
    assert job() == 1 and f"{fix}: failed" in summary.read_text()
    assert "the tree lacks it" in summary.read_text() and "added only" not in summary.read_text()
