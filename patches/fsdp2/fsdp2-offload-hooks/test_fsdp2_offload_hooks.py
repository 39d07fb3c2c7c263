# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._composable.fsdp import CPUOffloadPolicy
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms
from torch.testing._internal.common_utils import run_tests


class TestFSDP2OffloadHooks(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_copy_is_done_before_the_hook(self):
        if self.device_type == "cpu":
            torch.distributed.barrier()  # a peer may still be connecting
            self.skipTest("CPU offload needs an accelerator")
        model = nn.Linear(4, 4, bias=False)
        fully_shard(
            model, mesh=self.build_device_mesh(), offload_policy=CPUOffloadPolicy()
        )
        (fsdp_param,) = model._get_fsdp_state()._fsdp_param_group.fsdp_params
        pending = []
        model.weight.register_post_accumulate_grad_hook(
            lambda _: pending.append(fsdp_param.grad_offload_event)
        )
        model(torch.ones(1, 4, device=self.device_type)).sum().backward()
        self.assertEqual(pending, [None])


if __name__ == "__main__":
    run_tests()
