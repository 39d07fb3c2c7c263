"""Jobs in which a wrapper or a save loses something on all ranks alike. See `ranks`.

Each model's names begin with its function's. The healthy twins do what the finding advises.
"""

import threading
from collections import namedtuple
from dataclasses import dataclass

import ranks
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import IS_FAULTY
from torch import nn
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from traps import batch, forever, fsdp1, grid, named, trainer

NO_SHARD = {"sharding_strategy": fsdp.ShardingStrategy.NO_SHARD, "use_orig_params": True}
BF16 = fsdp.MixedPrecision(torch.bfloat16, cast_forward_inputs=True)


class Routed(nn.Linear):
    def forward(self, x, side_losses):
        y = super().forward(x)
        side_losses.append(penalty := y.square().mean())
        return y, None if IS_FAULTY else penalty


def with_side_losses(model, block, device="cpu"):
    def forward(x):
        side_losses = [torch.zeros((), device=device)]
        y, penalty = block(x.to(device).requires_grad_(), side_losses)
        return y + (sum(side_losses) if IS_FAULTY else penalty)

    return trainer(model, forward=forward)


def write1():
    model = named("write1", fsdp1(Routed(8, 8), mixed_precision=BF16))
    return with_side_losses(model, model[0][0])


def write2():
    model = named("write2", fully_shard(Routed(8, 8)))
    return with_side_losses(model, model[0][0])


@dataclass
class Pixels:
    values: torch.Tensor

    def __post_init__(self):
        if IS_FAULTY:
            self.values = self.values / 255


class Masked(namedtuple("Masked", "values")):
    scale = 1.0


class Reader(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs.values) * getattr(inputs, "scale", 1)


def post_init():
    model = named("post_init", fsdp1(Reader(8, 8), mixed_precision=BF16))
    return trainer(model, forward=lambda x: model(Pixels(x * 255)))


def attribute():
    model = named("attribute", fully_shard(Reader(8, 8)))

    def forward(x):
        inputs = Masked(x.requires_grad_())
        inputs.scale = 0.5 if IS_FAULTY else 1.0
        return model(inputs)

    return trainer(model, forward=forward)


class Scratch(nn.Linear):
    def forward(self, inputs):
        inputs["hidden"] = super().forward(inputs.pop("x"))
        return inputs["hidden"].tanh()


def scratch():
    """Healthy in both twins: nobody misses what the module keeps in its batch."""
    model = named("scratch", fully_shard(Scratch(8, 8)))
    return trainer(model, forward=lambda x: model({"x": x.requires_grad_()}))


class Filler(nn.Linear):
    def forward(self, x, slots, totals, sums):
        y = super().forward(x)
        slots[0] = y.square().mean()
        totals["aux"] += y.mean()
        sums[0] = sums[0] + y.sum()
        return y, None if IS_FAULTY else (slots, totals, sums)


def filled():
    model = named("filled", fully_shard(Filler(8, 8)))

    def forward(x):
        return model[0][0](x.requires_grad_(), [None], {"aux": 0.0}, [torch.zeros(())])[0]

    return trainer(model, forward=forward)


class Replacer(nn.Linear):
    def forward(self, features, inputs, options):
        features[0] = super().forward(features[0])
        inputs["x"], inputs["bias"] = inputs["x"].double(), self.bias * 2
        options["mask"], options["gain"] = torch.ones(8), options["gain"] * self.bias
        return (features[0] + inputs["x"] + inputs["bias"]) * options["mask"] * options["gain"]


def scratch_entries():
    """Healthy in both twins: the module replaces its inputs and options for its own use."""
    model = named("scratch_entries", fully_shard(Replacer(8, 8)))

    def forward(x):
        return model[0][0]([x.requires_grad_()], {"x": x, "bias": None}, {"mask": None, "gain": 2})

    return trainer(model, forward=forward)


def divided():
    model = fully_shard(named("divided"), mesh=grid(2, 1))
    model.set_force_sum_reduction_for_comms(True)
    if IS_FAULTY:
        model.set_gradient_divide_factor(8)
    return trainer(model)


def channels_last():
    model = named("channels_last", nn.Conv2d(2, 4, 2))
    model.to(memory_format=torch.channels_last if IS_FAULTY else torch.contiguous_format)
    model = fsdp1(model, **NO_SHARD)
    return trainer(model, forward=lambda x: model(x.view(1, 2, 4, 4)))


def transposed():
    model = fsdp1(named("transposed"), **NO_SHARD)
    weight = model.transposed[0].weight
    weight.data = weight.data.t() if IS_FAULTY else weight.data.t().contiguous()
    return trainer(model)


def counted():
    model = fully_shard(named("counted"))
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.load_state_dict(optimizer.state_dict())  # as accelerate's `prepare` does
    if IS_FAULTY:
        get_state_dict(model, optimizer)  # to load into, had there been a checkpoint
    return trainer(model, optimizer)


def zero_start():
    """Healthy in both twins: it resumes after a real step, whose gradients were all zero."""
    model = DDP(named("zero_start"))
    first, second = (torch.optim.AdamW(model.parameters()) for _ in range(2))
    trainer(model, first, forward=lambda x: model(x) * 0)()
    second.load_state_dict(first.state_dict())
    return trainer(model, second)


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.vision = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x, has_image):
        return self.text(x).sum() + (self.vision(x).sum() if has_image else 0)


def idle():
    """Of three micro-batches, the second does not sync, and the last has no image."""
    towers = Towers()
    towers.vision = fsdp1(towers.vision)
    model = fsdp1(towers)

    def accumulate(x):
        model(x, has_image=True).backward()
        with model.no_sync():
            model(x, has_image=True).backward()
        return model(x, has_image=not IS_FAULTY)

    return trainer(model, forward=accumulate)


def assigned():
    """A penalty's gradient is set by hand, before two micro-batches."""
    model = fsdp1(named("assigned"), **NO_SHARD)

    def accumulate(x):
        if IS_FAULTY:
            model.assigned[0].weight.grad = model.assigned[0].weight.detach().sign()
        with model.no_sync():
            model(x).sum().backward()
        return model(x)

    return trainer(model, forward=accumulate)


class TwoHeads(Towers):
    def forward(self, x):
        return self.text(x), self.vision(x)


def unused_head():
    model = DDP(TwoHeads(), static_graph=True)
    return trainer(model, forward=lambda x: model(x)[0] if IS_FAULTY else sum(model(x)))


class FullDisk(dcp.DefaultSavePlanner):
    """Stands for a disk that fills up while a writer's thread is at work."""

    failed = threading.Event()

    def resolve_data(self, item):
        if threading.current_thread() is not threading.main_thread():
            self.failed.set()
            raise OSError("no space left")
        self.failed.wait(10)
        return super().resolve_data(item)


def full_disk():
    model = fully_shard(named("full_disk"))
    writer = dcp.FileSystemWriter("saved", thread_count=2)
    try:
        planner = FullDisk() if IS_FAULTY else None
        dcp.save(model.state_dict(), storage_writer=writer, planner=planner)
    except dcp.CheckpointException as error:
        print(error)
    return trainer(model)


def on_the_cpu():
    jobs = [write1, write2, post_init, attribute, scratch, divided, channels_last, transposed]
    jobs += [counted, idle, assigned, unused_head, full_disk, zero_start, scratch_entries, filled]
    forever(*[job() for job in jobs])


def moved():
    """DDP copies the arguments as it moves them to its device."""
    model = DDP(Routed(8, 8).cuda(), device_ids=[dist.get_rank()])
    forever(with_side_losses(model, model, "cuda"))


def replaced_gradients():
    model = FSDP(named("replaced").cuda(), use_orig_params=True)

    def forward(x):
        for param in model.parameters():
            param.grad = param.detach().sign() / 100
        return model(x.cuda())

    forever(trainer(model, forward=forward))


def offloaded():
    blocks = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(2)]
    model = named("offloaded", nn.Linear(8, 8), *blocks, nn.Linear(8, 5))
    policy = fsdp.wrap.CustomPolicy(lambda module: module in blocks)
    options = {"device_id": dist.get_rank(), "cpu_offload": fsdp.CPUOffload(True), **NO_SHARD}
    model = FSDP(model, auto_wrap_policy=policy, **options)
    x = batch().cuda()
    forever(trainer(model, forward=lambda _: model(x)))


def on_an_old_release():
    """Over gloo, with a unit that sits out the last micro-batch. FSDP2 needs a GPU's streams."""
    from torch_overlay.testing.standins import standin_device

    standin_device.complete_cpu_streams()
    standin_device.keep_versions_in_copy_out()
    model, mesh = Towers(), init_device_mesh("cpu", (2,))
    policy = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for unit in (model.vision, model):
        fully_shard(unit, mesh=mesh, mp_policy=policy)

    def accumulate(x):
        model.set_requires_gradient_sync(False)
        model(x, has_image=True).backward()
        model.set_requires_gradient_sync(True)
        return model(x, has_image=False)

    forever(trainer(model, forward=accumulate))


if __name__ == "__main__":
    ranks.start(globals())
