"""FSDP2 ends a unit's backward on time when its inputs are in containers that it does not copy."""

import types

import pytest
import torch
from container_kinds import KINDS, needs_traversal
from container_models import is_unsharded
from torch import nn

from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]


class Reader(nn.Linear):
    def __init__(self, read, width=WIDTH):
        super().__init__(WIDTH, width)
        self.read = read

    def forward(self, state):
        return super().forward(self.read(state)).tanh().mean(-1, keepdim=True)


class Feeder(nn.Module):
    """Its blocks differ in size, so that ranks which disagree on their order cannot pair up."""

    def __init__(self, pack, read, passes=1):
        super().__init__()
        self.pack, self.passes = pack, passes
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Reader(read, 2 * index + 2) for index in range(4))

    def forward(self, x):
        x = self.stem(x)
        for block in list(self.blocks) * self.passes:
            x = x + block(self.pack(x))
        return x


@pytest.mark.parametrize("kind", ["namespace", "user-dict"])
def test_ends_on_time(world, kind):
    kind = KINDS[kind]
    model, reference = twin_models(lambda: Feeder(kind.pack, kind.unpack), device=world.device)
    late = []

    def look(grad):
        late.append(sum(is_unsharded(each) or each.weight.grad is None for each in model.blocks))

    model.stem.register_forward_hook(lambda _, args, output: output.register_hook(look) and None)
    assert_trains_alike(shard(model, world.mesh), reference, world, steps=2)
    assert late == [0, 0], f"{late} blocks were still unsharded or unreduced"


def test_blocks_that_run_twice(world):
    kind = KINDS["namespace"]
    model, reference = twin_models(lambda: Feeder(kind.pack, kind.unpack, 2), device=world.device)
    assert_trains_alike(shard(model, world.mesh), reference, world)


def test_only_some_ranks_read_the_input(world):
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
    model, reference = twin_models(lambda: Feeder(pack, read), device=world.device)
    assert_trains_alike(shard(model, world.mesh), reference, world, batch=batch, loss=loss)
