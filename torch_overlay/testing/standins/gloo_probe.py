"""Find out what this build's gloo can do, by trying it on two throwaway ranks.

A vendor's snapshot can lie anywhere between two releases, so a version number does not tell.
"""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

from ..ranks import forks

_PATIENCE = 30  # seconds


def _either(*names: str) -> Callable[..., object]:
    return next(getattr(dist, name) for name in names if hasattr(dist, name))


def _reduce_scatter(operation: object) -> float:
    share = torch.zeros(1)
    _either("reduce_scatter_tensor", "_reduce_scatter_base")(share, torch.ones(2), operation)
    return share.item()


def _bf16() -> bool:
    total = torch.ones(1, dtype=torch.bfloat16)
    dist.all_reduce(total)
    return total.item() == 2


def _tensor_collectives() -> bool:
    both = torch.zeros(2)
    _either("all_gather_into_tensor", "_all_gather_base")(both, torch.ones(1))
    return (_reduce_scatter(dist.ReduceOp.SUM), both.tolist()) == (2, [1, 1])


def _average() -> bool:
    mean = torch.ones(1)
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    return (_reduce_scatter(dist.ReduceOp.AVG), mean.item()) == (1, 1)


_TRIALS = {
    "gloo-bf16": _bf16,
    "gloo-tensor-collectives": _tensor_collectives,
    "gloo-average": _average,
}


def _try_on(rank: int, path: str) -> frozenset[str]:
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = forks.LOOPBACK
    with open(os.devnull, "w") as nothing:  # gloo greets its peers aloud.
        os.dup2(nothing.fileno(), 1)
        os.dup2(nothing.fileno(), 2)
    store, timeout = dist.FileStore(path, 2), timedelta(seconds=_PATIENCE)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    lacking = set(_TRIALS)
    for name, trial in _TRIALS.items():
        with contextlib.suppress(RuntimeError, AttributeError, ValueError):
            if trial():
                lacking.remove(name)
    return frozenset(lacking)


@functools.cache
def gaps() -> frozenset[str]:
    """The names of the stand-ins for what gloo lacks. Safe before forking."""
    if not dist.is_gloo_available():
        return frozenset(_TRIALS)
    with forks.store_path() as path:
        trials = [functools.partial(_try_on, rank, path) for rank in range(2)]
        try:
            return forks.ask_children(trials, 2 * _PATIENCE)[0]
        except forks.NoAnswer:
            return frozenset()  # gloo does not start, which each test will say better.
