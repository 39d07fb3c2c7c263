# Owner(s): ["oncall: distributed"]

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor import Partial
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestDTensorScalePartial(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_foreach_mul(self):
        mesh = self.build_device_mesh()
        ones = torch.ones(4, device=self.device_type)
        partial = DTensor.from_local(ones, mesh, [Partial()])
        torch._foreach_mul_([partial], 3.0)
        self.assertEqual(partial.full_tensor().tolist(), [6.0] * 4)


if __name__ == "__main__":
    run_tests()
