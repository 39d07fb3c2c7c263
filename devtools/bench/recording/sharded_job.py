"""`sharded_job.py RANKS WIDTH STEPS FILE`: trains eight FSDP2 units on forked ranks.

The first rank adds a line to the file for each step: its CPU seconds, and the bytes that all ranks
have recorded so far.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo  # once, and not by each rank's optimizer
from torch.distributed.fsdp import fully_shard


def train(rank: int, ranks: int, width: int, steps: int, path: str, store: str) -> None:
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8)))
    for unit in (*model, model):
        fully_shard(unit)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        start = time.process_time()
        optimizer.zero_grad()
        model(torch.randn(8, width)).square().mean().backward()
        optimizer.step()
        seconds = time.process_time() - start
        torch.distributed.barrier()
        if rank == 0:
            with open(path, "a") as file:
                print(json.dumps([seconds, _recorded_bytes()]), file=file)
        torch.distributed.barrier()


def _recorded_bytes() -> int:
    folder = os.environ.get("TORCH_OVERLAY_RECORDS")
    return sum(path.stat().st_size for path in Path(folder).iterdir()) if folder else 0


if __name__ == "__main__":
    ranks, width, steps = map(int, sys.argv[1:4])
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[4]).parent) as made:
        arguments = ranks, width, steps, sys.argv[4], os.path.join(made, "store")
        torch.multiprocessing.start_processes(train, arguments, ranks, start_method="fork")
