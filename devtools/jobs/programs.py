"""Writes a job as a script that needs nothing but torch.

The model is in float64, and mixed precision computes in float32. That takes every path that
bfloat16 does, and leaves a wrong gradient far outside of the rounding.
"""

import textwrap

from devtools.jobs import checkpoints, measures, models, optimizers, passed_arguments, wrappers
from devtools.jobs.specs import Spec

_HEAD = '''\
"""Run with `torchrun --nproc-per-node 2`, and again under `torch-overlay run`.

{spec}
"""

import collections
import contextlib
import copy
import dataclasses
import gc
import inspect
import os
import shutil
import tempfile
import types
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE, STEPS = "{device}", {steps}
FREQUENCIES = torch.tensor([31.0, 51.0, 71.0], dtype=torch.float64)
JOB = types.SimpleNamespace()  # the run that is going on
RECORD = {{}}  # what it has seen so far
OWN = {{}}  # the containers as their owners hold them
UNITS = []  # each tells whether a block is unsharded
MESHES = {{}}


def layer(outputs=4):
    return nn.Linear(4, outputs, device=DEVICE, dtype=torch.float64)


def from_each_rank(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values
'''

_TAIL = '''\
def build(seed=0, prepare=lambda model: None):
    torch.manual_seed(seed)
    model = Model()
    prepare(model)
    UNITS.clear()
    JOB.model = wrap(model) if JOB.wrapped else model
    JOB.optimizer = optimizer_for(JOB.model)


def run(rank, wrapped, passed=None, writes_reach_the_caller=False):
    """The unwrapped copy is passed its arguments as a wrapped run's record says."""
    RECORD.update(stage="build", values={}, notes=[], passed={}, memory={})
    vars(JOB).update(rank=rank, wrapped=wrapped, is_syncing=True, was_syncing=True, must_fail=False)
    vars(JOB).update(passed=passed or {}, writes_reach_the_caller=writes_reach_the_caller)
    build()
    for JOB.step in range(STEPS):
        JOB.model.zero_grad()
        if JOB.step == INTERRUPTS_AT:
            interrupt()
        RECORD["stage"] = "train"
        torch.manual_seed(10 * JOB.step + rank)
        run_step(JOB.model)
        RECORD["stage"] = "update"
        if JOB.optimizer is not None:
            update(JOB.model, JOB.optimizer)
        record_state(JOB.model, JOB.optimizer, JOB.step)
    if JOB.must_fail:
        raise KeyError("the checkpoint lacks optimizer state, so no result is right")


if __name__ == "__main__":
    if DEVICE == "sim":
        from torch_overlay.testing.sim import simulator

        simulator.install()
        simulator.seat(int(os.environ["RANK"]), 2)
    dist.init_process_group("simccl" if DEVICE == "sim" else "gloo")
    run(dist.get_rank(), True)
    print("wrapped", RECORD)
    run(dist.get_rank(), False, RECORD["passed"])
    print("unwrapped", RECORD, flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's threads can abort an interpreter that shuts down around them.
'''


def source(spec: Spec, device: str = "cpu") -> str:
    parts = [_HEAD.format(spec=textwrap.fill(repr(spec), 96), device=device, steps=spec.steps)]
    for module in (models, wrappers, optimizers, checkpoints, passed_arguments):
        parts += module.parts(spec)
    parts += [measures.SOURCE, _TAIL]
    return "\n\n\n".join(part.strip() for part in parts if part) + "\n"
