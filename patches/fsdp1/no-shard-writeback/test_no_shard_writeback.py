# Owner(s): ["oncall: distributed"]

import copy

import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import ShardingStrategy
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import (
    DTensorTestBase,
    with_comms,
)


class TestNoShardWriteback(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_writeback_orig_params_no_shard(self):
        device = torch.device(self.device_type)
        torch.manual_seed(0)
        plain = nn.Linear(4, 4).to(device)
        model = FSDP(
            copy.deepcopy(plain),
            device_id=device,
            sharding_strategy=ShardingStrategy.NO_SHARD,
            use_orig_params=True,
        )
        for each in (model, plain):
            each.weight.data = torch.arange(16.0, device=device).view(4, 4)
        x = torch.ones(2, 4, device=self.device_type)
        self.assertEqual(model(x), plain(x))


if __name__ == "__main__":
    run_tests()
