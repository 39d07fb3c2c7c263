# Owner(s): ["oncall: distributed"]

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.common_distributed import MultiProcessTestCase
from torch.testing._internal.common_utils import run_tests


@dataclass
class DataclassResult:
    value: torch.Tensor


class ReturnsDataclass(nn.Linear):
    def forward(self, x):
        return DataclassResult(super().forward(x))


class TestDDPDataclass(MultiProcessTestCase):
    @property
    def world_size(self):
        return 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_dataclass_output(self):
        store = dist.FileStore(self.file_name, self.world_size)
        dist.init_process_group(
            "gloo", store=store, rank=self.rank, world_size=self.world_size
        )
        model = DistributedDataParallel(
            ReturnsDataclass(1, 1), find_unused_parameters=True
        )
        model(torch.tensor([[float(self.rank)]])).value.sum().backward()
        self.assertEqual(model.module.weight.grad.item(), 0.5)


if __name__ == "__main__":
    run_tests()
