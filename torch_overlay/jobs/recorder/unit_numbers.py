"""Numbers FSDP's units and DDP's models as they are made, since those of two models share names.

Each set of ranks counts for itself: the stages of a pipeline make different numbers of units.
"""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from . import callers, import_hooks, labels


class UnitNumbers:
    def __init__(self) -> None:
        self.numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.made: Counter[tuple[int, ...]] = Counter()

    def install(self) -> None:
        # Not its constructor, which looks at who calls it on the simulated device.
        import_hooks.after_call(DistributedDataParallel, "_ddp_init_helper", self._on_ddp)
        import_hooks.after("torch.distributed.fsdp._flat_param", self._watch_fsdp1)
        for package in labels.FSDP2_PACKAGES:
            import_hooks.after(f"{package}._fsdp_param_group", self._watch_fsdp2)

    def of(self, unit: Any) -> int | None:
        return self.numbers.get(unit)

    def _watch_fsdp1(self, module: Any) -> None:
        import_hooks.after_call(module.FlatParamHandle, "__init__", self._on_unit)

    def _watch_fsdp2(self, module: Any) -> None:
        import_hooks.after_call(module.FSDPParamGroup, "__init__", self._on_unit)

    def _on_ddp(self, result: None, model: Any, /, *args: Any, **kwargs: Any) -> None:
        """One rank alone may copy a model, as for a moving average."""
        if next(callers.frames()).f_code.co_name != "__setstate__":
            self._on_unit(result, model)

    def _on_unit(self, result: None, unit: Any, /, *args: Any, **kwargs: Any) -> None:
        ranks = tuple(labels.ranks_of(_group_of(unit)))
        self.numbers[unit] = self.made[ranks]
        self.made[ranks] += 1


def _group_of(unit: Any) -> Any:
    if not hasattr(unit, "mesh_info"):
        return unit.process_group
    shards = getattr(unit.mesh_info, "shard_process_group", None)
    return shards or getattr(unit.mesh_info, "replicate_process_group", None)
