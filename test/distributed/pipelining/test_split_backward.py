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
        # Older releases free a custom function's node unless a later layer holds it.
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        first, second = TwoProducts.apply(x, self.weight)
        return self.out(first * second.sigmoid() if self.uses_first else second)


def assert_split_is_right(world, build):
    from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

    model, reference = twin_models(build, device=world.device)
    for _ in range(2):
        x = torch.randn(4, WIDTH).to(world.device).requires_grad_()
        _, groups = stage_backward_input([model(x).square().mean()], None, [x], model.parameters())
        stage_backward_weight(model.parameters(), groups)
        reference(x).square().mean().backward()
    twins.assert_same_gradients(model, reference)


@releases.needs_release((2, 10), "this schedule can hang over gloo")
@pytest.mark.ranks(2)
def test_weight_used_again_in_a_schedule(world):
    from torch.distributed.pipelining import PipelineStage, ScheduleInterleavedZeroBubble

    if world.device.type != releases.collective_device().type:
        pytest.skip("gloo sends only CPU tensors from one rank to another")
    model, reference = twin_models(
        lambda: nn.Sequential(*(Tanhs("aa") for _ in range(4))), device=world.device
    )
    x, target = torch.randn(2, 4, WIDTH).to(world.device)
    ours = [world.rank, world.rank + 2]
    stages = [PipelineStage(model[at], at, 4, world.device) for at in ours]
    scales = releases.accepts(ScheduleInterleavedZeroBubble.__init__, "scale_grads")
    options = {"scale_grads": False} if scales else {}
    schedule = ScheduleInterleavedZeroBubble(
        stages, 2, loss_fn=nn.MSELoss(reduction="sum"), **options
    )
    if world.rank == 0:
        schedule.step(x)
    else:
        schedule.step(target=target)
    (reference(x) - target).square().sum().backward()
    for at in ours:
        twins.assert_same_gradients(model[at], reference[at])


@pytest.mark.parametrize("order", ["aa", "aaa"])
@pytest.mark.parametrize("kind", [Route, Tanhs])
def test_weight_used_again(world, kind, order):
    assert_split_is_right(world, lambda: kind(order))


class Tables(nn.Module):
    """The backward of a sum hands the very same gradient to each of its terms."""

    def __init__(self):
        super().__init__()
        self.kinds, self.places = (nn.Parameter(torch.randn(4, WIDTH)) for _ in range(2))

    def forward(self, x):
        return (x + self.kinds + self.places).tanh()


@pytest.mark.skipif(not (2, 9) <= releases.RELEASE < (2, 12), reason="stock torch makes no copy")
def test_added_weights_keep_gradients_of_their_own(world):
    assert_split_is_right(world, Tables)


class AddedAgain(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.table = (nn.Parameter(torch.randn(WIDTH, WIDTH)) for _ in range(2))

    def forward(self, x):
        return (x @ self.weight).tanh() + (self.weight + self.table)


@pytest.mark.skipif(not (2, 9) <= releases.RELEASE < (2, 12), reason="stock torch makes no copy")
def test_no_gradient_aliases_the_receive_buffer(world):
    from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

    model, reference = twin_models(AddedAgain, device=world.device)
    received = torch.empty(WIDTH, WIDTH, device=world.device)
    for _ in range(2):
        x = torch.randn(WIDTH, WIDTH).to(world.device).requires_grad_()
        received.copy_(torch.randn(WIDTH, WIDTH))
        _, groups = stage_backward_input([model(x)], [received], [x], model.parameters())
        stage_backward_weight(model.parameters(), groups)
        reference(x).backward(received.clone())
    twins.assert_same_gradients(model, reference)


def test_shared_bias(world):
    assert_split_is_right(world, lambda: SharedBias("abc"))


@pytest.mark.parametrize(("kind", "order"), [(Tanhs, "ab"), (Branches, "aab")])
def test_no_use_follows_another(world, kind, order):
    assert_split_is_right(world, lambda: kind(order))


@releases.needs_release((2, 9), "an operation with several outputs is refused")
@pytest.mark.parametrize("uses_first", [True, False])
def test_operation_with_two_outputs(world, uses_first):
    assert_split_is_right(world, lambda: Gated(uses_first))
