"""Adds a line to the rank's file before each collective. The launcher compares the files.

So the ranks send nothing that they would not have sent, and wait for nobody.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import callers, import_hooks, labels, settings
from .unit_numbers import UnitNumbers

# A process group's methods, each with its name and whether all ranks must pass as many bytes.
_METHODS = {
    "allreduce": ("all_reduce", True),
    "allreduce_coalesced": ("all_reduce", True),
    "broadcast": ("broadcast", True),
    "reduce": ("reduce", True),
    "_allgather_base": ("all_gather", True),
    "all_gather_single": ("all_gather", True),
    "allgather": ("all_gather", False),
    "allgather_coalesced": ("all_gather", False),
    "allgather_into_tensor_coalesced": ("all_gather", False),
    "all_gather_single_coalesced": ("all_gather", False),
    "_reduce_scatter_base": ("reduce_scatter", True),
    "reduce_scatter_single": ("reduce_scatter", True),
    "reduce_scatter": ("reduce_scatter", False),
    "reduce_scatter_tensor_coalesced": ("reduce_scatter", False),
    "reduce_scatter_single_coalesced": ("reduce_scatter", False),
    "alltoall": ("all_to_all", False),
    "alltoall_base": ("all_to_all", False),
    "all_to_all_single": ("all_to_all", False),
    "gather": ("gather", False),
    "gather_single": ("gather", False),
    "scatter": ("scatter", False),
    "barrier": ("barrier", False),
}
# DTensor's collectives reach the group in C++.
_FUNCTIONAL = {
    "all_reduce": ("all_reduce", True),
    "broadcast": ("broadcast", True),
    "all_gather_tensor": ("all_gather", False),
    "all_gather_single": ("all_gather", False),
    "reduce_scatter_tensor": ("reduce_scatter", False),
    "reduce_scatter_single": ("reduce_scatter", False),
    "all_to_all_single": ("all_to_all", False),
}


class CollectiveCalls:
    def __init__(
        self, folder: str, position: Callable[[], tuple[int, int]], note: Callable[..., None]
    ) -> None:
        self.folder, self.position, self.note = folder, position, note
        self.is_watching = True
        self.step = 0  # of the latest line
        self.introduced: set[str] = set()  # the groups whose ranks are in the file
        self.backward_line = ""
        self.armed: dict[int, Any] = {}  # weak references to the DDPs that await a backward
        # By the wrapped module. Not by its id, which a later model's module may get.
        self.fsdp1_units: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.numbers = UnitNumbers()
        self.has_noted_buckets = False

    def install(self) -> None:
        self.numbers.install()
        before_call = import_hooks.before_call
        for method, (call, is_sized) in _METHODS.items():
            before_call(dist.ProcessGroup, method, functools.partial(self._on_call, call, is_sized))
        import_hooks.after("torch.distributed._functional_collectives", self._watch_functional)
        import_hooks.after("torch.distributed.algorithms.join", self._watch_join)
        on_sync = functools.partial(self._on_call, "broadcast of a module's state", False)
        before_call(dist, "_broadcast_coalesced", on_sync)
        before_call(dist, "destroy_process_group", self._on_destroy)
        before_call(dist.Reducer, "prepare_for_backward", self._on_ddp_forward)
        before_call(torch.autograd, "backward", self._on_backward)

    def halt(self) -> None:
        if self.is_watching and self.introduced:
            self._append({"call": settings.HALT})

    def _watch_functional(self, module: Any) -> None:
        for name, (call, is_sized) in _FUNCTIONAL.items():
            is_an_alias = "_tensor" in name and hasattr(module, name.replace("_tensor", "_single"))
            if hasattr(module, name) and not is_an_alias and hasattr(module, "_resolve_group_name"):
                self._watch_function(module, name, call, is_sized)

    def _watch_function(self, module: Any, name: str, call: str, is_sized: bool) -> None:
        place = list(inspect.signature(getattr(module, name)).parameters).index("group")

        def on_call(*args: Any, **kwargs: Any) -> None:
            if not callers.is_traced() and args:
                named = args[place] if len(args) > place else kwargs["group"]
                resolve = dist.distributed_c10d._resolve_process_group
                self._on_call(call, is_sized, resolve(module._resolve_group_name(named)), args[0])

        import_hooks.before_call(module, name, on_call)

    def _watch_join(self, module: Any) -> None:
        def give_up(*args: Any) -> None:
            if self.is_watching:
                self.note("unwatched", why="collectives under Join, whose ranks differ on purpose")
            self.is_watching = False

        import_hooks.before_call(module.Join, "__enter__", give_up)

    def _on_destroy(self, group: Any = None) -> None:
        is_failing = sys.exc_info()[0] is not None
        if group is None and dist.is_initialized() and not is_failing:
            self._on_call("destroy_process_group", False, dist.group.WORLD)

    def _on_ddp_forward(self, reducer: Any, *args: Any) -> None:
        if not callers.is_traced():
            ddp = next(callers.frames()).f_locals.get("self")
            if hasattr(ddp, "process_group"):
                self.armed[id(ddp)] = weakref.ref(ddp)

    def _on_backward(self, *args: Any, **kwargs: Any) -> None:
        """DDP reduces in C++, so the backward stands for its buckets."""
        if callers.is_traced():
            return
        self.backward_line = callers.jobs_line() or self.backward_line
        armed, self.armed = self.armed, {}
        for ddp in (reference() for reference in armed.values()):
            if ddp is not None:
                entry = {"call": "backward with DDP's all_reduce", "number": self.numbers.of(ddp)}
                self._enter(ddp.process_group, entry)
                self._note_buckets(ddp)

    def _note_buckets(self, ddp: Any) -> None:
        """See `check.bucket_rounding`."""
        if not self.has_noted_buckets and len(labels.ranks_of(ddp.process_group)) > 2:
            self.has_noted_buckets = True
            self.note("buckets")

    def _on_call(self, call: str, is_sized: bool, group: Any, /, *args: Any, **kwargs: Any) -> None:
        if not callers.is_traced():
            first = (*args, *kwargs.values())[:1]
            self._enter(group, {"call": call, "bytes": _bytes_in(first) if is_sized else None})

    def _enter(self, group: Any, entry: dict[str, Any]) -> None:
        ranks = labels.ranks_of(group)
        if not self.is_watching or len(ranks) < 2 or _is_a_background_save():
            return
        name = dist.distributed_c10d._pg_names.get(group)
        start = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        entry["group"] = f"{start}/{name}: {labels.group_key(ranks)}"
        if entry["group"] not in self.introduced:
            self.introduced.add(entry["group"])
            entry["members"] = ranks
        entry["line"] = callers.jobs_line() or self.backward_line
        self._append({**entry, **self._unit()})

    def _append(self, entry: dict[str, Any]) -> None:
        rank, step = self.position()
        # The launcher sorts the lines by their step, which a second optimizer's call takes back.
        self.step = entry["step"] = max(self.step, step)
        # Other nodes see what is written to NFS once the file is closed.
        with open(os.path.join(self.folder, f"{settings.CALLS}{rank}"), "a") as file:
            file.write(json.dumps(entry) + "\n")

    def _unit(self) -> dict[str, Any]:
        """The FSDP unit on whose behalf the call is made, and the gradients that it reduces."""
        found: dict[str, Any] = {}
        for frame in callers.frames():
            if callers.is_in(frame, "nn/modules/module.py"):
                break  # any unit further out only contains the caller
            if not callers.is_in(frame, "distributed/") or "fsdp" not in frame.f_code.co_filename:
                continue
            variables = frame.f_locals
            if frame.f_code.co_name == "foreach_reduce":
                names = (each._param_fqn or "" for each in variables["fsdp_params"])
                found["gradients"] = list(map(labels.without_wrappers, names))
            for owner in (variables.get("self"), variables.get("handle")):
                if hasattr(type(owner), "post_backward") and hasattr(owner, "_module_fqn"):
                    name = labels.without_wrappers(owner._module_fqn or "")
                    return {**found, "unit": name, "number": self.numbers.of(owner)}
                if type(owner).__name__ == "FlatParamHandle":
                    name = self._fsdp1_unit(getattr(owner, "_fully_sharded_module", None))
                    return {"unit": name, "number": self.numbers.of(owner)}
        return found

    def _fsdp1_unit(self, wrapped: Any) -> str:
        if wrapped is None:
            return ""
        if wrapped not in self.fsdp1_units:
            units = [module for module in labels.live_modules() if labels.is_fsdp1(module)]
            for unit in sorted(units, key=lambda unit: len(list(unit.modules()))):
                for prefix, module in labels.modules_in(unit, "", set()):
                    self.fsdp1_units[module] = prefix.rstrip(".")
        return self.fsdp1_units.setdefault(wrapped, "")


def _bytes_in(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    return sum(map(_bytes_in, value)) if isinstance(value, (list, tuple)) else 0


def _is_a_background_save() -> bool:
    """Its collectives fall anywhere between those of the training."""
    is_main = threading.current_thread() is threading.main_thread()
    part = "distributed/checkpoint/" + ("_async_process" if is_main else "")
    return any(callers.is_in(frame, part) for frame in callers.frames())
