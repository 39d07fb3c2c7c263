"""Notes where a wrapper gives its module a copy of an argument, and the job can tell.

FSDP and DDP copy containers to move, cast or hook the tensors in them. The module should see what
its caller passed, and the caller what the module put in.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel

from . import asides, callers, import_hooks, labels, samples

_DEEPEST, _LONGEST = 4, 256
_SCALARS = (bool, int, float, str)
_FSDP2 = ("torch.distributed.fsdp._fully_shard", "torch.distributed._composable.fsdp")


class _Copy(NamedTuple):
    place: str  # among the arguments
    original: Any
    copy: Any
    entries: dict[Any, Any]  # of the copy, as the forward began


class Arguments:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.passed: dict[int, Any] = {}  # by the id of an FSDP1 unit, which copies twice
        self.copies: dict[int, list[_Copy]] = {}  # by the id of a wrapper whose forward runs
        self.with_several_outputs: weakref.WeakSet[Any] = weakref.WeakSet()  # static DDPs
        self.noted: set[tuple[str, ...]] = set()

    def install(self) -> None:
        callers.around(DistributedDataParallel, "_pre_forward", self._on_ddp_entry)
        callers.around(DistributedDataParallel, "_post_forward", self._on_ddp_exit)
        import_hooks.after("torch.distributed.fsdp.fully_sharded_data_parallel", self._watch_fsdp1)
        for package in _FSDP2:
            import_hooks.after(f"{package}._fsdp_state", self._watch_fsdp2)

    def _on_ddp_entry(self, prepare: Any, ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
        received = prepare(ddp, *args, **kwargs)
        self._enter("ddp", ddp, (args, kwargs), received)
        return received

    def _on_ddp_exit(self, finish: Any, ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._leave("ddp", ddp, args)
        if ddp.static_graph and args and _is_several_tensors(args[0]):
            self.with_several_outputs.add(ddp)
        return finish(ddp, *args, **kwargs)

    def _watch_fsdp1(self, module: Any) -> None:
        def on_root(prepare: Any, unit: Any, /, *args: Any, **kwargs: Any) -> Any:
            self.passed[id(unit)] = args[-2:]
            return prepare(unit, *args, **kwargs)

        def on_entry(prepare: Any, unit: Any, /, *args: Any, **kwargs: Any) -> Any:
            received = prepare(unit, *args, **kwargs)
            self._enter("fsdp1", unit, self.passed.pop(id(unit), None), received)
            return received

        def on_exit(finish: Any, unit: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._leave("fsdp1", unit, args[-1:])
            return finish(unit, *args, **kwargs)

        callers.around(module, "_root_pre_forward", on_root)
        callers.around(module, "_pre_forward", on_entry)
        callers.around(module, "_post_forward", on_exit)

    def _watch_fsdp2(self, module: Any) -> None:
        if hasattr(module, "FSDPState"):
            callers.around(module.FSDPState, "_pre_forward", self._on_fsdp2_entry)
            callers.around(module.FSDPState, "_post_forward", self._on_fsdp2_exit)

    def _on_fsdp2_entry(self, prepare: Any, state: Any, unit: Any, /, *args: Any, **kw: Any) -> Any:
        received = prepare(state, unit, *args, **kw)
        self._enter("fsdp2", unit, args[:2], received)
        return received

    def _on_fsdp2_exit(self, finish: Any, state: Any, unit: Any, /, *args: Any, **kw: Any) -> Any:
        output = finish(state, unit, *args, **kw)
        self._leave("fsdp2", unit, args[-1:])
        return output

    def _enter(self, wrapper: str, unit: Any, passed: Any, received: Any) -> None:
        self.copies.pop(id(unit), None)
        if not (isinstance(passed, tuple) and isinstance(received, tuple)):
            return
        copies: list[_Copy] = []
        for ours, theirs in zip(passed, received):  # noqa: B905 - Python 3.8
            for key, original, copy in _pairs(ours, theirs):
                copies += _copies(f"argument {key}", original, copy, _DEEPEST)
        if writable := [each for each in copies if not isinstance(each.copy, tuple)]:
            self.copies[id(unit)] = writable
        for each in copies:
            for name in _altered(each):
                self._note("altered argument", wrapper, unit, f"{each.place}.{name}")

    def _leave(self, wrapper: str, unit: Any, output: Any) -> None:
        for each in self.copies.pop(id(unit), ()):
            if _loses_a_write(each, output):
                self._note("lost write", wrapper, unit, each.place)

    def _note(self, topic: str, wrapper: str, unit: Any, place: str) -> None:
        """Once for all the blocks of a class."""
        inner = unit if wrapper == "fsdp2" else unit.module
        key = topic, wrapper, type(inner).__name__, place
        if key not in self.noted:
            self.noted.add(key)
            module, line = labels.module_names().get(id(unit), ""), callers.jobs_line()
            self.note(topic, wrapper=wrapper, module=module, place=place, line=line)


def _entries(value: Any) -> dict[Any, Any]:
    """Nothing for what is no container, or is long enough to be data."""
    if isinstance(value, Mapping):
        return dict(value) if len(value) <= _LONGEST else {}
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value)) if len(value) <= _LONGEST else {}
    return dict(getattr(value, "__dict__", {})) if dataclasses.is_dataclass(value) else {}


def _pairs(original: Any, copy: Any) -> Iterator[tuple[Any, Any, Any]]:
    copied = _entries(copy)
    for key, value in _entries(original).items():
        if key in copied:
            yield key, value, copied[key]


def _copies(place: str, original: Any, copy: Any, depth: int) -> Iterator[_Copy]:
    if original is copy or isinstance(original, torch.Tensor) or not depth:
        return
    yield _Copy(place, original, copy, _entries(copy))
    for key, ours, theirs in _pairs(original, copy):
        yield from _copies(f"{place}.{key}", ours, theirs, depth - 1)


def _contents(value: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    yield value
    for each in _entries(value).values() if depth else ():
        yield from _contents(each, depth - 1)


def _tensors(value: Any) -> list[Any]:
    return [each for each in _contents(value) if isinstance(each, torch.Tensor)]


def _is_several_tensors(output: Any) -> bool:
    values = _entries(output).values() if isinstance(output, (tuple, list, dict)) else ()
    return len(values) > 1 and all(map(torch.is_tensor, values))


def _loses_a_write(copied: _Copy, output: Any) -> bool:
    written = [*_added(copied), *_filled_in(copied)]
    return bool(written) and not set(map(id, _contents(output))).issuperset(map(id, written))


def _added(copied: _Copy) -> list[Any]:
    """To a list or a store. A dictionary that came with tensors is a batch, used as scratch."""
    theirs, ours = _entries(copied.copy), _entries(copied.original)
    added = [theirs[key] for key in theirs if key not in copied.entries and key not in ours]
    if not added or (not isinstance(copied.copy, (list, deque)) and _tensors(copied.original)):
        return []
    return [tensor for value in added for tensor in _tensors(value)]


def _filled_in(copied: _Copy) -> list[Any]:
    """Results in the place of placeholders. To replace an input or an option is scratch work."""
    found = []
    ours = _entries(copied.original)
    for key, new in _entries(copied.copy).items():
        old = copied.entries.get(key, new)
        if new is not old and new is not ours.get(key):
            found += _results_for(old, new)
    return found if found and all(map(_is_a_zero, _tensors(copied.original))) else []


@asides.aside()
def _results_for(old: Any, new: Any) -> list[Any]:
    results = [tensor for tensor in _tensors(new) if tensor.requires_grad]
    if isinstance(old, torch.Tensor):
        return [] if old.requires_grad else [each for each in results if not each.dim()]
    is_placeholder = old is None or (isinstance(old, (int, float)) and old == 0)
    return results if is_placeholder else []


@asides.aside()
def _is_a_zero(tensor: Any) -> bool:
    return not tensor.dim() and samples.head(tensor) == [0]


def _altered(copied: _Copy) -> Iterator[str]:
    """The attributes that read otherwise in the copy. One that it lacks would raise."""
    runs_code = hasattr(type(copied.original), "__post_init__")
    for name, ours in getattr(copied.original, "__dict__", {}).items():
        theirs = getattr(copied.copy, name, ours)
        if theirs is ours or name.startswith("_"):
            continue
        if isinstance(ours, _SCALARS) and isinstance(theirs, (*_SCALARS, type(None))):
            if theirs != ours:
                yield name
        elif runs_code and _differ_beyond_a_cast(ours, theirs):
            yield name


@asides.aside()
def _differ_beyond_a_cast(ours: Any, theirs: Any) -> bool:
    if not (isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)):
        return False
    margin = samples.precision(ours.dtype, theirs.dtype)
    is_close = functools.partial(math.isclose, rel_tol=margin, abs_tol=margin)
    for one, other in zip(samples.head(ours), samples.head(theirs)):  # noqa: B905 - Python 3.8
        if math.isfinite(one) and math.isfinite(other) and not is_close(one, other):
            return True
    return ours.shape != theirs.shape
