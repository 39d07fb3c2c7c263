"""Under `run`, a process is patched, or it stops with the reason."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from ..installs import REPO
from .test_view import SEES


@pytest.fixture
def early_import(real_install):
    """Call with a line for a .pth file."""
    path = real_install.site / "early.pth"
    yield path.write_text
    path.unlink()


def test_a_pth_file_that_imports_torch_gets_it_patched(
    real_install, patches, early_import, tmp_path
):
    early_import("import torch\n")
    (tmp_path / "sitecustomize.py").write_text("print('mine ran')")
    variables = {"PYTHONPATH": f"{REPO}:{tmp_path}"}
    done = real_install.overlay(
        "run", "--patches", patches, "--", "python", "-c", SEES, env=variables
    )
    assert done.stdout.endswith("mine ran\nTrue\n"), done.stderr


def test_an_import_past_the_view_is_patched_or_stops(real_install, patches, early_import):
    early_import(f"import sys; sys.path.insert(0, {str(real_install.site)!r}); import torch\n")
    run = ("run", "--patches", patches, "--")
    assert real_install.succeed(*run, "python", "-c", SEES).stdout == "True\n"
    done = real_install.overlay(*run, "env", "PYTHONPYCACHEPREFIX=", "python", "-c", SEES)
    assert (done.returncode, done.stdout) == (1, "") and "NOT patching" in done.stderr


def test_verify_does_not_judge_a_torch_that_was_imported_early(real_install, early_import):
    real_install.succeed("apply", "fsdp2-dataclass")
    early_import("import torch\n")
    try:
        done = real_install.overlay("verify", "fsdp2-dataclass", "--quick", "--json")
    finally:
        real_install.succeed("revert")
    (fix,) = json.loads(done.stdout)["fixes"]
    assert (done.returncode, fix["verdict"]) == (1, "untested") and ".pth" in fix["reason"]


def test_a_script_may_put_its_own_sitecustomize_first(real_install, patches, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine ran')")
    script = f"PYTHONPATH={tmp_path}:$PYTHONPATH python -c {shlex.quote(SEES)}"
    done = real_install.succeed("run", "--patches", patches, "--", "sh", "-c", script)
    assert done.stdout == "mine ran\nTrue\n" and "NOT" not in done.stderr


def test_looking_for_torch_finds_the_real_one(install):
    script = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    done = install.succeed("run", "--", "python", "-c", script)
    assert done.stdout == f"{install.site}/torch/__init__.py\n"


@pytest.mark.parametrize(
    "options", ["-W ignore -I", "-Wignore -E", "-X dev -u -sE", "--check-hash-based-pycs never -S"]
)
def test_an_isolated_python_is_refused(install, options):
    assert "start-up hook" in install.refuse(
        "run", "--", "python", *options.split(), "x.py", code=2
    )


@pytest.mark.parametrize("options", ["-W ignore::ImportWarning -c pass -I", "-Ximporttime -c0 -E"])
def test_other_options_and_the_scripts_own_are_not(install, options):
    assert "start-up hook" not in install.succeed("run", "--", "python", *options.split()).stderr


@pytest.mark.parametrize("line", ["/usr/bin/python3 -sE", "/usr/bin/env -S python -I"])
def test_an_isolating_first_line_is_refused(install, line):
    script = install.python.with_name("train")
    script.write_text(f"#!{line}\n")
    script.chmod(0o755)
    assert "start-up hook" in install.refuse("run", "--", "train", code=2)


@pytest.mark.parametrize(
    "command",
    [
        "timeout 60 python -I -V",
        "sh -c 'true; python -E -V'",
        "env PYTHONPATH=src true",
        "env -i",
        "srun --export=NONE python train.py",
        "srun -N 2 --export HOME,PATH torchrun train.py",
        "bash -ec 'cd work && sbatch --export=NIL job.py'",
        "timeout 60 nice -n 5 ssh -p 22 node 'cd work && python train.py'",
        "docker run --rm --gpus all -v /a:/a image torchrun train.py",
        "srun -N2 apptainer exec --nv -B /data -e img.sif python train.py",
        "sudo -E -u trainer python train.py",
        "su - trainer -c 'python train.py'",
        "ray job submit -- python train.py",
        "kubectl exec pod -- python train.py",
    ],
)
def test_what_would_lose_the_view_further_down_is_refused(install, command):
    words = ("run", "--dry-run", "--fix", "fsdp2-dataclass", "--", *shlex.split(command))
    assert "NOT be patched" in install.refuse(*words, code=2)


@pytest.mark.parametrize(
    "command",
    [
        "srun --export=ALL,A=1 python train.py",
        "deepspeed --launcher pdsh --hostfile hosts train.py",
        "accelerate launch --deepspeed_multinode_launcher pdsh train.py",
        "mpiexec -launcher ssh -n 2 python train.py",
        "mpirun --mca plm_rsh_agent ssh -H a,b -x PYTHONPATH python train.py",
        "mpirun -H localhost:2 python train.py",
        "apptainer exec --nv img.sif bash -e job.sh",
        "apptainer exec --nv img.sif make -C src train",
        "sudo --preserve-env=PYTHONPATH python train.py",
        "srun -p docker -J run python train.py --export NONE",
        "python train.py --launcher ssh --note 'python -I'",
        "sh -c 'nvidia-smi; PYTHONPATH=$PYTHONPATH:src python train.py'",
    ],
)
def test_what_keeps_the_view_is_not(install, command):
    words = ("run", "--dry-run", "--fix", "fsdp2-dataclass", "--", *shlex.split(command))
    assert "NOT" not in install.succeed(*words).stderr


@pytest.mark.parametrize(
    "command",
    [
        "bash -c 'python train.py && ssh store ./archive.sh'",
        "bash -c 'sudo ./gpu_clocks.sh; python train.py'",
        "bash -c 'sudo pkill python; python train.py'",
        "sbatch --export=NIL job.sh",
        "mpirun -H a,b -np 2 python train.py",
        "mpirun --hostfile=hosts python train.py",
    ],
)
def test_what_may_lose_the_view_gets_a_warning(install, command):
    words = ("run", "--dry-run", "--fix", "fsdp2-dataclass", "--", *shlex.split(command))
    assert "NOT be patched" in install.succeed(*words).stderr


@pytest.mark.parametrize(
    ("start", "line", "outcome"),
    [
        ("", "python -I {train}", "refused"),
        ("timeout 60 bash -e", "env -i python \\\n  -c 'import torch'  # it's clean", "refused"),
        ("sh", "srun --export=NONE torchrun job.py", "refused"),
        ("sh", "python -E tidy.py", "warned"),
        ("", "PYTHONPATH=src python {train}  # not python -I", "quiet"),
        ("sh", "env -i PYTHONPATH=$PYTHONPATH python {train}; sudo date", "quiet"),
        ("sh", "srun torchrun job.py", "refused"),
        ("sh", "unset SLURM_EXPORT_ENV; srun torchrun job.py", "quiet"),
        ("srun --export=ALL", "python -B -I {train}", "refused"),
        ("sbatch", "python -B -I {train}", "refused"),
        ("ssh node", "python -I {train}", "warned"),
        ("", 'if [ "$D" ]; then\n docker run image python {train}\nfi', "warned"),
        ("", "usage() {{ cat <<EOF\n ssh node torchrun it's\nEOF\n}}", "quiet"),
        ("", "cat <<-'EOF'\n\tif it's so\n\tEOF\npython -I {train}", "refused"),
        ("", 'echo "Or:\n ssh node torchrun job.py\n"', "quiet"),
        ("", "function far {{\n ssh node torchrun job.py\n}}", "warned"),
        ("", "far() (\n ssh node torchrun job.py\n)", "warned"),
        ("", "case $1 in\n a) date;;\n b) ssh node torchrun job.py;;\nesac", "warned"),
        ("", "for n in $NODES; do ssh $n torchrun job.py; done", "warned"),
        ("", '[ "$FAR" ] &&\n ssh node torchrun job.py', "warned"),
        ("", '[ "$FAR" ] || exec python {train}\nssh node torchrun job.py', "warned"),
        ("", "f() {{ date; }}\ncd . || exit 1\nn=$((1 << 2))\npython -I {train}", "refused"),
    ],
)
def test_a_shell_script_is_read_too(install, tmp_path, monkeypatch, start, line, outcome):
    train, script = tmp_path / "train.py", tmp_path / "job"
    train.write_text("import torch\n")
    script.write_text(f"#!/usr/bin/env bash\n{line.format(train=train)}\n")
    script.chmod(0o755)
    words = ("run", "--dry-run", "--fix", "fsdp2-dataclass", "--", *start.split(), script)
    monkeypatch.setenv("SLURM_EXPORT_ENV", "NONE")
    done = install.overlay(*words)
    assert done.returncode == (2 if outcome == "refused" else 0)
    assert (f"{script}:" in done.stderr) == (outcome != "quiet")


@pytest.mark.parametrize(
    ("options", "lines", "is_lost"),
    [
        ("", "#SBATCH --export=NONE", True),
        ("-N 2", "# ours\n\n#SBATCH -t 5 --export HOME  # no more", True),
        ("--export=ALL", "#SBATCH --export=NONE", False),
        ("", "##SBATCH --export=NONE\ndate\n#SBATCH --export=NONE", False),
    ],
)
def test_a_batch_script_may_export_nothing(install, tmp_path, options, lines, is_lost):
    script = tmp_path / "job.sh"
    script.write_text(f"#!/bin/bash\n{lines}\npython train.py\n")
    words = ("run", "--dry-run", "--fix", "fsdp2-dataclass", "--", "sbatch", *options.split())
    assert ("NOT be patched" in install.succeed(*words, script).stderr) == is_lost


def test_slurm_may_be_told_by_a_variable_to_export_nothing(install):
    words = ("run", "--dry-run", "--", "srun", "python", "train.py")
    done = install.overlay(*words, env={"SLURM_EXPORT_ENV": "NONE"})
    assert done.returncode == 2 and "SLURM_EXPORT_ENV=NONE" in done.stderr


@pytest.mark.parametrize("command", ["status", "list"])
def test_our_own_commands_see_the_view(install, command):
    inner = [sys.executable, "-m", "torch_overlay", command, "--json", "--python", install.python]
    done = install.succeed("run", "--fix", "fsdp2-dataclass", "--", *inner)
    states = {fix["name"]: fix["state"] for fix in json.loads(done.stdout)["fixes"]}
    assert (states["fsdp2-dataclass"], states["fsdp2-divide-factor"]) == ("applied", "needed")


def test_an_unreadable_entry_on_the_path_is_passed_over(install):
    variables = {"PYTHONPATH": f"{REPO}:/{'x' * 300}"}  # not even root can read this
    install.succeed("status", env=variables)
    install.succeed("run", "--", "python", "-c", "pass", env=variables)


NO_ACCOUNT = "import pwd\ndef getpwuid(uid): raise KeyError(uid)\npwd.getpwuid = getpwuid\n"


@pytest.mark.parametrize("home", [None, "/dev/null"])
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_without_a_home_nothing_is_left_behind(real_install, patches, tmp_path, home, ending):
    (tmp_path / "sitecustomize.py").write_text(NO_ACCOUNT)
    (work := tmp_path / "work").mkdir()
    variables = {"PATH": os.defpath, "PYTHONPATH": f"{REPO}:{tmp_path}", "TMPDIR": str(work)}
    command = [sys.executable, "-m", "torch_overlay", "run", "--python", real_install.python]
    script = SEES + "; input(); exit(7)"
    with subprocess.Popen(
        [*command, "--patches", patches, "--", "python", "-uBc", script],
        env=variables | ({"HOME": home} if home else {}),
        cwd=work,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == b"True\n"
        process.terminate() if ending == "kill" else os.write(process.stdin.fileno(), b"\n")
        assert process.wait() == (-signal.SIGTERM if ending == "kill" else 7)
    assert list(work.iterdir()) == []
