# Owner(s): ["oncall: distributed"]

from torch import nn
from torch.distributed.tensor.parallel import parallelize_module
from torch.distributed.tensor.parallel import SequenceParallel
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms


class TestSequenceParallelFrozenParams(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_frozen_weight(self):
        mesh = self.build_device_mesh()
        module = nn.LayerNorm(4).to(self.device_type)
        module.weight.requires_grad_(False)
        parallelize_module(module, mesh, SequenceParallel())
        self.assertFalse(module.weight.requires_grad)
        self.assertTrue(module.bias.requires_grad)


if __name__ == "__main__":
    run_tests()
