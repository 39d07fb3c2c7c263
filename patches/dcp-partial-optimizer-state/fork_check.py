# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.common_utils import TestCase


class TestDCPPartialOptimizerState(TestCase):
    def test_unused_parameter(self):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        optimizer = torch.optim.AdamW(model.parameters())
        model[0](torch.ones(4)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        state = get_optimizer_state_dict(model, optimizer)["state"]
        self.assertEqual(set(state), {name for name, _ in model.named_parameters()})


if __name__ == "__main__":
    run_tests()
