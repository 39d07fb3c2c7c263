"""Train on micro-batches that each have their own loss, and tell a missing gradient from zeros."""

import contextlib

import torch

from torch_overlay.testing import twins


def without_gradient(model):
    model = getattr(model, "_orig_mod", model)
    names = (name for name, param in model.named_parameters() if param.grad is None)
    return sorted(name.removeprefix("module.").removeprefix("_orig_mod.") for name in names)


def assert_accumulates_alike(
    model,
    reference,
    world,
    losses,
    *,
    defer=twins.no_sync,
    steps=3,
    tolerance=twins.FP32,
    set_to_none=True,
):
    """Each step runs one backward for each ``loss(module, x, rank)`` of ``losses``.

    All but the last run under ``defer(model)``. Weight decay and momentum move a parameter whose
    gradient is zero, and leave one alone whose gradient is None.
    """
    optimizers = [
        torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)
        for each in (model, reference)
    ]
    torch.manual_seed(0)
    batches = torch.randn(steps, len(losses), world.size, 4, twins.WIDTH).to(world.device)
    for step in range(steps):
        when = f" at step {step}"
        for micro, loss in enumerate(losses):
            with defer(model) if micro < len(losses) - 1 else contextlib.nullcontext():
                actual = loss(model, batches[step, micro, world.rank], world.rank)
                actual.backward()
            for rank in range(world.size):
                expected = loss(reference, batches[step, micro, rank], rank)
                (expected / world.size).backward()
                if rank == world.rank:
                    assert torch.isclose(actual, expected, tolerance.rtol, tolerance.atol), (
                        f"loss differs from the plain copy{when}"
                    )
        assert without_gradient(model) == without_gradient(reference), (
            f"the set of parameters without a gradient differs from the plain copy{when}"
        )
        twins.assert_same_gradients(model, reference, tolerance, when)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=set_to_none)
        twins.assert_same_parameters(model, reference, tolerance, when)
