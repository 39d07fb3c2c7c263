"""Ways to train under FSDP2 that any model should survive.

Each takes the world, a function that builds the plain model, and one that prepares that model
for sharding, say by turning its weights into a subclass. The model has ``blocks`` to wrap, a
``head``, and a first block whose first layer has the head's shape.
"""

import dataclasses

import pytest
import torch
import torch.distributed as dist

from torch_overlay.testing import releases
from torch_overlay.testing.twins import (
    BF16,
    assert_same_parameters,
    assert_trains_alike,
    shard,
    shard_fsdp1,
    twin_models,
)


def hsdp(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    shard(prepare(model), releases.make_mesh(world.device.type, (2, 2), ("replicate", "shard")))
    assert_trains_alike(model, reference, world, steps=2)


def accumulation(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    shard(prepare(model), world.mesh)
    assert_trains_alike(model, reference, world, steps=2, micro_batches=2)


def no_sync(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    shard(prepare(model), world.mesh)
    assert_trains_alike(model, reference, world, steps=2, micro_batches=3, sync_last_only=True)


def mixed_precision(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    policy = releases.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    shard(prepare(model), world.mesh, mp_policy=policy)
    assert_trains_alike(model, reference, world, steps=2, tolerance=BF16)


def cpu_offload(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    policy = releases.CPUOffloadPolicy(pin_memory=world.device.type != "cpu")
    shard(prepare(model), world.mesh, offload_policy=policy)
    assert_trains_alike(model, reference, world, steps=2)


def tied_weights(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    for each in (model, reference):
        each.head.weight = each.blocks[0][0].weight
    shard(prepare(model), world.mesh, units=model.blocks[1:])
    assert_trains_alike(model, reference, world, steps=2)
    assert model.head.weight is model.blocks[0][0].weight


def frozen_parameters(world, build, prepare):
    model, reference = twin_models(build, device=world.device)
    for each in (model, reference):
        each.blocks[1].requires_grad_(False)
        each.head.weight.requires_grad_(False)
    shard(prepare(model), world.mesh)
    assert_trains_alike(model, reference, world, steps=2)
    assert model.head.weight.grad is None


def resume_on_fewer_ranks(world, build, prepare, folder):
    """Train on three ranks, save, load on two into a model with other weights, and train on."""
    model, reference = twin_models(build, device=world.device)
    shard(prepare(model), world.mesh)
    assert_trains_alike(model, reference, world, steps=1)
    releases.save_checkpoint(model.state_dict(), folder)

    mesh = type(world.mesh)(world.device.type, [0, 1])
    if world.rank < 2:
        model, _ = twin_models(build, device=world.device, seed=1)
        state = shard(prepare(model), mesh).state_dict()
        releases.load_checkpoint(state, folder)
        model.load_state_dict(state)
        assert_same_parameters(model, reference)
        assert_trains_alike(model, reference, dataclasses.replace(world, size=2), steps=2)
    dist.barrier()


def shard_fsdp1_hybrid(model, world):
    """FSDP1 on four ranks: two replicas, each sharded over two."""
    shard_groups = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
    replica_groups = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
    return shard_fsdp1(
        model,
        world.device,
        sharding_strategy=releases.ShardingStrategy.HYBRID_SHARD,
        process_group=(shard_groups[world.rank // 2], replica_groups[world.rank % 2]),
    )


def _setup(function, ranks=2, *marks):
    return pytest.param(function, id=function.__name__, marks=[pytest.mark.ranks(ranks), *marks])


SETUPS = [
    _setup(hsdp, 4, releases.needs_fsdp2_hsdp),
    _setup(accumulation),
    _setup(no_sync),
    _setup(mixed_precision),
    _setup(cpu_offload, 2, releases.needs(releases.CPUOffloadPolicy is not None, "FSDP2 offload")),
    _setup(tied_weights),
    _setup(frozen_parameters),
]
