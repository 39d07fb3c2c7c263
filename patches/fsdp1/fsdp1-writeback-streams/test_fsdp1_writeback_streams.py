# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import (
    DTensorTestBase,
    with_comms,
)


class TestFSDPWritebackStreams(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_a_replaced_gradient_is_accumulated_into(self):
        if self.device_type == "cpu":
            torch.distributed.barrier()  # a peer may still be connecting
            self.skipTest("only an accelerator has streams")
        device = torch.empty(0, device=self.device_type).device
        layer = nn.Linear(4, 4, bias=False).to(device)
        model = FSDP(layer, device_id=device, use_orig_params=True)
        x = torch.ones(1, 4, device=device)
        model(x).sum().backward()
        loss = model(x).sum()
        (shard,) = model._flat_param._params
        shard.grad = torch.full_like(shard, 5) * 2
        loss.backward()
        self.assertEqual(shard.grad, torch.full_like(shard, 11))


if __name__ == "__main__":
    run_tests()
