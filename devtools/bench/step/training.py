"""Two forked ranks: reads a wrapper's name, takes a step, and answers with its milliseconds."""

import functools
import json
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable

import torch
import torch.distributed as dist
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.standins import standin
from torch_overlay.testing.twins import shard, shard_fsdp1

WIDTH, BLOCKS, BATCH, LENGTH = 256, 4, 4, 64
CPU = torch.device("cpu")
WRAPPERS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "FSDP2": lambda model: shard(model, releases.make_mesh("cpu", (2,))),
    "FSDP1": lambda model: shard_fsdp1(model, CPU),
    "DDP": lambda model: releases.wrap_ddp(model, CPU),
}


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True)
            for _ in range(BLOCKS)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functools.reduce(lambda h, block: block(h), self.blocks, self.stem(x))


@functools.cache
def _prepared(wrapper: str) -> Callable[[], None]:
    model, x = WRAPPERS[wrapper](Model()), torch.randn(BATCH, LENGTH, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(3):
        step()
    return step


def _serve(rank: int, store: str, wrappers: Iterable[str]) -> None:
    standin.install("cpu")
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    for step in map(_prepared, wrappers):
        dist.barrier()
        start = time.perf_counter()
        step()
        dist.barrier()
        if rank == 0:
            print("answer", (time.perf_counter() - start) * 1e3, flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def shared(line: str) -> str:
        ours.send(json.loads(line))
        return json.loads(line)

    with tempfile.TemporaryDirectory() as folder:
        asked = iter(theirs.recv, None)
        context.Process(target=_serve, args=(1, f"{folder}/store", asked), daemon=True).start()
        _serve(0, f"{folder}/store", map(shared, sys.stdin))


if __name__ == "__main__":
    main()
