"""The ways to make a model data parallel, for tests that hold under each."""

import pytest

from torch_overlay.testing import releases
from torch_overlay.testing.twins import shard, shard_fsdp1

WRAPPERS = [
    pytest.param("fsdp2", marks=releases.needs_fsdp2),
    "fsdp1",
    pytest.param("fsdp1-orig-params", marks=releases.needs_use_orig_params),
    "ddp",
]


def wrap(wrapper, model, world):
    if wrapper == "fsdp2":
        return shard(model, world.mesh)
    if wrapper == "ddp":
        return releases.wrap_ddp(model, world.device)
    return shard_fsdp1(model, world.device, use_orig_params=wrapper == "fsdp1-orig-params")
