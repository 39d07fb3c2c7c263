"""What a running job is told of its own fixes."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from torch_overlay.targets.install import journal

from .installs import REPO
from .test_upgrades import apply_old

FIX = "ddp-two-forwards"
VARIABLES = os.environ | {"PYTHONPATH": str(REPO), "GLOO_SOCKET_IFNAME": "lo"}
HEAD = """
import json, os, subprocess, sys
import torch.distributed as dist
from torch_overlay import fleet

def attempt(call, *args):
    try:
        return call(*args)
    except fleet.FleetError as error:
        return str(error)
"""
RANK = f"""{HEAD}
rank = int(sys.argv[1])
os.environ.pop("PYTHONPATH")  # the view is in force all the same
early = attempt(fleet.check_ranks)
dist.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=3)
pair = dist.new_group([0, 2])
print("\\n" + json.dumps({{
    "early": early,
    "state": fleet.fixes()["{FIX}"],
    "required": attempt(fleet.require, "{FIX}", "ddp-dataclass", "ddp-inference-buffers"),
    "misspelt": attempt(fleet.require, "ddp-two-forward"),
    "all": attempt(fleet.check_ranks),
    "pair": rank != 1 and attempt(fleet.check_ranks, pair),
}}), flush=True)
dist.barrier()
"""


def test_the_rank_that_lacks_a_fix_is_named(torch_python, tmp_path):
    run = [sys.executable, "-m", "torch_overlay", "run", "--python", torch_python, "--fix", FIX]
    ranks = [
        subprocess.Popen(
            [*[*run, "--"] * (rank != 1), torch_python, "-c", RANK, str(rank), tmp_path / "store"],
            env=VARIABLES,
            stdout=subprocess.PIPE,
        )
        for rank in range(3)
    ]
    seen = [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    assert [each["state"] for each in seen] == ["applied", "needed", "applied"]
    assert seen[0]["required"] is None and f"lacks {FIX}. " in seen[1]["required"]
    assert [each["pair"] for each in seen] == [None, False, None]
    (message,) = {each["all"] for each in seen}
    assert f"rank 1 on {os.uname().nodename}: {FIX} is needed, not applied" in message
    assert "rank 0" not in message and "ranks 0" not in message
    assert f"Did you mean {FIX}?" in seen[0]["misspelt"]
    assert "init_process_group" in seen[0]["early"]


def test_a_torch_that_changes_under_a_job_is_not_taken_for_what_it_runs(real_install):
    script = f"""{HEAD}
before = fleet.fixes()["{FIX}"], attempt(fleet.require)
subprocess.run([{sys.executable!r}, "-m", "torch_overlay", "revert", "--python", sys.executable])
print(json.dumps([*before, attempt(fleet.fixes)]))
"""
    real_install.succeed("apply", "--all")
    try:
        done = subprocess.run([real_install.python, "-c", script], env=VARIABLES, stdout=-1)
    finally:
        real_install.succeed("revert")
    state, required, afterwards = json.loads(done.stdout.splitlines()[-1])
    assert (state, required) == ("applied", None)
    assert "has changed since this process imported it" in afterwards


ASK = f"""{HEAD.replace("import torch.distributed as dist", "")}
complaints = attempt(fleet.require), attempt(fleet.require, sys.argv[1])
print(json.dumps([attempt(fleet.fixes), *complaints]))
"""


@pytest.mark.parametrize(
    "history", ["applied", "restored", "edited", "reinstalled", "first-release", "no-journal"]
)
def test_a_job_and_status_agree(install, release_sources, first_release, history):
    """On real sources, under a `torch/__init__.py` that needs no binaries."""
    name = "dcp-async-save-leak"
    path = "torch/distributed/checkpoint/_state_dict_stager.py"
    if history in ("first-release", "no-journal"):
        apply_old(first_release, install)
    else:
        install.succeed("apply", name, "fsdp2-dataclass")
    if history == "no-journal":
        (install.site / journal.PATH).unlink()
    elif history == "restored":
        (install.site / path).unlink()
        shutil.copy(release_sources("2.10") / path, install.site / path)
    elif history == "edited":
        install.edit(path, "        self = weakref.proxy(self)\n", "")
    elif history == "reinstalled":
        install.put(release_sources("2.10"))
    (install.site / "torch/__init__.py").unlink(missing_ok=True)
    (install.site / "torch/__init__.py").write_text("__version__ = '2.10.0'")

    said = subprocess.check_output([install.python, "-c", ASK, name], env=VARIABLES)
    states, complaint, about_one = json.loads(said)
    assert states == install.states("--all")
    assert complaint and bool(about_one) == (history != "applied")
    assert install.overlay("status", "--check", name).returncode == bool(about_one)
    if history == "reinstalled":
        assert "was reinstalled since `apply`" in complaint and len(complaint) < 500
