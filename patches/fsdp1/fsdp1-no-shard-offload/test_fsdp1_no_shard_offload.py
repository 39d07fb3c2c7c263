# Owner(s): ["oncall: distributed"]

from unittest import mock
import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import ShardingStrategy
from torch.distributed.fsdp import CPUOffload
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms
from torch.testing._internal.common_utils import run_tests


class TestFSDPNoShardOffload(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_device_copy_is_recorded(self):
        if self.device_type == "cpu":
            torch.distributed.barrier()  # a peer may still be connecting
            self.skipTest("CPU offload needs an accelerator")
        device = torch.empty(0, device=self.device_type).device
        model = FSDP(
            nn.Linear(4, 4),
            device_id=device,
            sharding_strategy=ShardingStrategy.NO_SHARD,
            cpu_offload=CPUOffload(offload_params=True),
        )
        loss = model(torch.ones(1, 4, device=device)).sum()
        name = "torch.distributed.fsdp._flat_param._no_dispatch_record_stream"
        with mock.patch(name) as record_stream:
            loss.backward()
        record_stream.assert_called()


if __name__ == "__main__":
    run_tests()
