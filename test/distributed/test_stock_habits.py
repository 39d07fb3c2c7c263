"""What programs rely on in stock torch. Every test here passes without any fix.

A fix that changes behaviour may break some of these habits, but only with its warning.
"""

import dataclasses
import warnings

import habit_jobs
import pytest
import torch
from container_kinds import KINDS, Plain, needs_traversal
from container_models import Relay, is_unsharded, relay_loss, shard_with
from container_stores import scripted
from habit_jobs import ones, unit
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, shard_fsdp1, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]
each_wrapper = pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2", "ddp"])


def assert_holds_or_warns(job, world, wrapper):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        held = job(world, wrapper)
    assert held or any("--exclude" in str(each.message) for each in caught)


@pytest.mark.parametrize("job", habit_jobs.UNDER_MIXED_PRECISION)
@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_under_mixed_precision(world, wrapper, job):
    assert_holds_or_warns(job, world, wrapper)


@pytest.mark.parametrize(
    "job", [habit_jobs.lengths_stay_on_the_cpu, habit_jobs.a_popped_entry_stays_with_the_caller]
)
@each_wrapper
def test_on_an_accelerator(world, wrapper, job):
    if world.device.type == "cpu":
        pytest.skip("nothing is moved without an accelerator")
    if releases.RELEASE >= (2, 14) and wrapper == "ddp" and "popped" in job.__name__:
        pytest.skip("from 2.14, DDP copies a container only to move something in it")
    assert_holds_or_warns(job, world, wrapper)


@pytest.mark.parametrize("records", [False, True], ids=["scaled", "shifted-by-a-parameter"])
@each_wrapper
def test_the_dataset_is_not_overwritten(world, wrapper, records):
    if wrapper == "ddp" and world.device.type == "cpu":
        pytest.skip("DDP neither moves nor casts without an accelerator")

    def script(linear, batch):
        return linear(batch["x"].add_(linear.bias) if records else batch["x"].div_(255))

    batch = {"x": (dataset := torch.full((2, WIDTH), 255.0))}
    unit(world, wrapper, script)(batch).sum().backward()
    assert batch["x"] is dataset and dataset.eq(255).all() and not dataset.requires_grad


def test_ddp_does_not_read_a_large_argument(world):
    if world.device.type != "cpu":
        pytest.skip("on an accelerator, DDP looks for tensors to move")
    assert habit_jobs.a_large_argument_is_not_read(world, "ddp")


def test_ddp_keeps_its_private_helpers(world):
    module = torch.nn.parallel.distributed
    leaves, spec, is_rref = module._tree_flatten_with_rref({"a": (1, [2])})
    assert leaves == [1, 2]
    assert isinstance(spec, torch.utils._pytree.TreeSpec)
    assert module._tree_unflatten_with_rref([3, 4], spec, is_rref) == {"a": (3, [4])}


class Conditioned(nn.Linear):
    def __init__(self, read):
        super().__init__(WIDTH, WIDTH)
        self.read = read

    def forward(self, *args):
        return super().forward(self.read(*args)).tanh()


class Towered(nn.Module):
    """Gives each block ``pack(activations, a tower's output, the batch)``."""

    def __init__(self, pack, read, depth):
        super().__init__()
        self.pack = pack
        self.stem, self.tower = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Conditioned(read) for _ in range(depth))

    def forward(self, x):
        hidden, image = self.stem(x), self.tower(x)
        for block in self.blocks:
            hidden = block(*self.pack(hidden, image, x))
        return hidden


def test_fsdp2_ranks_differ_in_reading_an_entry(world):
    def batch(generator):
        x = torch.randn(4, WIDTH, generator=generator)
        x[0, 0] = generator.initial_seed() % 2
        return x

    def build():
        return Towered(
            lambda hidden, image, x: (hidden, {"image": image}, bool(x[0, 0])),
            lambda hidden, extra, reads: hidden + extra["image"] if reads else hidden,
            depth=2,
        )

    model, reference = twin_models(build, device=world.device)
    assert_trains_alike(shard(model, world.mesh), reference, world, batch=batch)


def test_fsdp2_reshards_blocks_that_ignore_an_argument(world):
    model = Towered(lambda hidden, image, x: ([hidden], image), lambda held, _: held[0], depth=8)
    seen = []

    def look(grad):
        seen.append(sum(map(is_unsharded, model.blocks)))

    # The tower is older than every block, and so is reached after them all.
    model.tower.register_forward_hook(lambda _, args, output: output.register_hook(look) and None)
    model.blocks[1].register_forward_pre_hook(
        lambda _, args: args[0][0].register_hook(look) and None
    )
    shard(model.to(world.device), world.mesh)(ones(world)).sum().backward()
    assert max(seen) <= 2 and seen[-1] == 0


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2", "ddp-find-unused"])
def test_a_large_object_beside_the_loss_is_not_read(world, wrapper):
    assert_holds_or_warns(habit_jobs.a_large_output_is_not_read, world, wrapper)


@dataclasses.dataclass
class Policy:
    mean: torch.Tensor
    scale: torch.Tensor

    def __post_init__(self):
        self.distribution = torch.distributions.Normal(self.mean, self.scale)
        self.parts = [self.mean + 1, self.scale]


@releases.needs_release((2, 8), "FSDP2 does not cast the tensors in a dataclass")
def test_fsdp2_output_is_derived_again_after_its_cast(world):
    def script(linear, x):
        mean = linear(x)
        return mean, Policy(mean, mean.exp())

    policy = releases.MixedPrecisionPolicy(torch.bfloat16, output_dtype=torch.float32)
    model = shard(scripted(script).to(world.device), world.mesh, [], mp_policy=policy)
    _, output = model(ones(world))
    assert output.distribution.entropy().dtype == torch.float32
    assert [part.dtype for part in output.parts] == [torch.float32] * 2


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_an_argument_is_derived_again_after_its_cast(world, wrapper):
    if wrapper == "fsdp2" and releases.RELEASE < (2, 8):
        pytest.skip("FSDP2 does not cast the tensors in a dataclass")

    def script(linear, policy):
        return linear(policy.parts[0] + policy.distribution.entropy())

    output = unit(world, wrapper, script)(Policy(ones(world), ones(world)))
    assert output.dtype == torch.bfloat16


def collectives_of_a_step(model, world):
    with torch.profiler.profile() as profile:
        model(ones(world)).sum().backward()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    return [event.name for event in events if event.name.startswith("c10d::")]


class Passing(nn.Linear):
    def forward(self, x, context):
        return super().forward(x), context


class Carrying(nn.Module):
    """Hands a tower's output from block to block, and uses it at the end."""

    def __init__(self, is_returned):
        super().__init__()
        self.is_returned, self.tower = is_returned, nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Passing(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        context, x = Plain(image := self.tower(x)), self.tower(x)
        for block in self.blocks:
            x, _ = block(x, context if self.is_returned else None)
        return x + image


def test_fsdp2_sends_nothing_for_a_tensor_that_passes_through(world):
    models = (Carrying(is_returned).to(world.device) for is_returned in (True, False))
    carried, plain = (collectives_of_a_step(shard_with("fsdp2", m, world), world) for m in models)
    assert plain and carried == plain


def test_fsdp1_keeps_the_parameters_of_a_frozen_unsharded_block(world):
    kind = KINDS["namespace"]
    model, _ = twin_models(lambda: Relay(kind), device=world.device)
    model.blocks.requires_grad_(False)
    keys, strategy = list(model.state_dict()), releases.ShardingStrategy.NO_SHARD
    model = shard_fsdp1(model, world.device, sharding_strategy=strategy, use_orig_params=True)
    is_mended = releases.find("find_hidden_outputs", "torch.distributed._containers")
    if not is_mended:
        pytest.skip("on stock torch, a root that returns a namespace gets no hook")
    relay_loss(kind)(model, ones(world)).backward()
    assert len(list(model.parameters())) == len(keys)
    assert list(model.state_dict()) == keys
