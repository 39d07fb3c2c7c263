"""FSDP2 orders its streams, and never makes the host wait. These pass without any fix."""

import pytest
import torch
from torch import nn
from unpaused_training import assert_runs_ahead_alike, backward_once

from torch_overlay.testing import releases
from torch_overlay.testing.twins import (
    WIDTH,
    Stack,
    assert_same_gradients,
    no_sync,
    shard,
    twin_models,
)

pytestmark = [
    releases.needs_release((2, 6), "FSDP2 is absent, or names torch.cuda"),
    pytest.mark.ranks(2),
]


def streams(world):
    return torch.get_device_module(world.device)


def sharded_twins(world, build=Stack, mesh=None, **options):
    model, reference = twin_models(build, device=world.device)
    return shard(model, world.mesh if mesh is None else mesh, **options), reference


def in_float64():
    return releases.MixedPrecisionPolicy(torch.float64, torch.float64)


def hsdp_mesh(world):
    return releases.make_mesh(world.device.type, (2, 1), ("replicate", "shard"))


@pytest.mark.parametrize("reshards", [True, False])
def test_plain(world, reshards):
    twins = sharded_twins(world, reshard_after_forward=reshards, mp_policy=in_float64())
    assert assert_runs_ahead_alike(*twins, world) == 0


def test_hsdp(world):
    twins = sharded_twins(world, mesh=hsdp_mesh(world), mp_policy=in_float64())
    assert assert_runs_ahead_alike(*twins, world) == 0


def test_accumulation(world):
    def backward(module, x):
        backward_once(module, x[:2])
        if isinstance(module, releases.FSDPModule):
            with no_sync(module):
                backward_once(module, x[2:])
        else:
            backward_once(module, x[2:])
        backward_once(module, x)

    assert assert_runs_ahead_alike(*sharded_twins(world), world, backward) == 0


def test_event_after_the_optimizer(world):
    model, reference = sharded_twins(world)

    def after_step():
        model.set_post_optim_event(streams(world).current_stream().record_event())

    assert assert_runs_ahead_alike(model, reference, world, after_step=after_step) == 0


def test_all_reduce_hook(world):
    model, reference = sharded_twins(world)
    if not hasattr(model, "set_all_reduce_hook"):
        pytest.skip(f"torch {torch.__version__} has no set_all_reduce_hook")
    model.set_all_reduce_hook(lambda gradients: gradients.mul_(1), stream=streams(world).Stream())
    assert assert_runs_ahead_alike(model, reference, world) == 0


def test_prefetch_that_is_never_used(world):
    """A frozen model reduces nothing, so only that wait keeps a write after the prefetch's read."""
    model, reference = sharded_twins(world, lambda: Stack(depth=3).requires_grad_(False))
    x = torch.ones(4, WIDTH, device=world.device)
    model.blocks[2].set_modules_to_backward_prefetch([model.blocks[0]])
    scale = nn.Parameter(torch.ones((), device=world.device))
    model.blocks[2].register_forward_pre_hook(lambda _, args: args[0] * scale, prepend=True)
    model(x).sum().backward()
    with torch.no_grad():
        model.blocks[0][0].weight.mul_(1)
    torch.testing.assert_close(model(x), reference(x))


def test_stages_that_share_their_streams(world):
    """The frozen stage ends the backward, and so frees what the other's reduction reads."""
    share = releases.find("share_comm_ctx", "torch.distributed.fsdp")
    if share is None:
        pytest.skip(f"torch {torch.__version__} has no share_comm_ctx")
    (trained, reference), (frozen, _) = sharded_twins(world), sharded_twins(world)
    x = torch.ones(4, WIDTH, device=world.device, requires_grad=True)
    frozen.requires_grad_(False)
    share([each for stage in (trained, frozen) for each in (stage, *stage.blocks)])
    trained.set_is_last_backward(False)
    for loss in [stage(x).sum() for stage in (trained, frozen, reference)]:
        loss.backward()
    streams(world).synchronize()
    assert_same_gradients(trained, reference)


def test_cpu_offload(world):
    policy = releases.CPUOffloadPolicy(pin_memory=world.device.type != "cpu")
    model, reference = sharded_twins(world, offload_policy=policy)
    assert_runs_ahead_alike(model, reference, world)
    assert model.head.weight.to_local().is_pinned() == policy.pin_memory
