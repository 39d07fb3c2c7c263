"""Tells whether an optimizer that has not stepped yet has the state to match."""

from __future__ import annotations

from typing import Any

import torch

from . import samples, summaries


def with_a_false_step(optimizer: Any) -> list[Any]:
    """Its parameters, if it has counted one step for each, and has never seen a gradient."""
    found = []
    for param, state in optimizer.state.items():
        if not isinstance(state, dict) or not _is_one(state.get("step")):
            return []
        moments = [each for each in state.values() if torch.is_tensor(each) and each.dim()]
        readable = list(filter(summaries.is_readable, map(summaries.local, moments)))
        if any(summaries.summary(each)[1] for each in readable):
            return []
        if readable:
            found.append(param)
    return found


def _is_one(step: Any) -> bool:
    return (samples.head(step) if torch.is_tensor(step) else [step]) == [1]
