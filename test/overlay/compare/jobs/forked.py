"""Small jobs that seed nothing: `forked.py JOB [RANKS]`. They start sooner than torchrun."""

import os
import random
import sys
import tempfile
from dataclasses import dataclass

import numpy
import torch
import torch._dynamo  # once, and not by each rank's optimizer
import torch.distributed as dist
import torch.distributed.checkpoint.state_dict as checkpoints
import torch.multiprocessing as mp
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel


@dataclass
class Output:
    value: torch.Tensor


class Model(nn.Module):
    def __init__(self, box=lambda value: value):
        super().__init__()
        self.first, self.last, self.box = nn.Linear(4, 4), nn.Linear(4, 2), box

    def forward(self, x):
        return self.box(self.last(self.first(x).tanh()))


def batch():
    drawn = random.random() + numpy.random.rand() + numpy.random.default_rng().random()
    return torch.randn(3, 4) + drawn


def train(*models, loss=lambda output: output.square().mean(), batch=batch):
    """For ever, unless it is stopped."""
    optimizers = [torch.optim.SGD(m.parameters(), lr=0.1, momentum=0.9) for m in models]
    checkpoints.get_optimizer_state_dict(models[0], optimizers[0])  # its step must not count
    while True:
        for model, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            loss(model(batch())).backward()
            optimizer.step()


def ddp():
    train(DistributedDataParallel(Model()))


def static_graph():
    model = DistributedDataParallel(Model(Output), static_graph=True)
    train(model, loss=lambda output: output.value.square().mean())


def dataclass_output():
    model = Model(Output)
    fsdp.fully_shard(model, mesh=init_device_mesh("cpu", (2,)), reshard_after_forward=True)
    train(model, loss=lambda output: output.value.square().mean())


def noisy():
    train(Model(), batch=lambda: batch() * (1 + 1e-5 * random.SystemRandom().random()))


def unsteady():
    train(Model(), batch=lambda: torch.tensor([list(os.urandom(4))]) / 128 - 1)


def every_wrapper():
    """With a fault in each: the last rank adds to one gradient after it was reduced."""
    torch.manual_seed(0)
    models = {name: nn.Sequential() for name in ("fsdp2", "fsdp1", "ddp", "plain")}
    for name, model in models.items():
        model.add_module(name, Model())
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    fsdp.fully_shard(models["fsdp2"].fsdp2.first, mesh=mesh)
    fsdp.fully_shard(models["fsdp2"], mesh=mesh)
    models["fsdp1"] = fsdp.FullyShardedDataParallel(
        models["fsdp1"],
        device_id=torch.device("cpu"),
        device_mesh=mesh,
        sharding_strategy=fsdp.ShardingStrategy.HYBRID_SHARD,
    )
    models["ddp"] = DistributedDataParallel(models["ddp"])
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models.values()]
    for step in range(1, 100):
        x = torch.randn(3, 4)
        for model, optimizer in zip(models.values(), optimizers, strict=True):

            def closure(model=model, step=step, x=x):
                model.zero_grad()
                model(x).square().mean().backward()
                grad = list(model.parameters())[-1].grad
                if step == 2 and dist.get_rank() == 3:
                    getattr(grad, "_local_tensor", grad)[-1] += 1

            optimizer.step(closure)


def main(rank, job, size, store):
    torch.set_num_threads(1)
    torch.manual_seed(torch.initial_seed() + rank)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    globals()[job]()


if __name__ == "__main__":
    size = int(sys.argv[2]) if sys.argv[2:] else 2
    store = os.path.join(tempfile.gettempdir(), "store")  # the same file in every run
    mp.start_processes(main, (sys.argv[1], size, store), nprocs=size, start_method="fork")
