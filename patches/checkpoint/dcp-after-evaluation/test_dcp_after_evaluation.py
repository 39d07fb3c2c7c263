# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestDCPAfterEvaluation(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_optimizer_state(self):
        mesh = self.build_device_mesh()
        model = fully_shard(nn.Linear(4, 4).to(self.device_type), mesh=mesh)
        model = fully_shard(nn.Sequential(model, nn.LayerNorm(4)), mesh=mesh)
        optimizer = torch.optim.Adam(model.parameters())
        with torch.no_grad():
            model(torch.ones(1, 4, device=self.device_type))
        state = get_optimizer_state_dict(model, optimizer)
        self.assertEqual(state["param_groups"][0]["params"], list(model.state_dict()))


if __name__ == "__main__":
    run_tests()
