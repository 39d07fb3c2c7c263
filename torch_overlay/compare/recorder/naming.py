"""Finds the names of an optimizer's parameters, and the ranks that should hold the same values."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

_WRAPPED = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod", "_fpw_module")
UNWRAPPED = "unwrapped"  # no wrapper says who shares it
SHARDED = ""


class Label(NamedTuple):
    name: str
    replicas: str  # the same text on all ranks that should agree, or one of the two above


def labels(params: Sequence[Any]) -> dict[int, Label]:
    """By `id`. One that is in no module, such as a master copy, is named after its place."""
    places = {id(param): place for place, param in enumerate(params)}
    modules = _live_modules()
    shards = dict(pair for module in modules for pair in _fsdp2_shards(module))
    children = {id(child) for module in modules for child in module._modules.values()}
    models = []
    for root in (module for module in modules if id(module) not in children):
        found = [(id(p), name) for name, p in _named(root, "", shards, set()) if id(p) in places]
        if found:
            models.append((-len(found), places[found[0][0]], -len(list(root.modules())), found))
    names: dict[int, str] = {}
    for number, (*_, found) in enumerate(sorted(models, key=lambda model: model[:3]), 1):
        taken = set(names.values())
        for key, name in found:
            names.setdefault(key, f"{name} (model {number})" if name in taken else name)
    groups = dict(pair for module in modules for pair in _wrapper_groups(module))
    return {
        id(param): Label(
            names.get(id(param), f"parameter {place}"),
            groups[id(param)] if id(param) in groups else _mesh_group(param),
        )
        for place, param in enumerate(params)
    }


def parts(name: str, param: Any, tensor: Any) -> Iterator[tuple[str, Any]]:
    """The parameter's value or gradient by name. FSDP1's flat parameter is several."""
    infos = getattr(param, "_shard_param_infos", None)
    if infos is None:
        yield name, tensor
        return
    for index, info in enumerate(infos):
        if info.in_shard:
            own = ".".join(part for part in param._fqns[index].split(".") if part not in _WRAPPED)
            start, end = info.offset_in_shard, info.offset_in_shard + info.numel_in_shard
            yield name.replace("_flat_param", own), None if tensor is None else tensor[start:end]


def _live_modules() -> list[Any]:
    """A search, so that no module has to be hooked as it is built or run."""
    was_frozen = gc.get_freeze_count()
    gc.unfreeze()
    found = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    if was_frozen:
        gc.freeze()
    return [module for module in found if "_modules" in vars(module)]


def _named(module: Any, prefix: str, shards: dict[Any, Any], seen: set[int]) -> Iterator[Any]:
    seen.add(id(module))
    for name, param in module._parameters.items():
        yield prefix + name, shards.get((id(module), name), param)
    for name, child in module._modules.items():
        is_wrapped = name in _WRAPPED or isinstance(module, DistributedDataParallel)
        if child is not None and id(child) not in seen:
            yield from _named(child, prefix if is_wrapped else f"{prefix}{name}.", shards, seen)


def _fsdp2_shards(module: Any) -> Iterator[tuple[tuple[int, str], Any]]:
    """While a unit is unsharded, its modules do not hold what the optimizer has."""
    if hasattr(type(module), "_get_fsdp_state"):
        state = module._get_fsdp_state()
        groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
        for each in (each for group in groups if group for each in group.fsdp_params):
            yield (id(each._module_info.module), each._module_info.param_name), each.sharded_param


def _wrapper_groups(module: Any) -> Iterator[tuple[int, str]]:
    state = vars(module)
    if isinstance(module, DistributedDataParallel) and "process_group" in state:
        group = _key(_ranks_of(module.process_group))
        for name, param in module.module.named_parameters():
            yield id(param), SHARDED if name in module.parameters_to_ignore else group
    elif "sharding_strategy" in state and "process_group" in state:  # FSDP1
        is_whole = module.sharding_strategy.name == "NO_SHARD"
        peers = state.get("_inter_node_pg") or (module.process_group if is_whole else None)
        for flat in module.params:
            for param in (flat, *(getattr(flat, "_params", None) or ())):
                yield id(param), SHARDED if peers is None else _key(_ranks_of(peers))


def _mesh_group(param: Any) -> str:
    if not hasattr(param, "device_mesh"):
        return UNWRAPPED
    place = param.device_mesh.get_coordinate()
    if place is None:
        return SHARDED
    along = (slice(None) if p.is_replicate() else place[n] for n, p in enumerate(param.placements))
    return _key(param.device_mesh.mesh[tuple(along)].flatten().tolist())


def _ranks_of(group: Any) -> list[int]:
    return list(getattr(dist.distributed_c10d, "_pg_group_ranks", {}).get(group, ()))


def _key(ranks: Sequence[int]) -> str:
    return f"{min(ranks)} to {max(ranks)}, {len(ranks)} ranks" if len(ranks) > 1 else SHARDED
