"""Times training steps on one CPU rank: reads a case's name, and answers with its milliseconds.

The model is tiny, so that the wrapper's own work is most of a step.
"""

import collections
import dataclasses
import functools
import gc
import json
import sys
import time
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.standins import standin
from torch_overlay.testing.twins import shard, shard_fsdp1

WIDTH, BLOCKS, STEPS = 32, 8, 3


@dataclasses.dataclass(eq=False)
class Record:
    name: str
    peers: Any = None


class Config(collections.UserDict[str, Any]):
    """As omegaconf's nodes are: each knows its parent."""

    parent: Any = None


def _peers() -> Record:
    records = [Record(str(index)) for index in range(8)]
    for record in records:
        record.peers = records
    return records[0]


def _config_node() -> Config:
    root = Config()
    for index in range(1000):
        node = root[str(index)] = Config(size=index)
        node.parent = root
    return node


def _namespace() -> Any:
    return types.SimpleNamespace(rows=[{"id": index} for index in range(50_000)])


# What each block is given beside its input. Only the first holds tensors.
ARGUMENTS: dict[str, Callable[[], Any]] = {
    "a dict of tensors": lambda: {"mask": torch.ones(1), "rotary": (torch.ones(1),) * 2},
    "nothing": lambda: None,
    "a namespace of 50,000 dicts": _namespace,
    "that namespace, also returned": _namespace,
    "a list of 10,000 dataclasses": lambda: [Record(str(index)) for index in range(10_000)],
    "one of 8 linked dataclasses": _peers,
    "a node of a large config": _config_node,
}
WRAPPERS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "FSDP2": lambda model: shard(model, releases.make_mesh("cpu", (1,))),
    "FSDP2, bf16": lambda model: shard(
        model,
        releases.make_mesh("cpu", (1,)),
        mp_policy=releases.MixedPrecisionPolicy(torch.bfloat16),
    ),
    "FSDP1": lambda model: shard_fsdp1(model, torch.device("cpu")),
    "DDP": lambda model: releases.wrap_ddp(model, torch.device("cpu")),
    "DDP, find_unused": lambda model: releases.wrap_ddp(
        model, torch.device("cpu"), find_unused_parameters=True
    ),
}
_ENDLESS_ON_STOCK = [("FSDP2, bf16", "one of 8 linked dataclasses")]


class Block(nn.Linear):
    def forward(self, x: Any, extra: Any) -> Any:
        return (super().forward(x).tanh(),)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Block(WIDTH, WIDTH) for _ in range(BLOCKS))

    def forward(self, x: Any, extra: Any, returns: bool) -> Any:
        x = self.stem(x)
        for block in self.blocks:
            (x,) = block(x, extra)
        return {"loss": x.square().mean(), "extra": extra if returns else None}


@functools.lru_cache(maxsize=1)
def _prepared(wrapper: str, argument: str) -> Callable[[], None]:
    model, x = WRAPPERS[wrapper](Model()), torch.randn(WIDTH, WIDTH)
    extra = ARGUMENTS[argument]()

    def step() -> None:
        model(x, extra, "returned" in argument)["loss"].backward()

    step()
    step()
    gc.collect()
    gc.freeze()
    return step


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    standin.install("cpu")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    cases = [(w, a) for w in WRAPPERS for a in ARGUMENTS if (w, a) not in _ENDLESS_ON_STOCK]
    print("answer", json.dumps(cases), flush=True)
    for line in sys.stdin:
        step, seconds = _prepared(*json.loads(line)), []
        for _ in range(STEPS):
            start = time.thread_time()
            step()
            seconds.append(time.thread_time() - start)
            if seconds[-1] > 0.1:
                break
        print("answer", min(seconds) * 1e3, flush=True)


if __name__ == "__main__":
    main()
