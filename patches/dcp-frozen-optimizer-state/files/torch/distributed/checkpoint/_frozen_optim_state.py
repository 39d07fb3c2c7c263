"""
[Note: Optimizer state of frozen parameters]
A load fills in the state dict that it is given. Whether a frozen parameter needs a
place in there depends on the checkpoint, which ``get_optimizer_state_dict`` does not
see. So it leaves an offer to add such places, which the load planner takes up.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from typing import Any, Callable, Collection, Iterable, Iterator

import torch
from torch.distributed.checkpoint._initial_optim_state import add_initial_state
from torch.utils.weak import WeakIdKeyDictionary


__all__: list[str] = []

# From a dict of optimizer state, to a function from FQNs to their entries in it
_offers = WeakIdKeyDictionary()


@contextlib.contextmanager
def as_trainable(optim: Any, params: Collection[torch.Tensor]) -> Iterator[None]:
    """Unfreezes ``params`` for the time being, and gives a state to those without."""
    frozen = [param for param in params if not param.requires_grad]
    for param in frozen:
        param.requires_grad_(True)
    try:
        if optim.state:  # else `_init_optim_state` is about to
            missing = [p for p in params if p.numel() and not optim.state.get(p)]
            add_initial_state(optim, missing)
        yield
    finally:
        for param in frozen:
            param.requires_grad_(False)


def get_fqns_with_state(keys: Iterable[Any], prefix: str) -> set[str]:
    """Returns the FQNs among flat keys such as ``{prefix}{fqn}.exp_avg``."""
    return {
        key[len(prefix) :].rpartition(".")[0]
        for key in map(str, keys)
        if key.startswith(prefix)
    }


def with_offer(state: dict[str, Any], get_entries: Callable) -> dict[str, Any]:
    state = OrderedDict(state)  # a plain dict takes no weak reference
    _offers[state] = get_entries
    return state


def take_up_offers(state_dict: Any, saved: Collection[str], prefix: str = "") -> None:
    """Adds the entries that the checkpoint, with the keys ``saved``, has state for."""
    if not _offers or not isinstance(state_dict, (dict, list)):
        return
    if isinstance(state_dict, OrderedDict) and state_dict in _offers:
        state_dict.update(_offers[state_dict](saved, prefix))
        return
    items = (
        state_dict.items() if isinstance(state_dict, dict) else enumerate(state_dict)
    )
    for key, value in items:
        if isinstance(value, (dict, list)):
            take_up_offers(value, saved, f"{prefix}{key}.")
