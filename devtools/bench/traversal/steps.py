"""Times a training step, and the part of it that is spent on containers, on one CPU rank.

A difference of 1% is lost in the noise of whole steps, so the container code has its own clock.
"""

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.standins import standin
from torch_overlay.testing.twins import shard, shard_fsdp1

WIDTH, TOKENS, BLOCKS, STEPS = 256, 256, 4, 20
# Every entry into container code, stock or patched, by its name in the module that calls it.
FUNCTIONS = (
    *("tree_flatten", "tree_unflatten", "tree_map", "_apply_to_tensors", "_to_kwargs"),
    *("collect_grad_tensors", "replace_grad_tensors", "_find_tensors"),
    *("find_tensors", "map_tensors", "find_opaque"),
)
METHODS = {
    "LinkedInputs": ("__init__", "write_back", "restore", "is_input"),
    "FSDPState": ("_link_inputs", "_unlink_inputs", "_end_forward"),
}


class Clock:
    def __init__(self) -> None:
        self.seconds, self._running = 0.0, False

    def wrap(self, owner: Any, names: tuple[str, ...]) -> None:
        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self._running:
                return function(*args, **kwargs)
            self._running, start = True, time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                self.seconds += time.thread_time() - start
                self._running = False

        return timed


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Any, rotary: Any, extras: dict[str, Any]) -> tuple[Any]:
        return (x + self.down(self.up(x * rotary[0] + rotary[1]).relu()) * extras["mask"],)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))

    def forward(self, batch: dict[str, Any]) -> dict[str, Any]:
        x = self.stem(batch["x"])
        for block in self.blocks:
            (x,) = block(x, rotary=(batch["mask"], batch["x"]), extras={"mask": batch["mask"]})
        return {"loss": x.square().mean(), "hidden": x}


def _measure(model: Any, clock: Clock) -> dict[str, float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = {"x": torch.randn(TOKENS, WIDTH), "mask": torch.ones(TOKENS, 1)}
    steps, shares = [], []
    for _ in range(STEPS):
        clock.seconds, start = 0.0, time.thread_time()
        model(batch)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        steps.append(time.thread_time() - start)
        shares.append(clock.seconds)
    return {
        "step_ms": statistics.median(steps) * 1e3,
        "containers_ms": statistics.median(shares) * 1e3,
    }


def main() -> None:
    torch.set_num_threads(1)
    standin.install("cpu")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    clock, cpu = Clock(), torch.device("cpu")
    for module in (
        releases.fsdp2_module("_fsdp_state"),
        releases.fsdp2_module("_fsdp_param_group"),
        sys.modules["torch.distributed.fsdp._runtime_utils"],
        sys.modules["torch.distributed.fsdp.fully_sharded_data_parallel"],
        sys.modules["torch.nn.parallel.distributed"],
    ):
        clock.wrap(module, FUNCTIONS)
        for name, methods in METHODS.items():
            if hasattr(module, name):
                clock.wrap(getattr(module, name), methods)
    models = {
        "FSDP2": shard(Model(), releases.make_mesh("cpu", (1,))),
        "FSDP1": shard_fsdp1(Model(), cpu),
        "DDP": releases.wrap_ddp(Model(), cpu, find_unused_parameters=True),
    }
    print(json.dumps({name: _measure(model, clock) for name, model in models.items()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
