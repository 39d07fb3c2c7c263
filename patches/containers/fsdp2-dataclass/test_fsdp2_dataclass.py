# Owner(s): ["oncall: distributed"]

import copy
import dataclasses

import torch
from torch import nn
from torch.distributed._composable import fsdp
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import (
    DTensorTestBase,
    with_comms,
)


@dataclasses.dataclass
class HiddenState:
    value: torch.Tensor


class DataclassBlock(nn.Linear):
    def forward(self, state):
        return HiddenState(super().forward(state.value).tanh())


class TestFSDP2Dataclass(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_dataclass_input_output(self):
        torch.manual_seed(0)
        plain = nn.Sequential(*(DataclassBlock(4, 4) for _ in range(3)))
        model, mesh = (
            copy.deepcopy(plain.to(self.device_type)),
            self.build_device_mesh(),
        )
        for module in (*model, model):
            fsdp.fully_shard(module, mesh=mesh)
        inputs = []
        for each in (model, plain):
            inputs.append(torch.ones(2, 4, device=self.device_type, requires_grad=True))
            each(HiddenState(inputs[-1])).value.sum().backward()
        self.assertEqual(inputs[0].grad, inputs[1].grad)
        for param in model.parameters():
            self.assertIsNotNone(param.grad)


if __name__ == "__main__":
    run_tests()
