"""Hooks the tensors in dataclasses, which are leaves to pytree, without copying them."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.fsdp._common_utils import _GradTensorSearch, collect_grad_tensors

from ._fsdp_common import TrainingState


__all__: list[str] = []

# How many objects to look at, so that a large config costs no time on each step
_BUDGET = 32
_LEAVES = frozenset((torch.Tensor, type(None)))


class DataclassHooks:
    def __init__(self) -> None:
        self.resharded_early = False
        self._start: int | None = None  # the running forward's first sequence number
        self._handles: list[Any] = []
        self._searches_all: bool | None = None  # whether the budget misses outputs

    def pre_forward(self, group: Any, inputs: Any, is_hooked: bool) -> None:
        """
        If no input carries the post-backward hook, then frees the parameters when
        the gradient reaches one in a dataclass. The reduction stays at the end of
        the backward, since the ranks need not agree on which inputs they read.
        """
        if self._start is not None:
            return  # a forward method that calls the module
        self._start, self.resharded_early = torch.autograd._get_sequence_nr(), False
        if is_hooked or group._post_forward_indices or not group._module_fqn:
            return

        def reshard(grad: torch.Tensor) -> None:
            if group._training_state == TrainingState.PRE_BACKWARD and getattr(
                group, "reshard_after_backward", True
            ):
                group.reshard()
                group._training_state, self.resharded_early = TrainingState.IDLE, True

        for tensor in _GradTensorSearch(inputs, _BUDGET).tensors:
            # Autograd runs newer nodes first, but for leaves and on other devices
            if tensor.grad_fn is not None and tensor.device == group.device:
                self._handles.append(tensor.register_hook(reshard))
                # Go ahead of the hook that unshards the group before this one
                hooks: Any = tensor._backward_hooks
                hooks.update([(key, hooks.pop(key)) for key in list(hooks)[:-1]])

    def find_outputs(self, output: Any, leaves: list[Any]) -> list[torch.Tensor]:
        """
        Returns the tensors in ``output``, other than ``leaves``, that the forward
        computed. A hook on one that only passed through would unshard for nothing.
        """
        if torch.compiler.is_dynamo_compiling():
            return list(collect_grad_tensors(output))
        start, handles = self._start or 0, self._handles
        self._start, self._handles = None, []
        if not handles and _LEAVES.issuperset(map(type, leaves)):
            return []

        def is_new(x: torch.Tensor) -> bool:
            return x.grad_fn is not None and x.grad_fn._sequence_nr() >= start

        visible = {id(x): x for x in leaves if isinstance(x, torch.Tensor)}
        if handles and not all(is_new(x) for x in visible.values() if x.requires_grad):
            for handle in handles:
                handle.remove()
        if torch.autograd._get_sequence_nr() <= start:
            return []
        search = _GradTensorSearch(output, _BUDGET)
        found = {id(x): x for x in search.tensors if is_new(x)}
        if not search.is_complete and (self._searches_all is not False or not found):
            known = {*found, *visible}
            found = {id(x): x for x in collect_grad_tensors(output) if is_new(x)}
            self._searches_all = self._searches_all or not found.keys() <= known
        return [x for key, x in found.items() if key not in visible]
