# Owner(s): ["oncall: distributed"]

import torch
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.common_utils import TestCase
from torch.distributed.utils import _to_kwargs


class TestForwardWithoutInputs(TestCase):
    def test_nothing_to_move(self):
        self.assertEqual(_to_kwargs((), {}, torch.device("cpu"), False), (((),), ({},)))


if __name__ == "__main__":
    run_tests()
