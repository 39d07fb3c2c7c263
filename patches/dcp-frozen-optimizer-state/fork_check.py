# Owner(s): ["oncall: distributed"]

import tempfile
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.checkpoint.state_dict import set_optimizer_state_dict
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.common_utils import TestCase


class TestDCPFrozenOptimizerState(TestCase):
    def test_trained_and_then_frozen(self):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        optimizer = torch.optim.AdamW(model.parameters())
        model[0](torch.ones(4)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        model[0].requires_grad_(False)
        resumed = torch.optim.AdamW(model.parameters())
        loaded = get_optimizer_state_dict(model, resumed)
        with tempfile.TemporaryDirectory() as folder:
            saved = get_optimizer_state_dict(model, optimizer)
            dcp.save({"optimizer": saved}, checkpoint_id=folder)
            dcp.load({"optimizer": loaded}, checkpoint_id=folder)
        set_optimizer_state_dict(model, resumed, loaded)
        self.assertEqual(resumed.state[model[0].bias], optimizer.state[model[0].bias])


if __name__ == "__main__":
    run_tests()
