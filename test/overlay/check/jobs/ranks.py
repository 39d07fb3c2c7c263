"""Runs a function of a job's script on forked ranks: `SCRIPT JOB RANKS [healthy]`."""

import os
import sys
import tempfile

import torch
import torch._dynamo  # once, and not by each rank's optimizer
import torch.distributed as dist
import torch.multiprocessing as mp

IS_FAULTY = "healthy" not in sys.argv


def _be_rank(rank, job, size, store):
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=size)
    torch.manual_seed(0)
    job()


def start(jobs):
    size, store = int(sys.argv[2]), os.path.join(tempfile.mkdtemp(), "store")
    mp.start_processes(_be_rank, (jobs[sys.argv[1]], size, store), size, start_method="fork")
