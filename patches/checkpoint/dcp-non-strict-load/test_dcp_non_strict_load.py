# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.checkpoint.state_dict import set_optimizer_state_dict
from torch.distributed.checkpoint.state_dict import StateDictOptions
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.common_utils import TestCase


class TestDCPNonStrictLoad(TestCase):
    def test_missing_optimizer_state(self):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        optimizer = torch.optim.AdamW(model.parameters())
        options = StateDictOptions(flatten_optimizer_state_dict=True, strict=False)
        saved = get_optimizer_state_dict(model, optimizer, options=options)
        saved = {k: v for k, v in saved.items() if not k.startswith("state.1.bias")}
        saved["state.1.weight.exp_avg"] = torch.ones(4, 4)
        set_optimizer_state_dict(model, optimizer, saved, options=options)
        self.assertEqual(optimizer.state[model[1].weight]["exp_avg"], torch.ones(4, 4))
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
        self.assertEqual(optimizer.state[model[1].bias]["step"], 1)


if __name__ == "__main__":
    run_tests()
