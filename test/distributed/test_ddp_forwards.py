"""Forwards with no inputs, several forwards for one backward, and DDP's quantization hooks."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from wrapper_kinds import WRAPPERS, wrap

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, Tolerance, assert_trains_alike, twin_models

pytestmark = pytest.mark.ranks(2)
needs_moves = releases.needs_release((2, 1), "the fix for forwards without inputs does not apply")


@needs_moves
def test_nothing_to_move(world):
    args, kwargs = torch.distributed.utils._to_kwargs((), {}, world.device, False)
    assert (args[0], kwargs[0]) == ((), {})


class Prior(nn.Module):
    def __init__(self):
        super().__init__()
        self.values = nn.Parameter(torch.randn(WIDTH))

    def forward(self):
        return self.values.square()


@needs_moves
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_forward_without_inputs(world, wrapper):
    model, reference = twin_models(Prior, device=world.device)
    loss = lambda module, x: (module() * x).mean()  # noqa: E731
    assert_trains_alike(wrap(wrapper, model, world), reference, world, loss=loss)


def normalized():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 3))


@releases.needs_release((2, 0), "a tensor's version cannot be kept")
def test_two_forwards_with_buffers(world):
    model, reference = twin_models(normalized, device=world.device)
    assert_trains_alike(
        releases.wrap_ddp(model, world.device),
        reference,
        world,
        loss=lambda module, x: twins.mean_square(module, x) + twins.mean_square(module, x.sin()),
        tolerance=Tolerance(rtol=1e-3, atol=1e-5),
    )


@releases.needs_release((2, 0), "a tensor's version cannot be kept")
def test_buffer_made_under_inference_mode(world):
    """As a table of rotary embeddings is, when an evaluation outgrows it."""
    module = normalized().to(world.device).eval()
    model = releases.wrap_ddp(module, world.device)
    with torch.inference_mode():
        module[1].running_mean = torch.full((WIDTH,), float(world.rank), device=world.device)
        model(torch.ones(2, WIDTH, device=world.device))
    assert module[1].running_mean.tolist() == [0] * WIDTH


@releases.needs_release((2, 6), "these hooks run on CUDA only")
@pytest.mark.parametrize("kind", ["pertensor", "perchannel"])
def test_quantization_hook_over_gloo(world, kind):
    from torch.distributed.algorithms.ddp_comm_hooks import quantization_hooks

    cpu, group = torch.device("cpu"), dist.new_group(backend="gloo")
    model, reference = twin_models(device=cpu)
    model = releases.wrap_ddp(model, cpu, process_group=group)
    model.register_comm_hook(group, getattr(quantization_hooks, f"quantization_{kind}_hook"))
    twins.mean_square(model, torch.full((2, WIDTH), 1.0 + world.rank)).backward()
    for rank in range(world.size):
        (twins.mean_square(reference, torch.full((2, WIDTH), 1.0 + rank)) / world.size).backward()
    twins.assert_same_gradients(model, reference, Tolerance(rtol=0, atol=0.03))
