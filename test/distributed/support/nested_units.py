"""A model whose FSDP1 units each hold the next, and its sharded state dict."""

import torch
from torch import nn

from torch_overlay.testing.releases import FSDP, StateDictType, wrap_fsdp1
from torch_overlay.testing.twins import WIDTH


class Level(nn.Module):
    """Has parameters on both sides of the next level, so that the keys interleave."""

    def __init__(self, depth=3, width=WIDTH):
        super().__init__()
        self.first = nn.Linear(width, width)
        self.inner = Level(depth - 1, width) if depth > 1 else nn.Identity()
        self.last = nn.Linear(width, width)

    def forward(self, x):
        return self.last(x + self.inner(torch.tanh(self.first(x))))


def unit_bytes(width=WIDTH):
    return 2 * (width * width + width) * 4


def wrap_levels(model, device, **options):
    """Make each level a unit, innermost first, and return the wrapped root."""
    for parent in reversed(list(model.modules())):
        for name, child in parent.named_children():
            if isinstance(child, Level):
                setattr(parent, name, wrap_fsdp1(child, device, **options))
    return wrap_fsdp1(model, device, **options)


def sharded_mode(model, *config):
    return FSDP.state_dict_type(model, StateDictType.SHARDED_STATE_DICT, *config)


def sharded_state_dict(model, *config):
    with sharded_mode(model, *config):
        return model.state_dict()
