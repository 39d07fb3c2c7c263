"""Reads the first few values of a tensor, which costs the same for any size."""

from __future__ import annotations

from typing import Any

import torch

from . import asides, summaries

_MOST = 16


@asides.aside()
def head(tensor: Any) -> list[float]:
    """Of this rank's part, in row-major order. Empty if there is nothing to read."""
    if asides.is_captured() or asides.is_transformed(tensor):
        return []
    part = summaries.local(tensor)
    if not summaries.is_readable(part):
        return []
    if torch.cuda.is_initialized() and not summaries.IS_SIMULATED:
        torch.cuda.synchronize()
    part = summaries.unnoticed(part)
    while part.dim() > 1 and part[0].numel() >= _MOST:
        part = part[0]
    return (part[:_MOST] if part.dim() else part).flatten()[:_MOST].tolist()


def precision(*dtypes: Any) -> float:
    """Of the coarsest."""
    floats = [each for each in dtypes if each is not None and each.is_floating_point]
    return max((torch.finfo(each).eps for each in floats), default=0.0)
