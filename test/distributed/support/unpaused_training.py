"""Train as a real job does, without the host ever waiting for the device, and compare afterwards.

Reading a loss or a gradient at each step would order the streams, and so hide a missing wait.
"""

import contextlib

import torch

from torch_overlay.testing import twins

STEPS = 4  # DDP rebuilds its buckets as late as the third.


@contextlib.contextmanager
def counting_host_waits(world):
    """Gives a list that ends up holding the count. Only the simulated device counts them."""
    count = torch.sim.host_synchronizations if world.device.type == "sim" else int
    found, before = [], count()
    yield found
    found.append(count() - before)


def backward_once(model, x):
    twins.mean_square(model, x).backward()


def assert_runs_ahead_alike(
    model, reference, world, backward=backward_once, *, after_step=None, tolerance=twins.FP32
):
    """``backward(model, batch)`` fills the gradients. Returns the host's waits in the last step."""
    torch.manual_seed(0)
    batches = torch.randn(STEPS, world.size, 4, twins.WIDTH).to(world.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        with counting_host_waits(world) as waits:
            optimizer.zero_grad()
            backward(model, batches[step, world.rank])
            optimizer.step()
            if after_step:
                after_step()
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1 / world.size)
    for step in range(STEPS):
        optimizer.zero_grad()
        for batch in batches[step]:
            backward(reference, batch)
        optimizer.step()
    twins.assert_same_parameters(model, reference, tolerance)
    return waits[0]
