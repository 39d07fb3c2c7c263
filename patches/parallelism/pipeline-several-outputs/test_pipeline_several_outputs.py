# Owner(s): ["oncall: distributed"]

import torch
from torch.distributed.pipelining._backward import stage_backward_input
from torch.distributed.pipelining._backward import stage_backward_weight
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.common_utils import TestCase


class SumAndDifference(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        return x + weight, x - weight

    @staticmethod
    def backward(ctx, first, second):
        return first + second, first - second


class TestPipelineSeveralOutputs(TestCase):
    def test_second_output(self):
        x = torch.randn(4, 4, requires_grad=True)
        weights = [torch.randn(4, 4, requires_grad=True) for _ in range(2)]

        def loss():
            return (SumAndDifference.apply(x, weights[0])[1] @ weights[1]).sum()

        expected = torch.autograd.grad(loss(), weights)
        _, groups = stage_backward_input([loss()], None, [x], iter(weights))
        stage_backward_weight(iter(weights), groups)
        self.assertEqual([weight.grad for weight in weights], list(expected))


if __name__ == "__main__":
    run_tests()
