"""FSDP2 ends a unit's backward on time when its activations are in containers."""

import types

import pytest
import torch
from container_kinds import KINDS, needs_traversal
from container_models import is_unsharded
from torch import nn

from torch_overlay.testing.twins import BF16, WIDTH, assert_trains_alike, shard, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]


class Reader(nn.Linear):
    def __init__(self, read, finish, width):
        super().__init__(WIDTH, width)
        self.read, self.finish = read, finish

    def forward(self, state):
        return self.finish(super().forward(self.read(state)).tanh().mean(-1, keepdim=True))


class Feeder(nn.Module):
    """Its blocks differ in size, so that ranks which disagree on their order cannot pair up."""

    def __init__(self, pack, read, output="namespace", passes=1):
        super().__init__()
        self.pack, self.output, self.passes = pack, KINDS[output], passes
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Reader(read, self.output.pack, 2 * i + 2) for i in range(4))

    def forward(self, x):
        x = self.stem(x)
        for block in list(self.blocks) * self.passes:
            x = x + self.output.unpack(block(self.pack(x)))
        return x


def watch(layer, blocks):
    """Counts the blocks that are unsharded or unreduced when the gradient reaches the layer."""
    late = []

    def look(grad):
        late.append(sum(is_unsharded(each) or each.weight.grad is None for each in blocks))

    def hook(module, args, output):
        if output.requires_grad:
            output.grad_fn.register_prehook(look)  # after the hooks on the tensor

    layer.register_forward_hook(hook)
    return late


@pytest.mark.parametrize("evaluates", [False, True], ids=["train", "evaluate-first"])
@pytest.mark.parametrize("name", ["namespace", "user-dict"])
def test_ends_on_time(world, name, evaluates):
    kind = KINDS[name]
    model, reference = twin_models(
        lambda: Feeder(kind.pack, kind.unpack, name), device=world.device
    )
    late = watch(model.stem, model.blocks[1:])
    shard(model, world.mesh)
    if evaluates:
        with torch.no_grad():
            model(torch.ones(2, WIDTH, device=world.device))
        model.reshard()
    assert_trains_alike(model, reference, world, steps=2)
    assert late == [0, 0], f"{late} blocks were still unsharded or unreduced"


@pytest.mark.parametrize("name", ["dataclass", "namespace", "user-dict"])
def test_a_block_that_returns_a_tensor(world, name):
    kind = KINDS[name]
    model, reference = twin_models(
        lambda: Feeder(kind.pack, kind.unpack, "tensor"), device=world.device
    )
    late = watch(model.stem, model.blocks)
    assert_trains_alike(shard(model, world.mesh), reference, world, steps=2)
    assert late == [0, 0], f"{late} blocks were still unsharded or unreduced"


def test_blocks_that_run_twice(world):
    kind = KINDS["namespace"]
    model, reference = twin_models(
        lambda: Feeder(kind.pack, kind.unpack, passes=2), device=world.device
    )
    assert_trains_alike(shard(model, world.mesh), reference, world)


@pytest.mark.parametrize("output", ["tensor", "namespace"])
def test_only_some_ranks_read_the_input(world, output):
    def read(state):
        return state.value if state.is_read else state.value.detach()

    def pack(x):
        return types.SimpleNamespace(value=x * 2, is_read=reads[0])

    def loss(module, batch):
        reads[0] = bool(batch[0, 0] > 0)
        return module(batch).square().mean()

    def batch(generator):
        x = torch.randn(4, WIDTH, generator=generator)
        x[0, 0] = generator.initial_seed() % 2 - 0.5
        return x

    reads = [True]
    model, reference = twin_models(lambda: Feeder(pack, read, output), device=world.device)
    assert_trains_alike(shard(model, world.mesh), reference, world, batch=batch, loss=loss)


def test_autocast_reuses_the_casts_of_an_earlier_forward(world):
    """Their nodes are older than the forward that is trained, so their gradients come late."""

    def loss(module, batch):
        with torch.autocast(world.device.type, torch.bfloat16):
            target = module(batch).detach()
            return (module(batch * 2) - target).float().square().mean()

    if world.device.type not in ("cpu", "cuda"):
        pytest.skip("autocast keeps no casts for this device")
    kind = KINDS["namespace"]
    model, reference = twin_models(lambda: Feeder(kind.pack, kind.unpack), device=world.device)
    assert_trains_alike(shard(model, world.mesh), reference, world, loss=loss, tolerance=BF16)
