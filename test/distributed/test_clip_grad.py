"""Clipping the gradients of a model that is tensor parallel only in part."""

import math

import pytest
import torch
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, twin_models

pytestmark = [
    releases.needs_release((2, 6), "the fix for clipping does not apply"),
    pytest.mark.ranks(2),
]


def after_a_backward(world, layout):
    """Two layers are tensor parallel. ``layout`` says what the third is, or that there is none."""
    from torch.distributed.tensor import parallel

    depth = 2 if layout == "parallel" else 3
    model, reference = twin_models(
        lambda: nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(depth))), device=world.device
    )
    if layout == "fsdp2":
        mesh = releases.make_mesh(world.device.type, (2, 2), ("dp", "tp"))
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh["tp"] if layout == "fsdp2" else world.mesh, plan)
    if layout == "fsdp2":
        releases.fully_shard(model, mesh=mesh["dp"])
    x = torch.randn(4, WIDTH).to(world.device)
    for each in (model, reference):
        each(x).square().sum().backward()
    return model, reference


def shard_like(dtensor, whole):
    """Tensor parallelism, the last dimension of the mesh, cuts first."""
    mesh = dtensor.device_mesh
    for at, placement in reversed(list(enumerate(dtensor.placements))):
        if hasattr(placement, "dim"):
            whole = whole.chunk(mesh.size(at), placement.dim)[mesh.get_local_rank(at)]
    return whole


def assert_same_gradients(model, reference):
    for ours, plain in zip(model.parameters(), reference.parameters(), strict=True):
        actual, expected = ours.grad, plain.grad
        if isinstance(actual, releases.DTensor):
            actual, expected = actual.to_local(), shard_like(actual, expected)
        torch.testing.assert_close(actual, expected)


def assert_clips_alike(model, reference, **options):
    norm, expected = (
        nn.utils.clip_grad_norm_(each.parameters(), 0.1, **options) for each in (model, reference)
    )
    assert expected > 0.1
    whole = norm.full_tensor() if isinstance(norm, releases.DTensor) else norm
    torch.testing.assert_close(whole, expected)
    assert_same_gradients(model, reference)
    return norm


@pytest.mark.parametrize(
    ("norm_type", "foreach"), [(2, None), (2, False), (1, True), (math.inf, None)]
)
def test_mixed_with_plain_layers(world, norm_type, foreach):
    assert_clips_alike(*after_a_backward(world, "plain"), norm_type=norm_type, foreach=foreach)


@pytest.mark.ranks(4)
@pytest.mark.parametrize(("norm_type", "foreach"), [(2, None), (math.inf, False)])
def test_mixed_meshes(world, norm_type, foreach):
    assert_clips_alike(*after_a_backward(world, "fsdp2"), norm_type=norm_type, foreach=foreach)


@pytest.mark.parametrize("foreach", [None, False])
@pytest.mark.parametrize("scale", [3, -1], ids=["other_norm", "same_norm"])
def test_plain_gradients_that_differ_by_rank_stay_an_error(world, foreach, scale):
    model, _ = after_a_backward(world, "plain")
    if world.rank:
        model[2].weight.grad *= scale
    with pytest.raises(RuntimeError, match="mixed torch.Tensor and DTensor"):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach)


def test_experts_of_one_norm_and_sum_stay_an_error(world):
    """Between two layer norms, an expert's gradient sums to zero."""
    model, _ = after_a_backward(world, "plain")
    model[2].weight.grad = model[2].weight.grad.roll(world.rank, 0)
    with pytest.raises(RuntimeError, match="mixed torch.Tensor and DTensor"):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)


def test_mixed_with_plain_gradients_that_overflowed(world):
    model, _ = after_a_backward(world, "plain")
    model[2].weight.grad[0, 0] = math.inf
    assert nn.utils.clip_grad_norm_(model.parameters(), 0.1).full_tensor().isinf()


def test_mixed_with_plain_gradients_that_differ_by_rounding(world):
    model, reference = after_a_backward(world, "plain")
    model[2].weight.grad *= 1 + 2e-7 * world.rank
    assert_clips_alike(model, reference)


def test_one_mesh_keeps_its_dtensor_norm(world):
    assert isinstance(assert_clips_alike(*after_a_backward(world, "parallel")), releases.DTensor)


def test_implicit_replication_keeps_its_dtensor_norm(world):
    from torch.distributed.tensor.experimental import implicit_replication

    ours, plain = ([p.grad for p in each.parameters()] for each in after_a_backward(world, "plain"))
    with implicit_replication():
        norm = nn.utils.get_total_norm(ours)
    torch.testing.assert_close(norm.full_tensor(), nn.utils.get_total_norm(plain))
