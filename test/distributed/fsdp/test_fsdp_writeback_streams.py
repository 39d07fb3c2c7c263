"""FSDP1 writes a replaced gradient back on a side stream, which must be ordered with the rest."""

import pytest
import torch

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
