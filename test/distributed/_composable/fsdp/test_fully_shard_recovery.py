"""Training goes on after reset_iter_state has given up an iteration."""

import pytest
import torch

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, twin_models

pytestmark = [
    releases.needs(hasattr(releases.FSDPModule, "reset_iter_state"), "reset_iter_state"),
    pytest.mark.ranks(2),
]


def fail_in_backward(model, x):
    def refuse(grad):
        raise MemoryError("this batch is too large")

    def hook_output(module, args, output):
        output.register_hook(refuse)

    with model.stem.register_forward_hook(hook_output), pytest.raises(MemoryError):
        model(x).sum().backward()


@pytest.mark.parametrize("accumulated", ["nothing", "in_param_dtype", "in_reduce_dtype"])
def test_failed_backward_leaves_no_gradient(world, accumulated):
    model, reference = twin_models(device=world.device)
    reduce_dtype = torch.float64 if accumulated == "in_reduce_dtype" else None
    shard(model, world.mesh, mp_policy=releases.MixedPrecisionPolicy(reduce_dtype=reduce_dtype))
    x = torch.ones(1, WIDTH, device=world.device)
    if accumulated != "nothing":
        with twins.no_sync(model):
            model(x).sum().backward()
    fail_in_backward(model, x)
    model.reset_iter_state()
    model.zero_grad()
    assert_trains_alike(model, reference, world, steps=2)


def test_reset_keeps_what_was_reduced(world):
    model, reference = twin_models(device=world.device)
    shard(model, world.mesh)
    x = torch.ones(1, WIDTH, device=world.device)
    for each in (model, reference):
        each(x).sum().backward()
    model.reset_iter_state()
    if releases.RELEASE >= (2, 15):  # from then on, torch drops these too
        reference.zero_grad()
    twins.assert_same_gradients(model, reference)
