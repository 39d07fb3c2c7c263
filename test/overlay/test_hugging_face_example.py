"""examples/hugging_face.py, started as its docstring says, with the tiny model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.fixture(scope="module")
def example(torch_python):
    probe = "import importlib.util as u; raise SystemExit(u.find_spec('transformers') is None)"
    if subprocess.run([torch_python, "-c", probe]).returncode:
        pytest.skip(f"transformers is not installed for {torch_python}")
    torchrun = [torch_python, "-m", "torch.distributed.run", "--nproc-per-node=2", *LOOPBACK]
    return [*torchrun, "examples/hugging_face.py", "--tiny", "--steps=3"]


def run(*command):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600
    )
    steps = [line.split() for line in done.stdout.splitlines() if ": loss " in line]
    return done, [(words[0], words[-1]) for words in steps]


def test_every_wrapper_matches_one_process_when_patched(torch_python, example):
    overlay = [sys.executable, "-m", "torch_overlay", "run", "--python", torch_python, "--"]
    done, verdicts = run(*overlay, *example)
    assert done.returncode == 0, done.stderr
    assert verdicts == [(name, "same") for name in ("fsdp2", "fsdp1", "ddp") for _ in range(3)]


def test_stock_ddp_parts_from_one_process(example):
    done, verdicts = run(*example, "--wrapper=ddp")
    assert verdicts == [("ddp", "same"), ("ddp", "DIFFERENT"), ("ddp", "DIFFERENT")], done.stderr
    assert done.returncode == 1
