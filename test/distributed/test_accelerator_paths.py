"""What FSDP1, FSDP2 and DDP do only on an accelerator: moves, side streams and pinned memory."""

import types

import pytest
import torch
from container_kinds import KINDS, needs_traversal
from container_models import Relay, relay_loss, shard_with
from container_stores import scripted
from unpaused_training import assert_runs_ahead_alike

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, shard_fsdp1, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]


@pytest.fixture
def accelerator(world):
    if world.device.type == "cpu":
        pytest.skip("it takes an accelerator: pass --device sim")
    return getattr(torch, world.device.type)


def wrap(wrapper, model, world):
    if wrapper == "fsdp2":
        return shard_with(wrapper, model, world)
    if wrapper == "fsdp1":  # Its rate limiter is a wait of the host's.
        return shard_fsdp1(model, world.device, use_orig_params=True, limit_all_gathers=False)
    return releases.wrap_ddp(model, world.device, static_graph=wrapper == "ddp-static")


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_a_batch_from_the_cpu_is_moved_and_cast(world, wrapper):
    def script(linear, batch):
        assert batch.x.device == world.device, "the tensor was not moved"
        assert batch.x.dtype == torch.float64, "the tensor was not cast"
        return linear(batch.x)

    model = shard_with(wrapper, scripted(script).to(world.device), world, torch.float64, [])
    batch = types.SimpleNamespace(x=(x := torch.ones(2, WIDTH)))
    model(batch).sum().backward()
    assert batch.x is x


@pytest.mark.parametrize("kind", ["tensor", "packed-sequence", "dict", "dataclass"])
def test_ddp_moves_from_another_device_on_a_side_stream(world, accelerator, kind):
    if accelerator.device_count() < 2:
        pytest.skip("it takes two devices")
    other = torch.device(world.device.type, (world.device.index + 1) % accelerator.device_count())
    kind = KINDS[kind]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)

    # Made once: a copy to that device at every step would order the streams by itself.
    there = torch.ones(4, WIDTH, device=other)

    def backward(module, _):
        relay_loss(kind)(
            module, there.to(world.device) if module is reference else there
        ).backward()

    assert_runs_ahead_alike(releases.wrap_ddp(model, world.device), reference, world, backward)


@pytest.mark.parametrize("kind", ["dict", "user-dict"])
def test_ddp_moves_from_the_cpu_to_its_device_id(world, accelerator, kind):
    kind = KINDS[kind]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)

    def backward(module, x):
        relay_loss(kind)(module, x if module is reference else x.cpu()).backward()

    assert_runs_ahead_alike(releases.wrap_ddp(model, world.device), reference, world, backward)


def test_fsdp1_offloads_to_pinned_memory(world, accelerator):
    model, reference = twin_models(device=world.device)
    model = shard_fsdp1(model, world.device, cpu_offload=releases.CPUOffload(True))
    assert_runs_ahead_alike(model, reference, world)
    assert all(param.is_pinned() for param in model.parameters())


@pytest.mark.parametrize("kind", ["tensor", "dataclass"])
@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2", "ddp", "ddp-static"])
def test_the_host_never_waits_in_the_steady_state(world, accelerator, wrapper, kind):
    kind = KINDS[kind]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)

    def backward(module, x):
        relay_loss(kind)(module, x).backward()

    assert assert_runs_ahead_alike(wrap(wrapper, model, world), reference, world, backward) == 0
