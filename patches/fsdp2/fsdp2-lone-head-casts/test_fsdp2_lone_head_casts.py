# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._composable.fsdp import MixedPrecisionPolicy
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestFSDP2LoneHeadCasts(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_head_alone(self):
        mesh = self.build_device_mesh()
        model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4)).to(self.device_type)
        policy = MixedPrecisionPolicy(torch.float32, output_dtype=torch.bfloat16)
        fully_shard(list(model), mesh=mesh, mp_policy=policy)
        fully_shard(model, mesh=mesh)
        x = torch.rand(3, 4, device=self.device_type)
        self.assertEqual(model(x).dtype, torch.bfloat16)
        self.assertEqual(model[1](x).dtype, torch.bfloat16)


if __name__ == "__main__":
    run_tests()
