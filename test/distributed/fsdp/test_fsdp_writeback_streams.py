"""FSDP1 writes a replaced gradient back on a side stream, which must be ordered with the rest."""

import pytest
import torch
from torch.distributed.fsdp import ShardingStrategy

from torch_overlay.testing.releases import needs_use_orig_params
from torch_overlay.testing.twins import assert_trains_alike, shard_fsdp1, twin_models

pytestmark = [needs_use_orig_params, pytest.mark.ranks(2)]


def test_gradients_are_replaced_before_each_step(world):
    model, reference = twin_models(device=world.device)
    model = shard_fsdp1(model, world.device, use_orig_params=True)

    def replace(step):
        for param in (*model.parameters(), *reference.parameters()):
            param.grad = torch.ones_like(param) / 8

    assert_trains_alike(model, reference, world, before_step=replace)


def test_one_gradient_is_replaced_and_the_others_are_none(world):
    model, reference = twin_models(device=world.device)
    strategy = ShardingStrategy.NO_SHARD
    model = shard_fsdp1(model, world.device, use_orig_params=True, sharding_strategy=strategy)

    def replace(step):
        for each in (model, reference):
            each.zero_grad(set_to_none=True)
            bias = next(param for param in each.parameters() if param.ndim == 1)
            bias.grad = torch.ones_like(bias) / 8

    assert_trains_alike(model, reference, world, before_step=replace)
