"""
[Note: Post-backward without a hook]
A group's post-backward runs from a hook on its inputs. If all inputs that require
gradient are in containers that FSDP does not copy, then there is no such hook,
and the group would keep its full parameters and gradients to the end.

Autograd runs newer nodes first, so a group's backward is over as soon as a node
from before its forward is reached. A tensor hook on an input shows that. But
ranks may differ in which inputs they read, and must still agree on the order of
collectives. So a group is also ended ahead of any collective that shows the same:
the pre-backward of an earlier group, or the post-backward of an enclosing one.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.distributed._container_search import BUDGET, search

from ._fsdp_common import TrainingState


__all__: list[str] = []

_clock = itertools.count()


class BackwardOrder:
    """When one group's forward ran. See [Note: Post-backward without a hook]."""

    def __init__(self) -> None:
        self.started = self.ended = -1  # the last forward
        self.first_started: int | None = None  # set if this has to end the backward

    def pre_forward(self, group: Any, inputs: Any, hooked_inputs: Any) -> None:
        if is_dynamo_compiling() or self.started > self.ended:  # within its own forward
            return
        self.started = next(_clock)
        if group._post_forward_indices:
            return  # the backward of an earlier forward may be still to come
        self.first_started = None
        if inputs[0] is not hooked_inputs[0] or inputs[1] is not hooked_inputs[1]:
            return
        if not group._module_fqn or not torch.is_grad_enabled() or _compiles_backward():
            return

        def is_watchable(tensor: torch.Tensor) -> bool:
            # Leaves and other devices are outside of autograd's order
            return tensor.grad_fn is not None and tensor.device == group.device

        def hook(grad: torch.Tensor) -> None:
            if self.first_started is not None:
                _end_groups(group, self.first_started - 1)

        for tensor in search(inputs, is_watchable, BUDGET).hidden:
            self.first_started = self.started
            tensor.register_hook(hook)
            # Go ahead of the hook that unshards the group before this one
            hooks: Any = tensor._backward_hooks
            hooks.update([(key, hooks.pop(key)) for key in list(hooks)[:-1]])

    def post_forward(self) -> None:
        if not is_dynamo_compiling():
            self.ended = next(_clock)

    def pre_backward(self, group: Any) -> None:
        stack = group.comm_ctx.unended_groups
        # The hook on a leaf may run in the middle of another group's backward
        if stack and not hasattr(torch._C._current_autograd_node(), "variable"):
            _end_groups(group, self.ended)
        if self.first_started is not None:
            stack.append(weakref.ref(group))

    def post_backward(self, group: Any) -> None:
        if group.comm_ctx.unended_groups and self.started >= 0:
            _end_groups(group, self.started)


def _end_groups(group: Any, time: int) -> None:
    """Runs the post-backward of the groups whose forward started after ``time``."""
    stack = group.comm_ctx.unended_groups
    while stack:
        last = stack[-1]()
        if last is None or last._training_state != TrainingState.PRE_BACKWARD:
            stack.pop()
        elif (last._backward_order.first_started or 0) > time:
            stack.pop()
            last.post_backward()
        else:
            return


def _compiles_backward() -> bool:
    """Compiled autograd has its own way to run a post-backward."""
    compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
    return getattr(compiled_autograd, "compiled_autograd_enabled", False)
