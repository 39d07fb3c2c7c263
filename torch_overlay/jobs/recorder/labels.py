"""Finds the names of an optimizer's parameters, and the ranks that should hold the same values."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

_WRAPPED = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod", "_fpw_module")
_FROZEN_BY_PYTHON = 10_000  # 3.12 counts some hundred objects as frozen, and a job all of torch
FSDP2_PACKAGES = ("torch.distributed.fsdp._fully_shard", "torch.distributed._composable.fsdp")
UNWRAPPED = "unwrapped"  # no wrapper says who shares it
SHARDED = ""


class Model(NamedTuple):
    root: Any  # a weak reference
    suffix: str  # for the names of its buffers


class Label(NamedTuple):
    name: str
    replicas: str  # the same text on all ranks that should agree, or one of the two above
    model: Model | None


class Labels:
    """A label for each parameter, which it keeps."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._part_names: set[str] = set()
        self._labels: dict[int, Label] = {}
        # They keep their ids from being used again. A weak reference would stop `swap_tensors`.
        self._params: list[Any] = []
        self._models = 0

    def __contains__(self, param: Any) -> bool:
        return id(param) in self._labels

    def __getitem__(self, param: Any) -> Label:
        return self._labels[id(param)]

    def add(self, params: Sequence[Any]) -> None:
        """One that is in no module, such as a master copy, is named after its place."""
        self._forget_dead_models(set(map(id, params)))
        new = {id(param): param for param in params if param not in self}
        modules = live_modules()
        groups = dict(pair for module in modules for pair in _wrapper_groups(module))
        first_place = len(self.names)

        def label(key: int, name: str, model: Model | None) -> None:
            param = new.pop(key)
            replicas = groups[key] if key in groups else mesh_group(param)
            self._labels[key] = Label(name, replicas, model)
            self.names.add(name)
            self._part_names |= _part_names(name, param)
            self._params.append(param)

        places = {key: place for place, key in enumerate(new)}
        for root, found in _models(modules, places):
            self._models += 1
            suffix, taken = f" (model {self._models})", self.names | self._part_names
            model = Model(weakref.ref(root), suffix if self._models > 1 else "")
            for key, name in found:
                if key in new:
                    is_free = name not in taken and taken.isdisjoint(_part_names(name, new[key]))
                    label(key, name if is_free else name + suffix, model)
        for key in list(new):
            label(key, f"parameter {first_place + places[key]}", None)

    def _forget_dead_models(self, in_use: set[int]) -> None:
        for key, label in list(self._labels.items()):
            if key not in in_use and label.model and label.model.root() is None:
                del self._labels[key]
        self._params = [param for param in self._params if param in self]


def buffers(model: Model) -> Iterator[tuple[str, Any]]:
    root = model.root()
    for prefix, module in modules_in(root, "", set()) if root is not None else ():
        for name, buffer in module._buffers.items():
            if buffer is not None and not torch.nn.parameter.is_lazy(buffer):
                yield prefix + name + model.suffix, buffer


def _models(modules: list[Any], places: dict[int, int]) -> list[tuple[Any, list[tuple[int, str]]]]:
    """Each outermost module with the names that it has for these parameters, the largest first."""
    shards = dict(pair for module in modules for pair in fsdp2_shards(module))
    models = []
    for root in outermost(modules):
        found = [(id(p), name) for name, p in named_parameters(root, shards) if id(p) in places]
        if found:
            order = -len(found), places[found[0][0]], -len(list(root.modules()))
            models.append((order, root, found))
    return [(root, found) for _, root, found in sorted(models, key=lambda model: model[0])]


def entry(table: Any, name: str) -> Any:
    """Of a module's parameters or buffers. A scripted module's tables have no `get`."""
    return table[name] if name in table else None  # noqa: SIM401


def without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPED)


def outermost(modules: list[Any]) -> list[Any]:
    children = {id(child) for module in modules for child in module._modules.values()}
    return [module for module in modules if id(module) not in children]


def parts(name: str, param: Any, tensor: Any) -> Iterator[tuple[str, Any]]:
    """The parameter's value or gradient by name. FSDP1's flat parameter is several."""
    infos = getattr(param, "_shard_param_infos", None)
    if infos is None:
        yield name, tensor
        return
    for index, info in enumerate(infos):
        if info.in_shard:
            own = without_wrappers(param._fqns[index])
            start, end = info.offset_in_shard, info.offset_in_shard + info.numel_in_shard
            yield name.replace("_flat_param", own), None if tensor is None else tensor[start:end]


def _part_names(name: str, param: Any) -> set[str]:
    """Also of the parts that other ranks hold, so that all ranks choose alike."""
    inner = getattr(param, "_fqns", ()) if hasattr(param, "_shard_param_infos") else ()
    return {name.replace("_flat_param", without_wrappers(each)) for each in inner}


def live_modules() -> list[Any]:
    """A search, so that no module has to be hooked as it is built or run."""
    was_frozen = gc.get_freeze_count() > _FROZEN_BY_PYTHON
    gc.unfreeze()
    found = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    if was_frozen:
        gc.freeze()
    return [module for module in found if "_modules" in vars(module)]


def module_names() -> dict[int, str]:
    """Of every module, by its id."""
    names = {}
    for root in outermost(live_modules()):
        for prefix, module in modules_in(root, "", set()):
            names[id(module)] = prefix.rstrip(".")
    return names


def names_of(params: Sequence[Any]) -> list[str]:
    """Of parameters that may have no label yet. It takes a search, so it is for a fault."""
    wanted = set(map(id, params))
    names: dict[int, str] = {}
    for root in sorted(outermost(live_modules()), key=lambda each: -len(list(each.modules()))):
        for name, param in named_parameters(root, {}):
            if id(param) in wanted:
                names.setdefault(id(param), name)
    return sorted(names.values())


def named_parameters(root: Any, shards: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for prefix, module in modules_in(root, "", set()):
        for name, param in module._parameters.items():
            yield prefix + name, shards.get((id(module), name), param)


def modules_in(module: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Wrappers leave no trace in a prefix."""
    seen.add(id(module))
    yield prefix, module
    for name, child in module._modules.items():
        is_wrapped = name in _WRAPPED or isinstance(module, DistributedDataParallel)
        if child is not None and id(child) not in seen:
            yield from modules_in(child, prefix if is_wrapped else f"{prefix}{name}.", seen)


def fsdp2_shards(module: Any) -> Iterator[tuple[tuple[int, str], Any]]:
    """While a unit is unsharded, its modules do not hold what the optimizer has."""
    for group in fsdp2_groups(module):
        for each in group.fsdp_params:
            yield (id(each._module_info.module), each._module_info.param_name), each.sharded_param


def fsdp2_groups(module: Any) -> list[Any]:
    if not hasattr(type(module), "_get_fsdp_state"):
        return []
    state = module._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    return [group for group in groups if group]


def fsdp2_unreduced(param: Any) -> list[Any]:
    """The gradients that FSDP2 has accumulated, and not handed to the optimizer."""
    unsharded = vars(param).get("_unsharded_param")
    pending = param.unsharded_accumulated_grad, getattr(unsharded, "grad", None)
    return [each for each in pending if each is not None]


def is_fsdp1(module: Any) -> bool:
    return "sharding_strategy" in vars(module) and "process_group" in vars(module)


def _wrapper_groups(module: Any) -> Iterator[tuple[int, str]]:
    state = vars(module)
    if isinstance(module, DistributedDataParallel) and "process_group" in state:
        group = group_key(ranks_of(module.process_group))
        for name, param in module.module.named_parameters():
            yield id(param), SHARDED if name in module.parameters_to_ignore else group
    elif is_fsdp1(module):
        is_whole = module.sharding_strategy.name == "NO_SHARD"
        peers = state.get("_inter_node_pg") or (module.process_group if is_whole else None)
        for flat in module.params:
            for param in (flat, *(getattr(flat, "_params", None) or ())):
                yield id(param), SHARDED if peers is None else group_key(ranks_of(peers))


def is_partial(gradient: Any) -> bool:
    return any(placement.is_partial() for placement in getattr(gradient, "placements", ()))


def mesh_group(param: Any) -> str:
    if not hasattr(param, "device_mesh"):
        return UNWRAPPED
    place = param.device_mesh.get_coordinate()
    if place is None:
        return SHARDED
    along = (slice(None) if p.is_replicate() else place[n] for n, p in enumerate(param.placements))
    return group_key(param.device_mesh.mesh[tuple(along)].flatten().tolist())


def ranks_of(group: Any) -> list[int]:
    return list(getattr(dist.distributed_c10d, "_pg_group_ranks", {}).get(group, ()))


def group_key(ranks: Sequence[int]) -> str:
    return f"{min(ranks)} to {max(ranks)}, {len(ranks)} ranks" if len(ranks) > 1 else SHARDED
