"""Creates the state that an optimizer starts a parameter with, without a step."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any, Iterable, Iterator

import torch


__all__: list[str] = []


def add_initial_state(optim: Any, params: Iterable[torch.Tensor]) -> bool:
    """Returns ``False``, and does nothing, for optimizers outside of torch.optim."""
    step = getattr(type(optim), "step", None)
    is_builtin = getattr(step, "__module__", "").startswith("torch.optim.")
    if not is_builtin or not hasattr(optim, "_init_group"):
        return False
    num_lists = len(inspect.signature(optim._init_group).parameters) - 1
    groups = {param: group for group in optim.param_groups for param in group["params"]}
    for param in params:
        if isinstance(optim, torch.optim.SGD):
            _add_momentum(optim, groups[param], param)
            continue
        grad, dtype = param.grad, getattr(param, "grad_dtype", None)
        param.grad = torch.zeros_like(param, dtype=dtype)
        try:
            lists: list[list] = [[] for _ in range(num_lists)]
            optim._init_group({**groups[param], "params": [param]}, *lists)
        finally:
            param.grad = grad
    return True


@contextlib.contextmanager
def uncounted_step(optim: Any) -> Iterator[None]:
    """Keeps a step on zero gradients from leaving a mark on the state."""
    decays = [(g, g["weight_decay"]) for g in optim.param_groups if "weight_decay" in g]
    for group, _ in decays:
        group["weight_decay"] = 0.0
    try:
        yield
    finally:
        for group, decay in decays:
            group["weight_decay"] = decay
    for state in (*optim.state.values(), *optim.param_groups):
        step = state.get("step") if isinstance(state, dict) else None
        if (
            isinstance(step, (torch.Tensor, int, float))
            and torch.as_tensor(step).eq(1).all()
        ):
            state["step"] = step - 1


def get_local_tensors(value: Any) -> list[torch.Tensor]:
    if hasattr(value, "local_shards"):
        return [shard.tensor for shard in value.local_shards()]
    return [value.to_local() if hasattr(value, "to_local") else value]


def watch_for_blank_momentum(optim: Any) -> None:
    """
    SGD starts without a momentum buffer. Zeros do the same, except that they would
    dampen the first gradient. So they are negative zeros, which a sum of gradients
    is not, and the next step drops the buffers that hold them.
    """
    if isinstance(optim, torch.optim.SGD) and any(
        group.get("dampening") for group in optim.param_groups
    ):
        optim._may_have_blank_momentum = True  # type: ignore[attr-defined]
        if _drop_blank_momentum not in optim._optimizer_step_pre_hooks.values():
            optim.register_step_pre_hook(_drop_blank_momentum)


def _add_momentum(optim: Any, group: dict[str, Any], param: torch.Tensor) -> None:
    if group["momentum"] != 0:
        optim.state[param]["momentum_buffer"] = torch.full_like(param, -0.0)


def _drop_blank_momentum(optim: Any, args: Any, kwargs: Any) -> None:
    if not vars(optim).pop("_may_have_blank_momentum", False):
        return
    for param, state in list(optim.state.items()):
        if (buffer := state.get("momentum_buffer")) is not None:
            (local,) = get_local_tensors(buffer)
            if not local.any() and local.signbit().any():
                del optim.state[param]
