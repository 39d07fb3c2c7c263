"""Tensor and sequence parallelism: frozen parameters, and gradients that are still partial sums."""

import pytest
import torch
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, twin_models

pytestmark = [
    releases.needs_release((2, 5), "the fixes for tensor parallelism do not apply"),
    pytest.mark.ranks(2),
]
LAYERS = {
    "linear": lambda: nn.Linear(WIDTH, WIDTH),
    "embedding": lambda: nn.Embedding(WIDTH, WIDTH),
    "norm": lambda: nn.LayerNorm(WIDTH),
}


def assert_stays_frozen(world, layer, parallelize):
    """Each parameter is frozen in turn, and the others must stay trainable."""
    for frozen, _ in LAYERS[layer]().named_parameters():
        module = LAYERS[layer]().to(world.device)
        module.get_parameter(frozen).requires_grad_(False)
        parallelize(module)
        for name, param in module.named_parameters():
            assert isinstance(param, releases.DTensor)
            assert param.requires_grad == (name != frozen), f"{name} changed its requires_grad"


def in_style(world, style):
    from torch.distributed.tensor import parallel

    return lambda module: parallel.parallelize_module(
        module, world.mesh, getattr(parallel, style)()
    )


@pytest.mark.parametrize("style", ["ColwiseParallel", "RowwiseParallel"])
def test_frozen_in_a_sharded_layer(world, style):
    for layer in ("linear", "embedding"):
        assert_stays_frozen(world, layer, in_style(world, style))


def test_frozen_in_a_replicated_layer(world):
    from torch.distributed.tensor import distribute_module

    assert_stays_frozen(world, "linear", lambda module: distribute_module(module, world.mesh))


def test_a_partly_frozen_convolution_still_runs(world):
    """DTensor's backward of a convolution needs every gradient, so those stay trainable."""
    from torch.distributed.tensor import Shard, distribute_module, distribute_tensor

    if releases.RELEASE >= (2, 11):
        pytest.skip("stock torch keeps them frozen")
    model, reference = twin_models(
        lambda: nn.Sequential(*(nn.Conv2d(2, 2, 1) for _ in range(2))), device=world.device
    )
    model[1].bias.requires_grad_(False)
    distribute_module(model, world.mesh)
    x = torch.randn(2, 2, 4, 4).to(world.device).requires_grad_()
    model(distribute_tensor(x, world.mesh, [Shard(0)])).to_local().sum().backward()
    reference(x).sum().backward()
    assert_same("the bias's gradient", model[0].bias.grad, reference[0].bias.grad)


def test_frozen_under_sequence_parallelism(world):
    assert_stays_frozen(world, "norm", in_style(world, "SequenceParallel"))


def with_partial_gradients(world):
    """Each rank normalises a part of the sequence, so it has a part of the norm's gradients."""
    model, reference = twin_models(LAYERS["norm"], device=world.device)
    in_style(world, "SequenceParallel")(model)
    x = torch.randn(2, 4, WIDTH).to(world.device)
    model(x.chunk(world.size, dim=1)[world.rank]).to_local().square().sum().backward()
    reference(x).square().sum().backward()
    assert model.weight.grad.placements[0].is_partial()
    return model, reference


def assert_same(what, actual, expected):
    whole = actual.full_tensor()
    assert torch.allclose(whole, expected, atol=1e-5), f"{what} is {whole}, not {expected}"


@pytest.mark.parametrize("foreach", [True, False])
def test_norm_of_partial_gradients(world, foreach):
    def norm(grad):
        return torch._foreach_norm([grad])[0] if foreach else torch.linalg.vector_norm(grad)

    actual, expected = (norm(each.weight.grad) for each in with_partial_gradients(world))
    assert_same("the norm", actual, expected)


needs_linear_products = releases.needs_release((2, 9), "DTensor cannot scale a partial sum")


@needs_linear_products
def test_partial_gradients_are_scaled(world):
    model, reference = with_partial_gradients(world)
    for each in (model, reference):
        norm = torch.tensor(4.0, device=world.device)
        nn.utils.clip_grads_with_norm_(each.parameters(), 1.0, norm)
        torch._foreach_mul_([p.grad for p in each.parameters()], 3.0)
    assert_same("the gradient", model.weight.grad, reference.weight.grad)


@needs_linear_products
def test_partial_gradients_are_clipped(world):
    model, reference = with_partial_gradients(world)
    for each in (model, reference):
        nn.utils.clip_grad_norm_(each.parameters(), 0.1)
    assert_same("the gradient", model.weight.grad, reference.weight.grad)


@needs_linear_products
@pytest.mark.parametrize("nesterov", [False, True])
def test_partial_gradients_gather_momentum(world, nesterov):
    model, reference = with_partial_gradients(world)
    for each in (model, reference):
        options = {"lr": 0.01, "momentum": 0.9, "nesterov": nesterov, "foreach": True}
        optimizer, grad = torch.optim.SGD([each.weight], **options), each.weight.grad
        for _ in range(3):
            each.weight.grad = grad.clone()
            optimizer.step()
    assert_same("the weight", model.weight, reference.weight)


@needs_linear_products
@pytest.mark.parametrize("nesterov", [False, True])
def test_partial_gradients_are_zeroed_between_steps(world, nesterov):
    if releases.RELEASE >= (2, 12):
        pytest.skip("stock torch refuses to zero a partial sum with a foreach operation")
    model, reference = with_partial_gradients(world)
    for each in (model, reference):
        options = {"lr": 0.01, "momentum": 0.9, "nesterov": nesterov, "foreach": True}
        optimizer, grad = torch.optim.SGD([each.weight], **options), each.weight.grad.clone()
        for _ in range(3):
            optimizer.zero_grad(set_to_none=False)
            each.weight.grad.add_(grad)
            optimizer.step()
    assert_same("the weight", model.weight, reference.weight)


UPDATES = {
    "divided": lambda grad, weight: torch._foreach_div_([grad], 4.0),
    "divided by a list": lambda grad, weight: torch._foreach_div_([grad], [4.0]),
    "divided by the weight": lambda grad, weight: torch._foreach_div_([grad], [weight + 2]),
    "times the weight": lambda grad, weight: torch._foreach_mul_([grad], [weight + 2]),
    "less the weight": lambda grad, weight: torch._foreach_sub_([grad], [weight + 2]),
    "negated": lambda grad, weight: torch._foreach_neg_([grad]),
}


@needs_linear_products
@pytest.mark.parametrize("update", UPDATES)
def test_partial_gradients_keep_a_linear_update(world, update):
    model, reference = with_partial_gradients(world)
    for each in (model, reference):
        UPDATES[update](each.weight.grad, each.weight.detach())
    assert_same("the gradient", model.weight.grad, reference.weight.grad)
