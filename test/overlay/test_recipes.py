"""The recipes of docs/guide/fleets.md, as they are written there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from . import installs
from .installs import REPO
from .jobs import sandboxes, slurm_cluster
from .targets.test_wheel import make_wheel

DEMAND = "from torch_overlay import fleet; fleet.require()"


def recipe(title):
    page = (REPO / "docs/guide/fleets.md").read_text()
    return re.search(rf"### {title}\n.*?```\w+\n(.*?)```", page, re.S)[1]


@pytest.fixture
def shell(tmp_path):
    """Runs a script beside a clone of this project. Its own programs are those in `bin`."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    shutil.copytree(REPO, tmp_path / "torch-overlay", ignore=ignored)

    def run(script, *folders, programs=(), check=True, **variables):
        (own := tmp_path / "bin").mkdir(exist_ok=True)
        for name, text in dict(programs).items():
            (own / name).write_text(f"#!/bin/bash\n{text}\n")
            (own / name).chmod(0o755)
        path = os.pathsep.join(map(str, [own, *folders, os.environ["PATH"]]))
        variables = os.environ | {"PATH": path, "PYTHONPATH": ""} | variables
        command = ["bash", "-ec", script]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def environment(torch_python):
    with installs.clone_of(torch_python) as clone:
        yield clone.python.parents[1]


def test_dockerfile(shell, environment):
    lines = re.findall(r"^RUN (.*)", recipe("Dockerfile").replace("/opt/", "./"), re.M)
    shell(lines[0], environment / "bin")
    assert "lacks" in shell(f"python -c '{DEMAND}'", environment / "bin", check=False).stderr
    shell("\n".join([*lines[1:], f"python -c '{DEMAND}'"]), environment / "bin")


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_conda(shell, environment):
    conda = {"conda": f'exec micromamba run -p "{environment}" "${{@:4}}"'}
    shell(f"{recipe('conda')}\nconda run -n train python -c '{DEMAND}'", programs=conda)


def test_uv(shell, tmp_path):
    wheel = make_wheel(tmp_path, "2.10.0")
    (tmp_path / "pyproject.toml").write_text(
        f'[project]\nname = "job"\nversion = "1"\nrequires-python = ">=3.11"\n'
        f'dependencies = ["torch"]\n[tool.uv.sources]\ntorch = {{ path = "{wheel.name}" }}\n'
    )
    tools = Path(sys.executable).parent
    variables = {"UV_CACHE_DIR": str(tmp_path / "cache"), "UV_PYTHON": sys.executable}
    check = "uv run torch-overlay status --check"
    shell(f"{recipe('uv')}\nuv sync\n{check}", tools, **variables)
    again = f"uv sync --reinstall-package torch\n{check}"
    assert shell(again, tools, check=False, **variables).returncode == 1, "its cache was patched"


@pytest.fixture
def submit(tmp_path, torch_python):
    """Takes a batch script, whose train.py is our example with a demand for the fixes."""
    example = (REPO / "examples/dataclass_output.py").read_text()
    line = '    dist.init_process_group("gloo")\n'
    checked = f"{line}    {DEMAND}; fleet.check_ranks()\n"
    (tmp_path / "train.py").write_text(example.replace(line, checked))
    (tmp_path / "bin").mkdir()
    programs = {
        "torch-overlay": "torch_overlay",
        "torchrun": "torch.distributed.run --local-addr 127.0.0.1",
    }
    for name, module in programs.items():
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec "{torch_python}" -m {module} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), str(torch_python.parent), os.environ["PATH"]])
    variables = {"PATH": path, "GPUS": "1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(REPO)}
    variables["TORCH_OVERLAY_CACHE"] = str(tmp_path / "cache")
    return lambda script: slurm_cluster.submit(script, tmp_path, os.environ | variables)


def test_slurm(submit):
    assert "step 5: loss" in submit(recipe("Slurm"))


def test_compare_under_slurm(submit, tmp_path):
    sandboxes.require()
    submit(recipe("Slurm").replace("torch-overlay run", "torch-overlay compare --report found.md"))
    for name in ("found.md", "found.node1.md"):
        report = (tmp_path / name).read_text()
        assert "torch: mended" in report and "responsible: fsdp2-dataclass" in report
