"""The body of every benchmarked test: train a small model under FSDP2, beside a plain copy."""

import copy
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from . import RANKS, TESTS


def train_and_compare(case: int, rank: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(case)
    width = 8 + case
    reference = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 4))
    model = copy.deepcopy(reference)
    mesh = init_device_mesh("cpu", (RANKS,))
    for unit in (model[0], model[2], model):
        fully_shard(unit, mesh=mesh, reshard_after_forward=bool(case % 2))
    batches = torch.randn(3, RANKS, 4, width)
    for module, inputs in ((model, batches[:, rank]), (reference, batches)):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for batch in inputs:
            optimizer.zero_grad()
            module(batch).square().mean().backward()
            optimizer.step()
    for sharded, plain in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(sharded.full_tensor(), plain)


def add_test_methods(test_class: type) -> None:
    """Give one of PyTorch's test classes the cases, a method each."""
    for case in range(TESTS):

        def test(self: Any, case: int = case) -> None:
            self.run_case(case)

        test.__name__ = f"test_fsdp2_{case}"
        setattr(test_class, test.__name__, test)
