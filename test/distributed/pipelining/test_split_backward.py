"""Zero-bubble schedules take a stage's input gradients first, and its weight gradients later."""

import pytest
import torch
from torch import nn

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, twin_models

pytestmark = [
    releases.needs_release((2, 6), "the fixes for pipelines do not apply"),
    pytest.mark.ranks(1),
]


class Route(nn.Module):
    """Runs its layers in the order given, some of them more than once."""

    def __init__(self, order):
        super().__init__()
        self.order = order
        self.layers = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in sorted(set(order))})

    def forward(self, x):
        for name in self.order:
            x = self.layers[name](x)
        return x


class Tanhs(Route):
    def forward(self, x):
        for name in self.order:
            x = self.layers[name](x).tanh()
        return x


class Branches(Route):
    def forward(self, x):
        return sum(self.layers[name](x * (1 + at)) for at, name in enumerate(self.order))


class SharedBias(Tanhs):
    """Each layer has a weight of its own, and is listed before the bias that they share."""

    def __init__(self, order):
        super().__init__(order)
        for layer in self.layers.values():
            layer.bias = None
        self.shared = nn.ParameterList([torch.randn(WIDTH)])

    def forward(self, x):
        for name in self.order:
            x = nn.functional.linear(x, self.layers[name].weight, self.shared[0]).tanh()
        return x


class TwoProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight, x * weight.square()

    @staticmethod
    def backward(ctx, first, second):
        x, weight = ctx.saved_tensors
        return first * weight + second * weight.square(), (x * (first + 2 * second * weight)).sum(0)


class Gated(nn.Module):
    def __init__(self, uses_first):
        super().__init__()
        self.uses_first, self.weight = uses_first, nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        first, second = TwoProducts.apply(x, self.weight)
        return first * second.sigmoid() if self.uses_first else second


def assert_zero_bubble_is_right(world, build):
    """The first stage has no input gradient, so the module under test is the second."""
    from torch.distributed.pipelining import PipelineStage, ScheduleInterleavedZeroBubble

    model, reference = twin_models(
        lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), build()), device=world.device
    )
    x, target = torch.randn(2, 4, WIDTH).to(world.device)
    stages = [PipelineStage(part, at, 2, world.device) for at, part in enumerate(model)]
    scales = releases.accepts(ScheduleInterleavedZeroBubble.__init__, "scale_grads")
    schedule = ScheduleInterleavedZeroBubble(
        stages, 2, loss_fn=nn.MSELoss(reduction="sum"), **({"scale_grads": False} if scales else {})
    )
    schedule.step(x, target=target)
    (reference(x) - target).square().sum().backward()
    twins.assert_same_gradients(model, reference, twins.Tolerance(rtol=1e-4, atol=1e-5))


@pytest.mark.parametrize("order", ["aa", "aaa"])
@pytest.mark.parametrize("kind", [Route, Tanhs])
def test_weight_used_again(world, kind, order):
    assert_zero_bubble_is_right(world, lambda: kind(order))


@pytest.mark.parametrize("order", ["aba", "bab", "abab"])
def test_other_layer_between_the_uses(world, order):
    assert_zero_bubble_is_right(world, lambda: Tanhs(order))


def test_shared_bias(world):
    assert_zero_bubble_is_right(world, lambda: SharedBias("abc"))


@pytest.mark.parametrize(("kind", "order"), [(Tanhs, "ab"), (Branches, "aab")])
def test_no_use_follows_another(world, kind, order):
    assert_zero_bubble_is_right(world, lambda: kind(order))


@releases.needs_release((2, 9), "an operation with several outputs is refused")
@pytest.mark.parametrize("uses_first", [True, False])
def test_operation_with_two_outputs(world, uses_first):
    assert_zero_bubble_is_right(world, lambda: Gated(uses_first))
