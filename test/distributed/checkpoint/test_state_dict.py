"""A resumed run equals one that never stopped, whichever parameters were frozen or unused."""

import copy
import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn, optim
from wrapper_kinds import wrap

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, twin_models

pytestmark = [
    releases.needs_release((2, 4), "the fixes for checkpoints do not apply"),
    pytest.mark.ranks(2),
]
needs_initial_state = releases.needs_release((2, 5), "the fixes for optimizer state do not apply")
if releases.RELEASE >= (2, 4):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import (
        StateDictOptions,
        get_model_state_dict,
        get_optimizer_state_dict,
        set_model_state_dict,
        set_optimizer_state_dict,
    )


class Wrapped(optim.Adam):
    """Stands for an optimizer from another package, which only a step can set up."""

    def step(self, closure=None):
        return super().step(closure)


OPTIMIZERS = {
    "AdamW": lambda params: optim.AdamW(params, lr=0.05),
    "Adam-decay": lambda params: optim.Adam(params, lr=0.05, weight_decay=0.1),
    "NAdam": lambda params: optim.NAdam(params, lr=0.05),
    "Rprop": lambda params: optim.Rprop(params, lr=0.05),
    "Adagrad": lambda params: optim.Adagrad(params, lr=0.05, initial_accumulator_value=0.1),
    "SGD": lambda params: optim.SGD(params, lr=0.05, momentum=0.9, weight_decay=0.1),
    "SGD-dampened": lambda params: optim.SGD(params, lr=0.05, momentum=0.9, dampening=0.5),
    "Wrapped": lambda params: Wrapped(params, lr=0.05, weight_decay=0.1),
}


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(nn.Linear(WIDTH, 5) for _ in range(2))

    def forward(self, x, uses_both):
        x = self.stem(x).tanh()
        return (self.blocks[0](x) + (self.blocks[1](x) if uses_both else 0)).square().mean()


class Run:
    """`plan` says what the second block does in each step: it is used, idle or frozen."""

    def __init__(self, world, wrapper, plan, optimizer="AdamW", seed=0):
        self.world, self.plan = world, plan
        self.model = twin_models(Branching, device=world.device, seed=seed)[0]
        if wrapper == "ddp":
            self.model = releases.wrap_ddp(self.model, world.device, find_unused_parameters=True)
        elif wrapper != "plain":
            self.model = wrap(wrapper, self.model, world)
        self.block = getattr(self.model, "module", self.model).blocks[1]
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())

    def prepare(self, step):
        self.block.requires_grad_(self.plan[step] != "f")

    def train(self, steps):
        for step in steps:
            self.prepare(step)
            x = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(step))
            self.model(x.to(self.world.device), self.plan[step] == "u").backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return self

    def state(self, **options):
        options = StateDictOptions(**options)
        return {
            "model": get_model_state_dict(self.model, options=options),
            "optimizer": get_optimizer_state_dict(self.model, self.optimizer, options=options),
        }

    def set(self, state, **options):
        options = StateDictOptions(**options)
        set_model_state_dict(self.model, state["model"], options=options)
        set_optimizer_state_dict(self.model, self.optimizer, state["optimizer"], options=options)

    def load(self, folder, **options):
        dcp.load(state := self.state(**options), checkpoint_id=folder)
        self.set(state, **options)

    def assert_like(self, other):
        try:
            twins.assert_same_parameters(self.model, other.model, twins.Tolerance(1e-4, 1e-5))
        except AssertionError as error:
            raise AssertionError(f"it differs from the run that never stopped: {error}") from None


@needs_initial_state
@pytest.mark.parametrize(
    ("optimizer", "wrapper"),
    [("AdamW", "fsdp2"), ("AdamW", "fsdp1-orig-params"), ("SGD-dampened", "fsdp2")]
    + [(name, "plain") for name in OPTIMIZERS],
)
def test_state_dict_before_the_first_step(world, optimizer, wrapper):
    run = Run(world, wrapper, "uuu", optimizer)
    run.state()
    run.train(range(3)).assert_like(Run(world, "plain", "uuu", optimizer).train(range(3)))


# The checkpoint is taken after as many steps as stand before the bar.
PLANS = {"unstepped": "|uuu", "unused": "ii|uu", "frozen": "ff|uu", "paused": "uf|fuu"}
WAYS = {
    "dcp": {},
    "flattened": {"flatten_optimizer_state_dict": True},
    "direct": {},
    "full": {"full_state_dict": True},
    "broadcast": {"full_state_dict": True, "broadcast_from_rank0": True},
}
SETUPS = [("fsdp2", way) for way in ("dcp", "flattened", "full", "broadcast")]
SETUPS += [("fsdp1-orig-params", "dcp"), ("ddp", "dcp"), ("plain", "direct")]


def assert_resumes(world, folder, plan, wrapper, way, optimizer="AdamW"):
    stop, plan, options = plan.index("|"), plan.replace("|", ""), WAYS[way]
    first = Run(world, wrapper, plan, optimizer).train(range(stop))
    resumed = Run(world, wrapper, plan, optimizer, seed=1)
    resumed.prepare(max(stop - 1, 0))
    if way in ("dcp", "flattened"):
        dcp.save(first.state(**options), checkpoint_id=folder)
        resumed.load(folder, **options)
    elif way == "broadcast":
        state = copy.deepcopy(first.state(full_state_dict=True))
        resumed.set(state if world.rank == 0 else {"model": {}, "optimizer": {}}, **options)
    else:
        resumed.set(copy.deepcopy(first.state(**options)), **options)
    unbroken = Run(world, "plain", plan, optimizer).train(range(len(plan)))
    for run in (first, resumed):
        run.train(range(stop, len(plan))).assert_like(unbroken)


@needs_initial_state
@pytest.mark.parametrize(("wrapper", "way"), SETUPS)
@pytest.mark.parametrize("plan", PLANS)
def test_resume(world, tmp_path, plan, wrapper, way):
    assert_resumes(world, tmp_path, PLANS[plan], wrapper, way)


@needs_initial_state
@pytest.mark.parametrize("optimizer", ["NAdam", "Adagrad", "SGD", "SGD-dampened", "Wrapped"])
def test_resume_of_other_optimizers(world, tmp_path, optimizer):
    assert_resumes(world, tmp_path / "paused", PLANS["paused"], "plain", "dcp", optimizer)
    assert_resumes(world, tmp_path, PLANS["unused"], "plain", "dcp", optimizer)


def save_without(run, folder, name, **options):
    """As stock torch saves a run in which that part has had no gradient."""
    state = run.state(**options)
    entries = state["optimizer"].get("state", state["optimizer"])
    for key in [key for key in entries if key.removeprefix("state.").startswith(name)]:
        del entries[key]
    dcp.save(state, checkpoint_id=folder)


@needs_initial_state
@pytest.mark.parametrize(
    ("way", "optimizer"), [("dcp", "AdamW"), ("flattened", "AdamW"), ("dcp", "SGD")]
)
def test_checkpoint_without_state_for_a_parameter(world, tmp_path, way, optimizer):
    first = Run(world, "fsdp2", "iiuu", optimizer).train(range(2))
    save_without(first, tmp_path, "blocks.1", **WAYS[way])
    resumed = Run(world, "fsdp2", "iiuu", optimizer, seed=1)
    resumed.load(tmp_path, **WAYS[way])
    unbroken = Run(world, "plain", "iiuu", optimizer).train(range(4))
    resumed.train(range(2, 4)).assert_like(unbroken)


@needs_initial_state
@pytest.mark.parametrize("damage", ["part-of-a-state", "renamed", "stepped-since"])
def test_still_refused(world, tmp_path, damage):
    state = {"optimizer": Run(world, "plain", "u").train(range(1)).state()["optimizer"]}
    entries = state["optimizer"]["state"]
    if damage == "part-of-a-state":
        del entries["stem.bias"]["exp_avg"]
    elif damage == "renamed":
        entries["root.bias"] = entries.pop("stem.bias")
    else:
        del entries["stem.bias"]
    dcp.save(state, checkpoint_id=tmp_path)
    later = Run(world, "plain", "u").train(range(damage == "stepped-since"))
    with pytest.raises(dcp.CheckpointException, match="Missing key.*stem.bias"):
        dcp.load({"optimizer": later.state()["optimizer"]}, checkpoint_id=tmp_path)


@needs_initial_state
@pytest.mark.parametrize("when", ["unused", "gradients-before-the-first-step"])
def test_every_trainable_parameter_has_state(world, when):
    run = Run(world, "fsdp2", "i").train(range(when == "unused"))
    run.model(torch.ones(1, WIDTH, device=world.device), False).backward()
    grad, held = run.model.stem.weight.grad, set(run.optimizer.state)
    entries = run.state()["optimizer"]["state"]
    for name, _ in run.model.named_parameters():
        assert name in entries, f"{name} has no state"
    assert run.model.stem.weight.grad is grad and set(run.optimizer.state) == held


@needs_initial_state
def test_stock_habits_of_a_load(world, tmp_path):
    """It fills a new optimizer in place, and makes no state for what was always frozen."""
    first, resumed = (Run(world, "fsdp2", "ff") for _ in range(2))
    dcp.save(first.train(range(2)).state(), checkpoint_id=tmp_path)
    resumed.prepare(0)
    dcp.load(state := resumed.state(), checkpoint_id=tmp_path)
    assert [each["step"].item() for each in resumed.optimizer.state.values()] == [2] * 4
    resumed.set(state)
    assert len(resumed.optimizer.state) == 4 and not resumed.block.weight.requires_grad


def fsdp1_on(world, group, seed=0):
    model = twin_models(device=world.device, seed=seed)[0]
    model = twins.shard_fsdp1(model, world.device, process_group=group, use_orig_params=True)
    optimizer = OPTIMIZERS["AdamW"](model.parameters())
    model(torch.ones(1, WIDTH, device=world.device)).square().sum().backward()
    optimizer.step()
    return model, optimizer


def assert_same_state(optimizer, other):
    torch.testing.assert_close(optimizer.state_dict()["state"], other.state_dict()["state"])


@pytest.mark.ranks(3)
def test_fsdp1_on_two_of_three_ranks(world, monkeypatch):
    group = dist.new_group([0, 1])
    if world.rank == 2:
        return
    for name in ("all_gather_object", "all_reduce", "barrier"):

        def checked(*args, real=getattr(dist, name), **kwargs):  # noqa: B008
            is_ours = group in (*args[-1:], kwargs.get("group"))
            assert is_ours, "it asked the ranks outside of the group, and would hang"
            return real(*args, **kwargs)

        monkeypatch.setattr(dist, name, checked)
    first, second = fsdp1_on(world, group), fsdp1_on(world, group, seed=1)
    set_optimizer_state_dict(*second, get_optimizer_state_dict(*first))
    assert_same_state(first[1], second[1])


@pytest.mark.ranks(4)
def test_fsdp1_on_each_pair_loads_from_rank_0(world):
    group, _ = dist.new_subgroups(2)
    first, second = fsdp1_on(world, group), fsdp1_on(world, group, seed=1)
    state = get_optimizer_state_dict(*first, options=StateDictOptions(full_state_dict=True))
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_optimizer_state_dict(*second, state if world.rank == 0 else {}, options=options)
    assert_same_state(first[1], second[1])


def test_flattened_with_tied_weights(world):
    runs = [Run(world, "plain", "uu", seed=seed) for seed in (0, 1)]
    for run in runs:
        run.model.blocks[1].weight = run.model.blocks[0].weight
        run.optimizer = OPTIMIZERS["AdamW"](run.model.parameters())
    runs[1].set(copy.deepcopy(runs[0].train([0]).state(**WAYS["flattened"])), **WAYS["flattened"])
    runs[1].train([1]).assert_like(runs[0].train([1]))


# Each letter is a parameter group: the stem, the blocks, or an empty one.
GROUPS = {"first": "esb", "two": "sebe", "last": "sbe"}


def grouped(world, wrapper, layout, seed=0):
    run = Run(world, wrapper, "uu", seed=seed)
    parts = {"s": run.model.stem, "b": run.model.blocks, "e": nn.Identity()}
    groups = [
        {"params": list(parts[letter].parameters()), "lr": 0.01 * (1 + at + seed)}
        for at, letter in enumerate(GROUPS[layout])
    ]
    run.optimizer = optim.AdamW(groups)
    return run


@pytest.mark.parametrize(
    ("wrapper", "way"), [("plain", "direct"), ("plain", "flattened"), ("fsdp2", "dcp")]
)
@pytest.mark.parametrize("layout", GROUPS)
def test_empty_group(world, tmp_path, layout, wrapper, way):
    first, resumed = grouped(world, wrapper, layout).train([0]), grouped(world, wrapper, layout, 1)
    if way == "dcp":
        dcp.save(first.state(), checkpoint_id=tmp_path)
        resumed.load(tmp_path)
    else:
        resumed.set(copy.deepcopy(first.state(**WAYS[way])), **WAYS[way])
    resumed.train([1]).assert_like(first.train([1]))
    if way != "flattened":  # which files a group's settings under its parameters' names
        rates = [[group["lr"] for group in run.optimizer.param_groups] for run in (first, resumed)]
        assert rates[0] == rates[1]


@pytest.mark.parametrize("way", ["direct", "flattened"])
def test_non_strict_optimizer(world, way):
    first, resumed = Run(world, "plain", "iu").train([0]), Run(world, "plain", "iu", seed=1)
    state = copy.deepcopy(first.state(**WAYS[way]))
    entries = state["optimizer"].get("state", state["optimizer"])
    for key in [key for key in entries if key.removeprefix("state.").startswith("blocks.1")]:
        del entries[key]
    resumed.set(state, strict=False, **WAYS[way])
    resumed.train([1]).assert_like(first.train([1]))


def test_non_strict_model(world):
    model = Run(world, "ddp", "u").model
    state = {"stem.bias": torch.ones(WIDTH)}
    result = set_model_state_dict(model, state, options=StateDictOptions(strict=False))
    assert len(result.missing_keys) == 5 and model.module.stem.bias.tolist() == [1] * WIDTH


def test_model_is_freed(world):
    model = Branching()
    assert get_model_state_dict(model).keys() == model.state_dict().keys()
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None, "the model is still alive"
