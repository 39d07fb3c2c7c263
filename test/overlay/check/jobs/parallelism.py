"""Jobs with tensor parallelism, pipelines and a recovery. Their healthy twins follow the advice.

See `ranks` for the command line. The models that are `on_purpose` have no fault in either.
"""

import sys

import ranks
import torch
import torch.distributed as dist
from ranks import IS_FAULTY
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from traps import batch, forever, named, trainer


def block(name):
    return named(name, nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 8))


def parallelize(model):
    plan = {
        "0": SequenceParallel(sequence_dim=0),
        "1": ColwiseParallel(input_layouts=Shard(0)),
        "2": RowwiseParallel(),
    }
    parallelize_module(model[0], init_device_mesh("cpu", (dist.get_world_size(),)), plan)
    return model


def frozen():
    model = block("frozen")
    model.frozen[:2].requires_grad_(False)
    parallelize(model)
    if not IS_FAULTY:
        model.frozen[:2].requires_grad_(False)
    return trainer(model)


def unfrozen_on_purpose():
    model = parallelize(block("on_purpose").requires_grad_(False))
    norm, first, second = model.on_purpose
    norm.requires_grad_()
    for param in first.parameters():
        param.requires_grad = True
    second.weight, second.bias = (nn.Parameter(each.detach()) for each in second.parameters())
    return trainer(model)


def clipped(name, limit, foreach):
    model = parallelize(block(name))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), limit, foreach=foreach)
        optimizer.step()

    return step


class Looped(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        return self.layer(self.layer(x).tanh())


class Branched(Looped):
    """Neither use of the weight feeds the other."""

    def forward(self, x):
        return self.layer(x) * self.layer(x.tanh())


class TwoProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight, x * weight.square()

    @staticmethod
    def backward(ctx, first, second):
        x, weight = ctx.saved_tensors
        return first * weight + second * weight.square(), (x * (first + 2 * second * weight)).sum(0)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.out = nn.Parameter(torch.randn(8)), nn.Linear(8, 8)

    def forward(self, x):
        value, gate = TwoProducts.apply(x, self.weight)
        return self.out(value * gate.sigmoid())


class Embedded(nn.Module):
    """Each of two views gets an embedding of its own, and one that they share."""

    def __init__(self):
        super().__init__()
        self.left, self.right, self.shared = (nn.Parameter(torch.randn(8)) for _ in range(3))

    def forward(self, x):
        return (x + (self.left + self.shared)) * (x.flip(1) + (self.right + self.shared))


class Reversed(Looped):
    """Turns the gradient around, as adversarial training does."""

    def forward(self, x):
        hidden = self.layer(x)
        if hidden.requires_grad:
            hidden.register_hook(torch.neg)
        return hidden.tanh()


def pipeline():
    layers = [
        named("first"),
        named("looped", Looped()),
        named("gated", Gated()),
        named("embedded", Embedded()),
        named("on_purpose", Branched(), nn.LayerNorm(8), nn.Linear(8, 8)),
        named("reversed", Reversed()) if "hooked" in sys.argv else named("last"),
    ]
    places = range(dist.get_rank(), len(layers), 2)
    cpu = torch.device("cpu")
    stages = [pipelining.PipelineStage(layers[at], at, len(layers), cpu) for at in places]
    kind = "ScheduleInterleavedZeroBubble" if IS_FAULTY else "ScheduleInterleaved1F1B"
    schedule = getattr(pipelining, kind)(stages, 2, loss_fn=nn.MSELoss())
    optimizer = torch.optim.SGD([param for at in places for param in layers[at].parameters()])

    def step():
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            schedule.step(batch())
        else:
            schedule.step(target=batch())
        optimizer.step()

    return step


def side_by_side():
    forever(
        frozen(),
        unfrozen_on_purpose(),
        clipped("clipped", 0.01, foreach=None if IS_FAULTY else False),
        clipped("on_purpose", 1e6, foreach=None),
        pipeline(),
    )


def recovering(name, drops_the_gradients):
    """Skips a batch whose backward runs out of memory."""
    model = fully_shard(named(name))
    step = trainer(model)

    def refuse(gradient):
        raise torch.OutOfMemoryError

    def fail_in_the_backward(module, args, output):
        output.register_hook(refuse)

    try:
        with model[0][0].register_forward_hook(fail_in_the_backward):
            step()
    except torch.OutOfMemoryError:
        model.reset_iter_state()
        if drops_the_gradients:
            model.unshard()
            model.zero_grad()
            model.reshard()
    return step


def recovered():
    forever(recovering("recovered", not IS_FAULTY), recovering("on_purpose", True))


if __name__ == "__main__":
    ranks.start(globals())
