# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class SideLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.stem(x)
        logits = self.head(self.norm(hidden))
        self.side = self.head(hidden)
        return logits


class TestFSDP2ListSideLoss(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_side_loss(self):
        mesh = self.build_device_mesh()
        model = SideLoss().to(self.device_type)
        fully_shard([model.norm, model.head], mesh=mesh)
        fully_shard(model, mesh=mesh)
        loss = model(torch.rand(3, 4, device=self.device_type)).sum()
        (loss + model.side.sum()).backward()
        self.assertEqual(model.head.bias.grad.full_tensor().tolist(), [6.0] * 4)


if __name__ == "__main__":
    run_tests()
