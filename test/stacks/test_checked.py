"""`check` finds nothing in a healthy set-up, and finds the libraries' own faults in a resume."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from stack_runs import JOBS, VARIABLES
from stack_setups import BY_NAME, SETUPS

EVERY_SETUP = [setup for setup in SETUPS if str(setup) != "titan-offload"]


def check(python, setup, folder, *options):
    command = [sys.executable, "-m", "torch_overlay", "check", "--python", python, "--json"]
    command += ["--device", "sim", "--logs", folder, *options, "--"]
    command += [python, JOBS / "checked.py", setup.stack, setup.ranks, json.dumps(setup.options)]
    variables = os.environ | VARIABLES
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.stdout, done.stderr
    (folder / "check.json").write_text(done.stdout)
    return json.loads(done.stdout)


@pytest.mark.parametrize("setup", EVERY_SETUP, ids=str)
def test_no_false_alarm(setup, python, tmp_path):
    found = check(python, setup, tmp_path, "--in-place")
    assert (found["findings"], found["incomplete"]) == ([], None)
    assert found["runs"][0]["ranks"] == list(range(setup.ranks))
    assert found["runs"][0]["steps"] == 3 and "save" not in found["not_reached"]


def test_torchtitan_draws_every_offloaded_shard_alike(python, tmp_path, needs_titans_offload):
    """It seeds all ranks alike, and on the CPU a DTensor gives each no offset of its own."""
    setup = BY_NAME["titan-offload"]
    setup = replace(setup, options=setup.options | {"keeps_first_weights": True})
    found = check(python, setup, tmp_path, "--in-place")
    assert {each["kind"] for each in found["findings"]} == {"shards-alike"}
    assert found["incomplete"] is None
    one, other = (json.loads((tmp_path / f"first-{rank}.json").read_text()) for rank in (0, 1))
    drawn = [name for name, values in one.items() if len(set(values)) > 1]
    assert all(one[name] == other[name] for name in drawn)
    assert sorted(each["parameter"] for each in found["findings"]) == sorted(drawn)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("trainer-fsdp2-defaults", set()),
        ("trainer-fsdp1-sharded", {"keys-not-loaded", "resume-differs"}),
        ("trainer-lora-fsdp1-defaults", {"keys-not-loaded", "resume-differs"}),
    ],
)
def test_a_resume_of_trainer(name, kinds, python, tmp_path):
    found = check(python, BY_NAME[name], tmp_path, "--resume", "--steps", 2)
    assert ({each["kind"] for each in found["findings"]}, found["incomplete"]) == (kinds, None)
