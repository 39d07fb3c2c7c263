"""Ranks that use different parameters of one FSDP2 unit."""

import pytest
import torch
import torch.distributed as dist
from micro_batches import assert_accumulates_alike
from torch import nn
from unpaused_training import assert_runs_ahead_alike

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, shard, twin_models

pytestmark = [
    releases.needs_release((2, 6), "the fixes for unused parameters do not apply"),
    pytest.mark.ranks(2),
]


class Experts(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.gate = nn.Linear(WIDTH, WIDTH)
        self.frozen = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.experts = nn.ModuleList(nn.Linear(WIDTH, width) for width in widths)

    def forward(self, x, index):
        return self.experts[index](self.frozen(self.gate(x))).tanh()


class Routed(nn.Module):
    def __init__(self, widths=(WIDTH, WIDTH)):
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList([Experts(widths)])

    def forward(self, x, index):
        return self.blocks[0](self.stem(x), index).float().square().mean()


def by_rank(model, x, rank):
    return model(x, rank % 2)


def expert(index):
    return lambda model, x, rank: model(x, index)


def mesh_of(world, kind):
    if kind == "fsdp":
        return world.mesh
    return releases.make_mesh(world.device.type, (world.size, 1), ("replicate", "shard"))


@pytest.mark.parametrize("widths", [(WIDTH, WIDTH), (WIDTH, 3)], ids=["same-size", "other-size"])
@pytest.mark.parametrize("kind", ["fsdp", "hsdp"])
def test_opt_in(world, kind, widths):
    model, reference = twin_models(lambda: Routed(widths), device=world.device)
    shard(model, mesh_of(world, kind)).set_reduce_scatter_unused_params(True)
    assert_accumulates_alike(model, reference, world, [by_rank])


def test_opt_in_for_one_module(world):
    model = shard(twin_models(Routed, device=world.device)[0], world.mesh)
    x = torch.ones(1, WIDTH, device=world.device)
    for module, is_sent in ((model, False), (model.blocks[0], True)):
        module.set_reduce_scatter_unused_params(True, recurse=False)
        model(x, 0).backward()
        assert (model.blocks[0].experts[1].weight.grad is not None) == is_sent


def test_without_sync_and_in_mixed_precision(world):
    model, reference = twin_models(Routed, device=world.device)
    policy = releases.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    shard(model, world.mesh, mp_policy=policy).set_reduce_scatter_unused_params(True)
    assert_accumulates_alike(model, reference, world, [by_rank, by_rank], tolerance=twins.BF16)


def assert_refused(model, world, index):
    try:
        model(torch.ones(1, WIDTH, device=world.device), index).backward()
    except RuntimeError as error:
        assert "blocks.0" in str(error) and "set_reduce_scatter_unused_params" in str(error)
    else:
        pytest.fail("the experts' gradients were mixed silently")


@pytest.mark.ranks(3)
@pytest.mark.parametrize("kind", ["fsdp", "hsdp"])
def test_disagreement_is_an_error_on_every_rank(world, kind):
    model = shard(twin_models(Routed, device=world.device)[0], mesh_of(world, kind))
    assert_refused(model, world, world.rank % 2)


def test_disagreement_after_both_choices_were_agreed_on(world):
    model = shard(twin_models(Routed, device=world.device)[0], world.mesh)
    x = torch.ones(1, WIDTH, device=world.device)
    for index in (0, 1, 0):
        model(x, index).backward()
    if world.rank == 1:
        assert_refused(model, world, 1)
    else:
        model(x, 0).backward()


@pytest.mark.parametrize("kind", ["fsdp", "hsdp"])
def test_agreement_on_changing_experts(world, kind):
    model, reference = twin_models(Routed, device=world.device)
    shard(model, mesh_of(world, kind))
    for index in (0, 1, 0):
        assert_accumulates_alike(model, reference, world, [expert(index)], steps=2)


def test_agreement_costs_nothing_once_reached(world, monkeypatch):
    model, reference = twin_models(Routed, device=world.device)
    shard(model, world.mesh)
    asked = []
    module = releases.fsdp2_module("_fsdp_grad_agreement")
    steps = []
    if module:
        real = module._get_process_group_store
        monkeypatch.setattr(
            module, "_get_process_group_store", lambda pg: asked.append(len(steps)) or real(pg)
        )
    waits = assert_runs_ahead_alike(
        model, reference, world, lambda m, x: m(x, 0).backward(), after_step=lambda: steps.append(1)
    )
    assert set(asked) <= {0} and waits == 0


def test_agreement_leaves_no_trail_in_the_store(world):
    model = shard(twin_models(Routed, device=world.device)[0], world.mesh)
    store = dist.distributed_c10d._get_process_group_store(world.mesh.get_group())
    counts = []
    for step in range(6):
        model(torch.ones(1, WIDTH, device=world.device), step % 2).backward()
        dist.barrier()
        counts.append(store.num_keys())
        dist.barrier()
    assert counts[-1] == counts[1]
