"""ci/run and the workflow."""

import os
import re
import shutil
import subprocess
import sys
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
    assert not stale.exists()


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


def test_the_workflow_is_green_until_the_branch_loses_a_fix(repo, tmp_path, torch_python):
    text = (ROOT / "ci/github-workflow.yml").read_text()
    (step,) = set(re.findall(r"Prove the fixes.*\n +run: \|\n((?: {10}.*\n)+)", text))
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
