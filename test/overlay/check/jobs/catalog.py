"""Jobs that meet the catalog's silent faults, as a user would write them. See `ranks`."""

import itertools
import os

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint
from traps import batch, forever, fsdp1, grid, named, trainer

HYBRID = fsdp.ShardingStrategy.HYBRID_SHARD


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.vision = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x, has_image=True):
        return self.text(self.vision(x) if has_image else x)


def partial():
    """Only the first of two micro-batches has an image."""
    model = Towers()
    for unit in (model.vision, model):
        fully_shard(unit, mesh=grid(2, 1))
    optimizer = torch.optim.SGD(model.parameters())

    def step():
        optimizer.zero_grad()
        for is_last in (False, True):
            model.set_requires_all_reduce(is_last)
            model(batch(), has_image=not is_last).sum().backward()
        optimizer.step()

    return step


def one_rank():
    model = named("one_rank")
    return trainer(fsdp1(model, device_mesh=grid(2, 1), sharding_strategy=HYBRID))


def short_shard():
    layers = nn.Linear(8, 7), *(nn.Linear(7, 7, bias=False) for _ in range(2))
    model = named("short_shard", *layers)
    for unit in (*layers, model):
        fully_shard(unit)
    layers[2].weight = layers[1].weight
    return trainer(model)


def on_the_cpu():
    forever(one_rank(), short_shard(), partial())


class Recomputed(Towers):
    def body(self, x, has_image):
        seen = self.vision(x).tanh()
        return self.text(seen if has_image else x)

    def forward(self, x, has_image):
        return checkpoint(self.body, x, has_image, use_reentrant=False)


def recomputed():
    model = Recomputed()
    for unit in (model.vision, model):
        fully_shard(unit)

    def twice(x):
        return model(x.requires_grad_(), False) + model(x, True)

    forever(trainer(model, forward=twice))


def full_optimizer_state():
    model = fsdp1(named("full"), use_orig_params=True)
    optimizer = torch.optim.Adam(model.parameters())
    step = trainer(model, optimizer)
    if os.path.exists("latest.pt"):
        weights, moments = torch.load("latest.pt", weights_only=False)
        model.load_state_dict(weights)
        optimizer.load_state_dict(FSDP.optim_state_dict_to_load(model, optimizer, moments))
    for number in itertools.count(1):
        step()
        if number % 2 == 0:
            state = model.state_dict(), FSDP.optim_state_dict(model, optimizer)
            if dist.get_rank() == 0:
                torch.save(state, "latest.pt")
            dist.barrier()


def hybrid_buffers():
    model = named("hybrid")
    model.register_buffer("table", torch.rand(8) + dist.get_rank())
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))
    model = FSDP(model.cuda(), device_mesh=mesh, sharding_strategy=HYBRID, sync_module_states=True)
    forever(trainer(model, forward=lambda x: model(x.cuda())))


def offload_hooks():
    model = fully_shard(named("hooked"), offload_policy=fsdp.CPUOffloadPolicy())
    optimizers = {param: torch.optim.SGD([param]) for param in model.parameters()}

    def step_in_the_backward(param):
        optimizers[param].step()
        optimizers[param].zero_grad()

    for param in optimizers:
        param.register_post_accumulate_grad_hook(step_in_the_backward)
    while True:
        model(batch().cuda()).sum().backward()


if __name__ == "__main__":
    ranks.start(globals())
