# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestFSDP2ResetGradients(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_reset_drops_accumulated_gradients(self):
        mesh = self.build_device_mesh()
        model = fully_shard(nn.Linear(4, 4).to(self.device_type), mesh=mesh)
        x = torch.ones(1, 4, device=self.device_type)
        model.set_requires_gradient_sync(False)
        model(x).sum().backward()
        model.reset_iter_state()
        model.zero_grad()
        model.set_requires_gradient_sync(True)
        model(x).sum().backward()
        self.assertEqual(model.bias.grad.full_tensor().tolist(), [1.0] * 4)


if __name__ == "__main__":
    run_tests()
