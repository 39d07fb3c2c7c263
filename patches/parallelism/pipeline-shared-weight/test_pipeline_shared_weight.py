# Owner(s): ["oncall: distributed"]

import torch
from torch.distributed.pipelining._backward import stage_backward_input
from torch.distributed.pipelining._backward import stage_backward_weight
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.common_utils import TestCase


class TestPipelineSharedWeight(TestCase):
    def test_weight_used_twice(self):
        x = torch.randn(4, 4, requires_grad=True)
        weights = [torch.randn(4, 4, requires_grad=True)]

        def loss():
            return (x @ weights[0] @ weights[0]).sum()

        expected = torch.autograd.grad(loss(), weights)
        _, groups = stage_backward_input([loss()], None, [x], iter(weights))
        stage_backward_weight(iter(weights), groups)
        self.assertEqual([weight.grad for weight in weights], list(expected))


if __name__ == "__main__":
    run_tests()
