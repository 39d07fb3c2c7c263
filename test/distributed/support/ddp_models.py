"""Models for DDP's options that look at what a module returns."""

import pytest
import torch
from torch import nn

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, twin_models

MODES = {"find_unused": {"find_unused_parameters": True}, "static": {"static_graph": True}}
each_mode = pytest.mark.parametrize("mode", MODES)


def ddp_twins(world, build, mode=None, **options):
    model, reference = twin_models(build, device=world.device)
    return releases.wrap_ddp(model, world.device, **MODES.get(mode, {}), **options), reference


def ones(world):
    return torch.ones(4, WIDTH, device=world.device)


class TwoHeads(nn.Module):
    """Its forward is ``finish(first, second, *args, **kwargs)`` of the heads' outputs."""

    def __init__(self, finish):
        super().__init__()
        self.finish = finish
        self.trunk = nn.Linear(WIDTH, WIDTH)
        self.trunk.bias.requires_grad_(False)
        self.idle = nn.Linear(WIDTH, WIDTH)
        self.heads = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def forward(self, x, *args, **kwargs):
        x = self.trunk(x).tanh()
        return self.finish(*(head(x) for head in self.heads), *args, **kwargs)
