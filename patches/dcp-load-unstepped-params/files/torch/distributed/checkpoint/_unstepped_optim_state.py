"""Finds the optimizer state that a checkpoint is right not to have."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Collection, Iterable

import torch
from torch.distributed.checkpoint._initial_optim_state import get_local_tensors


__all__: list[str] = []


def find_unstepped_keys(state_dict: dict[str, Any], saved: Collection[str]) -> set[str]:
    """
    Returns the keys of the flat ``state_dict`` that hold the initial state of
    parameters for which the checkpoint, with the keys ``saved``, has none.
    """
    found: set[str] = set()
    if all(key in saved for key in state_dict):
        return found
    splits = (str(key).rpartition("param_groups.") for key in state_dict)
    for prefix in {prefix for prefix, is_found, _ in splits if is_found}:
        ours, theirs = (_by_param(keys, prefix) for keys in (state_dict, saved))
        # Unless each has its own hyperparameters, a renamed one would pass for new
        is_nested = f"{prefix}param_groups.0.params" in state_dict
        if is_nested and theirs.keys() - ours.keys():
            continue
        for param in ours.keys() - theirs.keys():
            if _is_initial(
                {name: state_dict[key] for name, key in ours[param].items()}
            ):
                found.update(ours[param].values())
    return found


def _by_param(keys: Iterable[str], prefix: str) -> dict[str, dict[str, str]]:
    params: dict[str, dict[str, str]] = defaultdict(dict)
    for key in map(str, keys):
        if key.startswith(f"{prefix}state."):
            param, _, name = key.rpartition(".")
            params[param][name] = key
    return params


def _is_initial(state: dict[str, Any]) -> bool:
    return all(
        not any(local.any() for local in get_local_tensors(value))
        if isinstance(value, torch.Tensor)
        else value in (0, None)
        for value in ([state["step"]] if "step" in state else state.values())
    )
