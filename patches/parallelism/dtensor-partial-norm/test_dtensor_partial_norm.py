# Owner(s): ["oncall: distributed"]

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor import Partial
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestDTensorPartialNorm(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_norm(self):
        mesh = self.build_device_mesh()
        part = torch.eye(2, device=self.device_type)[self.rank] * (3 + self.rank)
        norm = torch.linalg.vector_norm(DTensor.from_local(part, mesh, [Partial()]))
        self.assertEqual(norm.full_tensor().item(), 5.0)


if __name__ == "__main__":
    run_tests()
