"""Parameters and gradients that are kept on the CPU. These faults need an accelerator to show."""

import pytest
import torch
from unpaused_training import assert_runs_ahead_alike

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, shard, shard_fsdp1, twin_models

pytestmark = pytest.mark.ranks(2)


@releases.needs_release((2, 2), "the fix for NO_SHARD's offload does not apply")
def test_no_shard_with_offload(world):
    model, reference = twin_models(device=world.device)
    model = shard_fsdp1(
        model,
        world.device,
        sharding_strategy=releases.ShardingStrategy.NO_SHARD,
        cpu_offload=releases.CPUOffload(offload_params=world.device.type != "cpu"),
        use_orig_params=True,
    )
    assert_runs_ahead_alike(model, reference, world)


@releases.needs_release((2, 6), "FSDP2 runs no hooks on offloaded gradients")
def test_hook_reads_an_offloaded_gradient(world):
    model, reference = twin_models(device=world.device)
    policy = releases.CPUOffloadPolicy(pin_memory=world.device.type != "cpu")
    shard(model, world.mesh, offload_policy=policy)

    @torch.no_grad()
    def step(param):
        param.to_local().sub_(param.grad.to_local(), alpha=0.1)
        param.grad = None

    for param in model.parameters():
        param.register_post_accumulate_grad_hook(step)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    x = torch.ones(1, WIDTH, device=world.device)
    for _ in range(2):
        for each in (model, reference):
            twins.mean_square(each, x).backward()
        optimizer.step()
        optimizer.zero_grad()
    twins.assert_same_parameters(model, reference)
