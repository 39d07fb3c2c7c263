"""Notes a gradient that outlives FSDP2's `reset_iter_state`, and is there in the next forward."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from . import callers, import_hooks, labels, samples


class Resets:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.groups: weakref.WeakSet[Any] = weakref.WeakSet()  # with no forward since their reset
        self.is_watching = False

    def install(self) -> None:
        import_hooks.after("torch.distributed.fsdp._fully_shard._fsdp_param_group", self._watch)

    def _watch(self, module: Any) -> None:
        import_hooks.before_call(module.FSDPParamGroup, "_reset_iter_state", self._on_reset)

    def _on_reset(self, group: Any) -> None:
        self.groups.add(group)
        if not self.is_watching:
            self.is_watching = True
            callers.around(type(group), "pre_forward", self._on_forward)

    def _on_forward(self, prepare: Any, group: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Until now, the job could drop the gradients by itself."""
        if group in self.groups:
            self.groups.remove(group)
            kept = [each for each in group.fsdp_params if _has_a_gradient(each)]
            if names := [labels.without_wrappers(each._param_fqn or "") for each in kept]:
                self.note("outlived a reset", names=names)
        return prepare(group, *args, **kwargs)


def _has_a_gradient(param: Any) -> bool:
    return any(any(samples.head(each)) for each in labels.fsdp2_unreduced(param))
