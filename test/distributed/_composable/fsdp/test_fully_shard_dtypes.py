"""FSDP2 parameters whose dtypes differ from each other's, or from the compute dtype."""

import pytest
import torch
from torch import nn

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, twin_models

pytestmark = [releases.needs_fsdp2, pytest.mark.ranks(2)]
needs_mixed_gather = releases.needs_release((2, 4), "a unit gathers only one dtype")


def in_bf16(reduce_dtype=torch.float32):
    return releases.MixedPrecisionPolicy(torch.bfloat16, reduce_dtype)


@pytest.mark.parametrize("reduce_dtype", [torch.float32, None], ids=["fp32", "bf16"])
def test_unfrozen_after_the_first_forward(world, reduce_dtype):
    model, reference = twin_models(device=world.device)
    shard(model, world.mesh, mp_policy=in_bf16(reduce_dtype))

    def unfreeze_later(step):
        for each in (model, reference):
            each.blocks[0].requires_grad_(step > 0)

    assert_trains_alike(model, reference, world, before_step=unfreeze_later, tolerance=twins.BF16)


@pytest.mark.skipif(
    not (2, 8) <= releases.RELEASE < (2, 14), reason="stock torch goes by the policy"
)
def test_uncast_unit_that_is_unfrozen_later_keeps_its_bits(world):
    """Stock torch reduces it in its own dtype, whatever the policy says."""
    model, reference = twin_models(lambda: nn.Linear(WIDTH, WIDTH), device=world.device)
    policy = releases.MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)
    releases.fully_shard(model.requires_grad_(False), mesh=world.mesh, mp_policy=policy)
    model(torch.ones(1, WIDTH, device=world.device))
    model.reshard()
    assert_trains_alike(model.requires_grad_(True), reference, world)


class Rotated(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.phase = nn.Parameter(torch.randn(WIDTH, dtype=torch.complex64))

    def forward(self, x):
        return (super().forward(x) * self.phase).imag


@releases.needs_release((2, 9), "one rank reduces too, and gloo cannot do that to complex numbers")
@pytest.mark.skipif(releases.RELEASE >= (2, 14), reason="stock torch goes by the real parameters")
@pytest.mark.ranks(1)
def test_uncast_unit_keeps_a_complex_gradient(world):
    model, reference = twin_models(Rotated, device=world.device)
    releases.fully_shard(model.requires_grad_(False), mesh=world.mesh)
    x = torch.ones(1, WIDTH, device=world.device)
    model(x)
    model.reshard()
    for each in (model, reference.requires_grad_(False)):
        each.phase.requires_grad_(True)
        each(x).sum().backward()
    torch.testing.assert_close(model.phase.grad.to_local(), reference.phase.grad)


class Scaled(nn.Module):
    """A layer with a frozen table beside it, as a quantized one has."""

    def __init__(self, dtype):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.table = nn.Parameter(torch.arange(1001, 1001 + WIDTH).to(dtype), requires_grad=False)

    def forward(self, x):
        return self.linear(x) * (self.table - 1000).to(x.dtype) / WIDTH


def scaled_twins(world, dtype, **options):
    model, reference = twin_models(
        lambda: nn.Sequential(Scaled(dtype), Scaled(dtype)), device=world.device
    )
    return shard(model, world.mesh, list(model), **options), reference


@needs_mixed_gather
def test_frozen_in_another_dtype(world):
    assert_trains_alike(*scaled_twins(world, torch.float64), world)


@needs_mixed_gather
def test_integer_parameter(world):
    pair = scaled_twins(world, torch.int32, mp_policy=in_bf16())
    assert_trains_alike(*pair, world, tolerance=twins.BF16)


@needs_mixed_gather
@pytest.mark.ranks(4)
def test_integer_parameter_resharded_to_fewer_ranks(world):
    assert_trains_alike(*scaled_twins(world, torch.int32, reshard_after_forward=2), world)


@releases.needs_release((2, 6), "the fix for tensor parallelism does not apply")
def test_tensor_parallel_weight_in_mixed_precision(world):
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    mesh = releases.make_mesh(world.device.type, (world.size, 1), ("dp", "tp"))
    model, reference = twin_models(lambda: nn.Linear(WIDTH, WIDTH), device=world.device)
    parallelize_module(model, mesh["tp"], ColwiseParallel())
    releases.fully_shard(model, mesh=mesh["dp"], mp_policy=in_bf16())

    def check(module, args):
        found = module.weight._spec.tensor_meta.dtype
        assert found == torch.bfloat16, f"the weight is in bf16, and the spec says {found}"

    model.register_forward_pre_hook(check)
    assert_trains_alike(model, reference, world, tolerance=twins.BF16)
