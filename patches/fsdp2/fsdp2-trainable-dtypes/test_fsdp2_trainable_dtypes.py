# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.full((4,), 2.0, dtype=torch.bfloat16))
        self.gate = nn.Parameter(torch.full((4,), 3.0))

    def forward(self, x):
        return x * self.weight * self.gate


class TestFSDP2TrainableDtypes(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_two_dtypes(self):
        mesh = self.build_device_mesh()
        model = fully_shard(Gated().to(self.device_type), mesh=mesh)
        model(torch.ones(4, device=self.device_type)).sum().backward()
        self.assertEqual(model.weight.grad.dtype, torch.bfloat16)
        self.assertEqual(model.weight.grad.full_tensor().tolist(), [3.0] * 4)
        self.assertEqual(model.gate.grad.full_tensor().tolist(), [2.0] * 4)


if __name__ == "__main__":
    run_tests()
