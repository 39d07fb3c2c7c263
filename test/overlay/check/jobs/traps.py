"""Jobs with a silent fault, each of which has a healthy twin. See `ranks` for the command line.

`side_by_side` trains many small models in one job. Each one's names begin with its function's.
"""

import contextlib
import copy
import itertools
import os
from collections import deque
from dataclasses import dataclass

import numpy as np
import ranks
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.distributed.nn
from ranks import IS_FAULTY
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


def named(name, *layers):
    model = nn.Sequential()
    model.add_module(name, nn.Sequential(*layers or (nn.Linear(8, 8), nn.Linear(8, 8))))
    return model


def batch():
    generator = torch.Generator().manual_seed(dist.get_rank())
    return torch.randn(4, 8, generator=generator)


def fsdp1(model, **options):
    return fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu"), **options)


def grid(*shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))


def trainer(model, optimizer=None, forward=None, after=lambda: None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        (forward or model)(batch()).square().mean().backward()
        optimizer.step()
        after()

    return step


def forever(*steps):
    for step in itertools.cycle(steps):
        step()


def seeds():
    torch.manual_seed(dist.get_rank() * IS_FAULTY)
    model = named("seeds")
    model.seeds[1].requires_grad_(False)
    return trainer(
        fully_shard(model, mesh=grid(2, 2)), torch.optim.SGD(model.seeds[0].parameters())
    )


def bypassed():
    model = DDP(named("bypassed"))
    return trainer(model, forward=model.module if IS_FAULTY else model)


def rates():
    model = DDP(named("rates"))
    rate = 0.1 + 0.1 * dist.get_rank() * IS_FAULTY
    return trainer(model, torch.optim.SGD(model.parameters(), rate))


def statistics():
    model = named("statistics", nn.Linear(8, 8), nn.BatchNorm1d(8))
    return trainer(fully_shard(model) if IS_FAULTY else DDP(model))


def synced(name="synced", prepare=lambda model: None):
    """Healthy in both twins: the buffers are apart at each step, and together before their use."""
    model = fully_shard(named(name, nn.Linear(8, 8), nn.BatchNorm1d(8)))
    prepare(model)

    def sync():
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)

    return trainer(model, after=sync)


def _tied(name):
    model = named(name, nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))
    model[0][1].weight = model[0][0].weight
    return model


def meta_ties():
    with torch.device("meta") if IS_FAULTY else contextlib.nullcontext():
        model = _tied("meta_ties")
    return trainer(fsdp1(model, use_orig_params=True))


def replaced_ties():
    """As accelerate's `init_empty_weights` does, each new parameter is swapped for a meta one."""
    model = named("replaced_ties", nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))
    for layer in model[0] if IS_FAULTY else ():
        layer.register_parameter("weight", layer.weight)
        layer._parameters["weight"] = nn.Parameter(layer.weight.to("meta"))
    model[0][0].weight = model[0][1].weight
    return trainer(fsdp1(model, use_orig_params=True))


def emptied_ties():
    with torch.device("meta"):
        model = _tied("emptied_ties")
    for param in model.to_empty(device="cpu").parameters():
        nn.init.normal_(param)
    if not IS_FAULTY:
        model[0][1].weight = model[0][0].weight
    return trainer(fsdp1(model))


def restored_ties():
    with torch.device("meta"):
        model = _tied("restored_ties")
    for param in model.to_empty(device="cpu").parameters():
        nn.init.normal_(param)
    model[0][1].weight = model[0][0].weight
    if IS_FAULTY:
        fully_shard(model[0][0])
    return trainer(fully_shard(model))


def untied_on_meta():
    with torch.device("meta"):
        model = _tied("untied_on_meta")
        model[0][1].weight = nn.Parameter(torch.empty(8, 8))
    for param in model.to_empty(device="cpu").parameters():
        nn.init.normal_(param)
    return trainer(DDP(model))


def unit_ties():
    model = _tied("unit_ties")
    if IS_FAULTY:
        fully_shard(model[0][0])
    return trainer(fully_shard(model))


def drawn():
    with torch.device("meta"):
        model = fully_shard(named("drawn", nn.Linear(8, 8, bias=False), nn.LayerNorm(8)))
    model.to_empty(device="cpu")
    torch.manual_seed(0 if IS_FAULTY else dist.get_rank())
    for layer in model.drawn:
        layer.reset_parameters()
    return trainer(model)


def _early(model, shard):
    optimizer = torch.optim.AdamW(model.parameters()) if IS_FAULTY else None
    return trainer(shard(model), optimizer)


def early2():
    return _early(named("early2"), fully_shard)


def early1():
    return _early(named("early1"), fsdp1)


def held():
    model = fully_shard(named("held"))
    model.set_requires_gradient_sync(not IS_FAULTY)
    return trainer(model)


@dataclass
class Output:
    value: torch.Tensor


class Boxing(nn.Module):
    def forward(self, x):
        return Output(x)


def static():
    model = DDP(named("static", nn.Linear(8, 8), Boxing()), static_graph=IS_FAULTY)
    return trainer(model, forward=lambda x: model(x).value)


class AsCompiled(nn.Sequential):
    """Has the keys that torch.compile gives, without its cost."""

    def __init__(self, module):
        super().__init__()
        self._orig_mod = module


def checkpoints():
    model = DDP(named("checkpoints", nn.Linear(8, 8), AsCompiled(nn.BatchNorm1d(8))))
    key = "rng" if IS_FAULTY else f"rng_{dist.get_rank()}"
    seed = dist.get_rank() * IS_FAULTY
    objects = {
        "torch": torch.Generator().manual_seed(seed),
        "numpy": np.random.default_rng(seed),
        "legacy": np.random.RandomState(seed),
        "queue": deque([seed]),
    }
    parts = {name: named(name).state_dict() for name in ("model", "ema")}
    dcp.save({"app": parts | {"epoch": 1}}, checkpoint_id="pretrained")
    dcp.load({"app": {"model": parts["model"]}}, checkpoint_id="pretrained")

    def save_and_load():
        own = torch.Generator().manual_seed(dist.get_rank()).get_state()
        state = {"model": model.state_dict(), key: own, "progress": {"epoch": 1, "best": 0.5}}
        dcp.save(state | {"optimizer": {"rate": 1.0}, "objects": objects}, checkpoint_id="saved")
        state["progress"] = {"epoch": 0} if IS_FAULTY else {"epoch": 0, "best": None}
        dcp.load(state, checkpoint_id="saved")

    return trainer(model, after=save_and_load)


def meant():
    """Healthy in both twins: an untied weight, a table of equal rows, and an update by hand."""
    model = _tied("meant").append(nn.Linear(8, 8, bias=False))
    model[0][1].weight = nn.Parameter(model[0][0].weight.detach().clone())
    model[1].weight.data = torch.arange(8.0).repeat(8, 1)
    weight = fully_shard(model)[0][0].weight

    @torch.no_grad()
    def update():
        weight.sub_(weight.grad, alpha=1e-3)

    return trainer(model, torch.optim.SGD(list(model.parameters())[1:]), after=update)


def outside():
    """A head with a seed of its own on each rank, beside a wrapped backbone."""
    backbone = DDP(named("backbone"))
    torch.manual_seed(dist.get_rank())
    head = named("outside", nn.Linear(8, 8))
    head = head if IS_FAULTY else DDP(head)
    optimizer = torch.optim.SGD([*backbone.parameters(), *head.parameters()])
    return trainer(None, optimizer, forward=lambda x: head(backbone(x)))


def standalone():
    """Healthy in both twins: a parameter in no module is no master copy of the others."""
    scale = nn.Parameter(torch.ones(()))
    scale.register_post_accumulate_grad_hook(lambda param: dist.all_reduce(param.grad))
    return trainer(None, torch.optim.SGD([scale]), forward=lambda x: x * scale)


class Centered(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(8))

    def forward(self, x):
        return x - self.mean


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cached", torch.zeros(0), persistent=False)

    def forward(self, x):
        if len(x) > len(self.cached):
            self.cached = torch.arange(len(x)).cos()
        return x * self.cached[: len(x), None]


def unusual():
    """Healthy in both twins: a scripted module, a cache that grows, and shards of one row."""
    table = nn.Linear(8, dist.get_world_size(), bias=False)
    table.weight.data[1:] = table.weight.data[0]
    model = fully_shard(named("unusual", torch.jit.script(Centered()), Rotary(), table))
    return trainer(model, forward=lambda x: model(x[: dist.get_rank() + 1]))


def cut_off():
    """No input of the checkpoint needs a gradient, so the reentrant kind gives none."""
    model = fully_shard(named("cut_off"))
    first, second = model.cut_off
    first.forward = lambda x: checkpoint(nn.Linear.forward, first, x, use_reentrant=IS_FAULTY)
    second.bias.requires_grad_(False)
    return trainer(model)


class Operations(TorchDispatchMode):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


class Functions(TorchFunctionMode):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


def transformed():
    """Healthy in both twins: buffers are used under a transform, and under modes that count."""
    model = named("transformed", nn.Linear(8, 8), Centered(), Centered(), Centered())
    linear, first, second, third = model[0]

    def forward(x):
        x, _ = torch.func.jvp(first, (x,), (x,))
        x = torch.vmap(lambda mean: torch.func.functional_call(second, {"mean": mean}, x[0]))(x)
        seen = []
        with Operations(seen), Functions(seen):
            x = third(x)
        assert len(seen) == 2, seen  # one subtraction for each mode
        return linear(x)

    model.forward = forward
    return trainer(DDP(model, broadcast_buffers=False))


class Scratching(torch.optim.Optimizer):
    """Each parameter is updated by one rank, which overwrites its gradient."""

    def step(self, closure):
        closure()
        for owner, param in enumerate(self.param_groups[0]["params"]):
            if owner == dist.get_rank():
                param.data.sub_(param.grad.sign_(), alpha=self.defaults["lr"])
            dist.broadcast(param.data, owner)


def closure():
    """Healthy in both twins. The rate is zero, as when a warm-up begins."""
    model = DDP(named("closure", nn.Linear(8, 8)))
    optimizer = Scratching(model.parameters(), {"lr": 0.0})

    def step():
        optimizer.zero_grad()
        optimizer.step(lambda: model(batch()).square().mean().backward())

    return step


def listed():
    """Plain lists hide a parameter, and a head that is first used in the second step."""
    model, head, steps = named("listed"), named("late", nn.Linear(8, 8)), itertools.count()
    scales = [nn.Parameter(torch.ones(8))]
    model[0].scales = scales if IS_FAULTY else nn.ParameterList(scales)
    model[0].heads = [head] if IS_FAULTY else nn.ModuleList([head])
    model[0].aliases = list(model.parameters())

    def forward(x):
        x = model[0][1](model[0][0](x)) * scales[0]
        return head(x) if next(steps) else x

    model.forward = forward
    return trainer(DDP(model, find_unused_parameters=True))


def side_by_side():
    makers = [seeds, bypassed, rates, statistics, meta_ties, emptied_ties, unit_ties, drawn]
    steps = []
    makers += [early2, early1, held, static, checkpoints, meant, synced, transformed, closure]
    later = [outside, standalone, unusual, cut_off, replaced_ties, restored_ties, untied_on_meta]
    for make in [listed, *makers, *later]:
        torch.manual_seed(0)
        steps.append(make())
    forever(*steps)


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text = nn.Linear(8, 8), nn.Linear(8, 8)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))

    def forward(self, x, has_image=True, experts=(0, 1)):
        x = self.text(self.vision(x) if has_image else x)  # the line of the units
        return sum(self.experts[number](x) for number in experts)


def _skipping(model):
    """The second rank has no image from its second step on."""
    steps = itertools.count(1)

    def forward(x):
        return model(x, has_image=next(steps) == 1 or dist.get_rank() == 0 or not IS_FAULTY)

    return trainer(model, forward=forward)


def _units2():
    model = Routed()
    for unit in (model.vision, model.text, model):
        fully_shard(unit)
    return _skipping(model)


def _units1():
    return _skipping(fsdp1(Routed(), auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([nn.Linear])))


def _experts():
    model = fully_shard(Routed())
    own = [dist.get_rank() if IS_FAULTY else 0]
    return trainer(model, forward=lambda x: model(x, experts=own))


def skipped_unit():
    forever(_units2())


def skipped_unit1():
    forever(_units1())


def experts():
    forever(_experts())


def _two_models(wrap):
    models = [wrap(named("expert")) for _ in range(2)]
    optimizer = torch.optim.AdamW(nn.ModuleList(models).parameters())
    return trainer(None, optimizer, models[dist.get_rank() if IS_FAULTY else 0])


def two_models2():
    forever(_two_models(fully_shard))


def two_models1():
    forever(_two_models(fsdp1))


def two_replicated_models():
    forever(_two_models(DDP))


def routings():
    first = DDP(named("averaged"))
    if dist.get_rank() == 0:
        copy.deepcopy(first)
    forever(_units2(), _units1(), _experts(), *map(_two_models, (fully_shard, fsdp1, DDP)))


class Centred(nn.Module):
    """As with SyncBatchNorm, the ranks' gradients of the bias before it cancel."""

    def forward(self, x):
        mean = torch.distributed.nn.all_reduce(x.mean(0)) / dist.get_world_size()
        return (x - mean).tanh()


def stages():
    """A tied model is split by hand."""
    model = _tied("stages")
    del model[0][1 - dist.get_rank()]
    stage = pipelining.PipelineStage(model, dist.get_rank(), 2, torch.device("cpu"))
    schedule = pipelining.ScheduleGPipe(stage, 2, loss_fn=nn.MSELoss())
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        schedule.step(target=batch()) if dist.get_rank() else schedule.step(batch())
        optimizer.step()


def resuming_under_ddp():
    """The faulty twin forgets its schedule, which shows in the second step after the save."""
    model = DDP(named("ddp", nn.Linear(8, 64), Centred(), nn.Linear(64, 64), nn.Linear(64, 8)))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda number: number + 1)
    parts = {"model": model, "optimizer": optimizer} | ({} if IS_FAULTY else {"rate": schedule})
    if os.path.exists("latest.pt"):
        for name, state in torch.load("latest.pt").items():
            parts[name].load_state_dict(state)
    step = trainer(model, optimizer, after=schedule.step)
    for number in itertools.count(1):
        step()
        if number % 3 == 0 and dist.get_rank() == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()}, "latest.pt")
        dist.barrier()


def skipped_backward():
    model = DDP(named("ddp"))
    optimizer = torch.optim.SGD(model.parameters())
    for step in itertools.count(1):
        loss = model(batch()).sum()
        if (step, dist.get_rank()) != (3, 1):
            loss.backward()
        optimizer.step()


def resuming():
    """The faulty twin does not restore the random state that its dropout draws from."""
    model = named("resuming", nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8))
    model.load_state_dict({"pretrained_head.bias": torch.ones(8)}, strict=False)
    fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters())
    step, key = trainer(model, optimizer), f"rng_{dist.get_rank()}"

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, key: torch.get_rng_state()}

    if os.path.exists("latest/.metadata"):
        dcp.load(saved := state(), checkpoint_id="latest")
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
        # As in torchtitan, each part of a model is handed all that there is.
        parts = [named("first"), named("second")]
        everything = parts[0].state_dict() | parts[1].state_dict() | {"optimizer": optimizer}
        for part in parts:
            part.load_state_dict(everything, strict=False)
        if not IS_FAULTY:
            torch.set_rng_state(saved[key])
    for number in itertools.count(1):
        step()
        if number % 2 == 0:
            dcp.save(state(), checkpoint_id="latest")


def joined():
    """Healthy: the ranks have different numbers of batches."""
    model = DDP(named("joined"))
    step = trainer(model)
    with model.join():
        for _ in range(3 + dist.get_rank()):
            step()


def compiled():
    """Healthy, and traced by the compiler in several ways."""
    wrapped = torch.compile(DDP(named("outside")), backend="eager")
    inside = named("inside")
    inside[0].register_buffer("table", torch.ones(8))
    fully_shard(inside)
    inside[0].compile(backend="eager")
    parallel = named("parallel")
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    parallelize_module(parallel[0], init_device_mesh("cpu", (2,)), plan)
    whole = torch.compile(parallel, backend="aot_eager", fullgraph=True)
    x = torch.ones(4, 8)
    steps = [trainer(wrapped), trainer(inside), trainer(parallel, forward=lambda _: whole(x))]
    block = synced("block", lambda model: model[0].compile(backend="eager"))
    forever(*steps, block, synced("root", lambda model: model.compile(backend="eager")))


def racing():
    model, side = DDP(named("racing").cuda()), torch.cuda.Stream()
    optimizer = torch.optim.SGD(model.parameters())
    for step in itertools.count(1):
        with torch.cuda.stream(side):
            x = batch().cuda() * 2
        if step != 2 or not IS_FAULTY:
            torch.cuda.current_stream().wait_stream(side)
        model(x).sum().backward()
        optimizer.step()
        torch.cuda.synchronize()


if __name__ == "__main__":
    ranks.start(globals())
