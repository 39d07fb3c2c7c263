"""Notes what each rank puts under the keys of a checkpoint, and which keys a load leaves unread."""

from __future__ import annotations

import dataclasses
import io
import os
import random
import zlib
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import callers, import_hooks, labels, summaries

_DEEPEST = 8


class CheckpointKeys:
    def __init__(self, note: Callable[..., None], *, is_resumed: bool) -> None:
        self.note, self.is_resumed = note, is_resumed
        self.saves: Counter[str] = Counter()

    def install(self) -> None:
        import_hooks.after("torch.distributed.checkpoint.default_planner", self._watch_planners)
        import_hooks.after("torch.distributed.checkpoint.filesystem", self._watch_writer)
        import_hooks.after_call(torch.nn.Module, "load_state_dict", self._on_module_load)

    def _watch_planners(self, module: Any) -> None:
        import_hooks.after_call(module.DefaultSavePlanner, "create_local_plan", self._on_save)
        import_hooks.after_call(module.DefaultLoadPlanner, "create_local_plan", self._on_load)

    def _watch_writer(self, module: Any) -> None:
        writer = getattr(module, "_FileSystemWriter", module.FileSystemWriter)
        import_hooks.after_call(writer, "finish", self._on_finish)

    def _on_finish(self, result: Any, writer: Any, metadata: Any, results: Any) -> None:
        """The checkpoint now counts as whole, so each of its keys must have been written."""
        written = Counter(each.index.fqn for of_a_rank in results for each in of_a_rank)
        keys = []
        for key, entry in metadata.state_dict_metadata.items():
            pieces = {each.offsets for each in entry.chunks} if hasattr(entry, "chunks") else {0}
            if written[key] < len(pieces):
                keys.append(key)
        if keys:
            self.note("unwritten", keys=keys)

    @torch.no_grad()
    def _on_save(self, plan: Any, planner: Any) -> None:
        """Of what is not sharded, the checkpoint keeps one rank's copy."""
        together = _variable("distW")
        if not together or together.get_world_size() < 2 or _variable("use_collectives") is False:
            return
        ranks = labels.ranks_of(together.group or torch.distributed.group.WORLD)
        save = f"{_path(_variable('storage_writer'))} on {labels.group_key(ranks)}"
        self.saves[save] += 1
        digests = {}
        for key, value in planner.state_dict.items():
            if not _is_sharded(value):
                digests[key] = zlib.crc32(repr(_essence(value, _DEEPEST)).encode())
        self.note("save", save=f"{save}, {self.saves[save]}", digests=digests)

    def _on_load(self, plan: Any, planner: Any) -> None:
        if type(planner).__name__ == "_EmptyStateDictLoadPlanner":  # it was told which keys to read
            return
        paths, unread = planner.metadata.planner_data, {}
        for key in planner.metadata.state_dict_metadata:
            if key not in planner.state_dict:
                path = paths.get(key, (key,)) if isinstance(paths, Mapping) else (key,)
                depth = _depth_reached(planner.original_state_dict, path)
                unread[key] = [list(map(str, path)), depth]
        checkpoint = _path(_variable("storage_reader"))
        self.note("load", checkpoint=checkpoint, unread=unread)

    def _on_module_load(self, result: Any, module: Any, /, *args: Any, **kwargs: Any) -> None:
        """torchtitan hands each part of a model the whole state, with the optimizer's and more."""
        if not (unexpected := getattr(result, "unexpected_keys", None)):
            return
        given = args[0] if args else kwargs.get("state_dict", {})
        # FSDP1 and other wrappers rename keys, so one may not be in what was given.
        keys = [key for key in unexpected if key not in given or _may_be_a_weight(given[key])]
        taken = sorted(set(map(str, given)).difference(unexpected))
        line = callers.jobs_line()
        self.note("dropped", keys=keys, taken=taken, line=line, is_resumed=self.is_resumed)


def _may_be_a_weight(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or _is_sharded(value)


def _variable(name: str) -> Any:
    """Of the save or load that has called the planner."""
    for frame in callers.frames():
        if callers.is_in(frame, "distributed/checkpoint/state_dict_") and name in frame.f_locals:
            return frame.f_locals[name]
    return None


def _path(storage: Any) -> str:
    return os.path.normpath(str(getattr(storage, "path", "")))


def _is_sharded(value: Any) -> bool:
    marks = ("device_mesh", "local_shards", "__create_write_items__")
    return any(hasattr(type(value), mark) for mark in marks)


def _essence(value: Any, depth: int) -> Any:
    """Equal for equal values on any rank. A pickle would have devices and addresses in it."""
    if _is_sharded(value) or not depth:
        return None
    if isinstance(value, torch.Tensor):
        local = summaries.local(value)
        if not summaries.is_readable(local):
            return None
        checksum, _, projection, *_ = summaries.summary(local)
        return checksum, 0 if local.is_floating_point() else projection
    if isinstance(value, io.BytesIO):
        return value.getvalue()
    if value is None or isinstance(value, (str, bytes, bytearray, int, float, complex, range)):
        return value
    if isinstance(value, Mapping):
        return sorted(repr(_essence(list(pair), depth - 1)) for pair in value.items())
    if isinstance(value, (set, frozenset)):
        return sorted(repr(_essence(each, depth - 1)) for each in value)
    if isinstance(value, (list, tuple, deque)):
        return [_essence(each, depth - 1) for each in value]
    if hasattr(type(value), "tolist"):  # NumPy's
        return _essence(value.tolist(), depth)
    return _essence(_state_of(value), depth - 1)


def _state_of(value: Any) -> Any:
    """A random generator keeps it outside its attributes."""
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if type(value).__module__.startswith("numpy.random"):
        if hasattr(value, "get_state"):
            return value.get_state(legacy=False)
        return getattr(getattr(value, "bit_generator", value), "state", None)
    state = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__ if dataclasses.is_dataclass(value) else ():
        state.update({name: getattr(value, name, None) for name in vars(kind).get("__slots__", ())})
    return state


def _depth_reached(wanted: Any, path: tuple[Any, ...]) -> int:
    """How many parts of a saved key's path the object that is loaded into has."""
    for depth, part in enumerate(path):
        if isinstance(wanted, Mapping):
            keys = [part, int(part)] if str(part).isdecimal() else [part]  # a path has them as text
            found = [wanted[key] for key in keys if key in wanted]
        else:
            is_list = isinstance(wanted, list) and isinstance(part, int)
            found = wanted[part : part + 1] if is_list else []
        if not found:
            return depth
        wanted = found[0]
    return len(path)
