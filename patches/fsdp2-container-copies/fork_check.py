# Owner(s): ["oncall: distributed"]

from collections import namedtuple

import torch
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import (
    DTensorTestBase,
    with_comms,
)


class Counted(namedtuple("Counted", "value")):
    built = 0

    def __new__(cls, value):
        Counted.built += 1
        return super().__new__(cls, value)


class Reader(nn.Linear):
    def forward(self, state):
        return super().forward(state.value)


class TestFSDP2ContainerCopies(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_hooking_an_argument_runs_no_constructor(self):
        model = fully_shard(
            Reader(4, 4).to(self.device_type), mesh=self.build_device_mesh()
        )
        model(
            Counted(torch.ones(2, 4, device=self.device_type).requires_grad_())
        ).sum().backward()
        self.assertEqual(Counted.built, 1)


if __name__ == "__main__":
    run_tests()
