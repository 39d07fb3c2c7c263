"""Containers and a shared store, under the set-ups of real training."""

import collections
import functools

import pytest
from container_kinds import KINDS, needs_traversal
from torch import nn
from training_setups import SETUPS, resume_on_fewer_ranks, shard_fsdp1_hybrid

from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard_fsdp1, twin_models

pytestmark = needs_traversal


class Layer(nn.Sequential):
    def __init__(self, kind):
        super().__init__(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
        self.kind = kind

    def forward(self, state, keys):
        x = self.kind.unpack(state)
        output = self[0](x).tanh() + sum(keys)
        keys.append(self[1](x).tanh())
        return self.kind.pack(output)


class Decoder(nn.Module):
    """Its blocks pass a container along, and each adds a key to a store that the rest read."""

    def __init__(self, kind):
        super().__init__()
        self.kind = KINDS[kind]
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Layer(self.kind) for _ in range(3))
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        state, keys = self.kind.pack(self.stem(x)), collections.UserList()
        for block in self.blocks:
            state = block(state, keys=keys)
        return self.head(self.kind.unpack(state) + keys[-1])


build = functools.partial(Decoder, "late-attribute")


@pytest.mark.parametrize("setup", SETUPS)
def test_fsdp2(world, setup):
    setup(world, build, lambda model: model)


@pytest.mark.ranks(3)
def test_fsdp2_resume_on_fewer_ranks(world, tmp_path):
    resume_on_fewer_ranks(world, build, lambda model: model, tmp_path)


@pytest.mark.ranks(4)
def test_fsdp1_hsdp(world):
    model, reference = twin_models(build, device=world.device)
    model = shard_fsdp1_hybrid(model, world)
    assert_trains_alike(model, reference, world, steps=2)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("no_sync", [False, True], ids=["sync", "no_sync"])
def test_fsdp1_accumulation(world, no_sync):
    model, reference = twin_models(build, device=world.device)
    model = shard_fsdp1(model, world.device)
    assert_trains_alike(model, reference, world, steps=2, micro_batches=2, sync_last_only=no_sync)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp1_tied_and_frozen(world, use_orig_params):
    model, reference = twin_models(build, device=world.device)
    for each in (model, reference):
        each.head.weight = each.blocks[0][0].weight
        each.blocks[1].requires_grad_(False)
    model = shard_fsdp1(model, world.device, model.blocks[1:], use_orig_params=use_orig_params)
    assert_trains_alike(model, reference, world, steps=2)
