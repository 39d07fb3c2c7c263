"""One FSDP2 unit trains parameters of two dtypes, as a bf16 layer with an fp32 gate does."""

import pytest
import torch
from torch import nn

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, twin_models

pytestmark = [
    pytest.mark.skipif(
        not (2, 8) <= releases.RELEASE < (2, 15), reason="the fix for two dtypes does not apply"
    ),
    pytest.mark.ranks(2),
]
POLICIES = {
    "none": {},
    "reduce_fp32": {"reduce_dtype": torch.float32},
    "bf16": {"param_dtype": torch.bfloat16},
    "bf16_reduce_fp32": {"param_dtype": torch.bfloat16, "reduce_dtype": torch.float32},
    "fp32": {"param_dtype": torch.float32},
}


class Gated(nn.Module):
    def __init__(self, dtype=torch.bfloat16):
        super().__init__()
        self.linear, self.gate = nn.Linear(WIDTH, 5, dtype=dtype), nn.Linear(WIDTH, 5)

    def forward(self, x):
        gate = self.gate(x.to(self.gate.weight.dtype)).sigmoid()
        return self.linear(x.to(self.linear.weight.dtype)) * gate


@pytest.mark.parametrize("policy", POLICIES)
def test_two_dtypes(world, policy):
    model, reference = twin_models(Gated, device=world.device)
    shard(model, world.mesh, mp_policy=releases.MixedPrecisionPolicy(**POLICIES[policy]))
    assert_trains_alike(
        model, reference, world, tolerance=twins.BF16, micro_batches=2, sync_last_only=True
    )


def test_two_dtypes_keep_the_precision_of_the_wider(world):
    model, reference = twin_models(Gated, device=world.device)
    shard(model, world.mesh)
    x = torch.randn(4, WIDTH).to(world.device)
    for each in (model, reference):
        each(x).sum().backward()
    twins.assert_same_gradients(model, reference)


@pytest.mark.ranks(4)
def test_two_dtypes_under_hsdp(world):
    model, reference = twin_models(Gated, device=world.device)
    shard(model, releases.make_mesh(world.device.type, (2, 2), ("replicate", "shard")))
    assert_trains_alike(model, reference, world, tolerance=twins.BF16, micro_batches=2)


def test_two_dtypes_with_offload(world):
    model, reference = twin_models(Gated, device=world.device)
    shard(model, world.mesh, offload_policy=releases.CPUOffloadPolicy(pin_memory=False))
    assert_trains_alike(model, reference, world, tolerance=twins.BF16)


def test_casts_from_two_dtypes_are_still_refused(world):
    model, _ = twin_models(lambda: Gated(torch.float16), device=world.device)
    shard(model, world.mesh, mp_policy=releases.MixedPrecisionPolicy(torch.bfloat16))
    with pytest.raises(AssertionError, match="uniform original parameter dtype"):
        model(torch.ones(1, WIDTH, device=world.device))
