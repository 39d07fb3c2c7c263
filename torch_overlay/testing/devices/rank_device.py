"""What a rank does with its device before and after the test."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..sim import simulator
from . import fork_safety

if TYPE_CHECKING:
    import torch


def take(kind: str, index: int | None, count: int | None) -> torch.device:
    """Make the device this rank's current one. ``count`` sets the number of simulated ones."""
    import torch

    _turn_tf32_off()
    if index is None:
        return torch.device("cpu")
    if kind == "sim":
        simulator.seat(index, count)
        return torch.device("sim", index)
    was_started = fork_safety.has_started_driver()
    try:
        torch.cuda.set_device(index)
        torch.cuda.init()
    except RuntimeError as error:
        if was_started:
            raise RuntimeError(fork_safety.explanation()) from error
        raise
    return torch.device("cuda", index)


def _turn_tf32_off() -> None:
    """It keeps ten bits of a float32, which no comparison with a plain copy survives."""
    import torch

    os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)  # NVIDIA's images set it.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch._C._set_cudnn_allow_tf32(False)  # Importing PyTorch's test helpers locks the public flag.


def start_communicator(device: torch.device) -> None:
    """NCCL connects at its first collective, which can take a minute of the test's time."""
    import torch

    if device.type == "sim":
        # An all-reduce would settle the ranks' devices, and a test may choose others.
        torch.distributed.barrier()
    elif device.type != "cpu":
        torch.distributed.all_reduce(torch.zeros(1, device=device))
        finish_work(device)


def finish_work(device: torch.device) -> None:
    import torch

    if device.type != "cpu":
        getattr(torch, device.type).synchronize(device)
