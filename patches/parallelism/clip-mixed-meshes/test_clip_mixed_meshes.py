# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor import Shard
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestClipMixedMeshes(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_dtensor_and_plain_gradient(self):
        mesh = self.build_device_mesh()
        ones = torch.ones(8, device=self.device_type)
        params = [nn.Parameter(distribute_tensor(ones, mesh, [Shard(0)]))]
        params.append(nn.Parameter(ones.clone()))
        for param in params:
            param.grad = torch.ones_like(param)
        norm = nn.utils.clip_grad_norm_(params, 1.0)
        self.assertEqual(norm.full_tensor().item(), 4.0)
        self.assertEqual(params[0].grad.full_tensor(), ones / 4)
        self.assertEqual(params[1].grad, ones / 4)


if __name__ == "__main__":
    run_tests()
