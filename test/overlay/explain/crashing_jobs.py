"""`crashing_jobs.py FOLDER`: writes small scripts, runs each on one rank, and keeps its traceback.

These are the faults that share an error with others, and faults that no fix cures.
"""

import os
import runpy
import sys
import traceback
from pathlib import Path

import torch._dynamo  # noqa: F401 - once, for all the forks
import torch.distributed as dist

SCRIPT = """\
import torch
from torch import nn
{imports}

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, store=None):
        {block}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Linear(4, 4), Block()

    def forward(self, x):
        x = self.stem(x)
        {model}

model = Model()
{wrap}
{loss}.sum().backward()
"""
WRAPS = {
    "fsdp2": """from torch.distributed.fsdp import fully_shard
fully_shard(model.block)
fully_shard(model)""",
    "fsdp1": """from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
model.block = FSDP(model.block, device_id=torch.device("cpu"))
model = FSDP(model, device_id=torch.device("cpu"))""",
    "ddp": "model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)",
}
OUTPUT = "model(torch.ones(2, 3, 4))"
DATACLASS = "from dataclasses import dataclass\n@dataclass\nclass Box:\n    value: object"
NAMESPACE = "from types import SimpleNamespace as Box"
CHECKPOINT = "from torch.utils.checkpoint import checkpoint"
BOXED = {"block": "return Box(value=self.linear(x))", "model": "return self.block(x).value"}
VIEW = {"model": "h = self.block(x); h += x; return h"}
WRITE = {
    "imports": "from collections import UserDict",
    "block": "store['h'] = self.linear(x)",
    "model": "store = UserDict(); self.block(x, store); return store['h']",
}
JOBS = {
    "fsdp2-dataclass": ("fsdp2", BOXED | {"imports": DATACLASS}),
    "fsdp2-container-outputs": ("fsdp2", BOXED | {"imports": NAMESPACE}),
    "fsdp2-view-outputs": ("fsdp2", VIEW),
    "fsdp2-containers": ("fsdp2", WRITE),
    "container-outputs": ("fsdp1", BOXED | {"imports": NAMESPACE}),
    "fsdp1-view-outputs": ("fsdp1", VIEW),
    "container-traversal": ("fsdp1", WRITE),
    "ddp-container-outputs": (
        "ddp",
        {"imports": NAMESPACE, "model": "return Box(v=self.block(x))", "loss": f"{OUTPUT}.v"},
    ),
    "none-reentrant": (
        "ddp",
        {"imports": CHECKPOINT, "model": "return checkpoint(self.block, x, use_reentrant=True)"},
    ),
    "none-reentrant-shared": (
        "ddp",
        {
            "imports": CHECKPOINT,
            "model": "return checkpoint(self.stem, self.block(x), use_reentrant=True)",
        },
    ),
    "none-shapes": ("fsdp2", {"model": "return self.block(x[..., :3])"}),
    "none-index": ("ddp", {"model": "return (x,)[1]"}),
}


def run(folder, rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for name, (wrapper, parts) in JOBS.items():
        usual = {"imports": "", "block": "return self.linear(x)", "loss": OUTPUT}
        script = folder / f"{rank}-{list(JOBS).index(name)}.py"
        script.write_text(SCRIPT.format(**usual | parts, wrap=WRAPS[wrapper]))
        try:
            runpy.run_path(str(script))
        except Exception as error:
            lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
            (folder / f"{name}.{rank}.log").write_text("".join(lines))


if __name__ == "__main__":
    child = os.fork()
    run(Path(sys.argv[1]), int(bool(child)))
    dist.barrier()
    if child:
        os.waitpid(child, 0)
    os._exit(0)
