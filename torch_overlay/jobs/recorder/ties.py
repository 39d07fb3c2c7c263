"""Remembers which parameters the job has tied, to tell later whether they still are."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from . import callers, import_hooks, labels, summaries

if TYPE_CHECKING:
    _Key = tuple[int, str]  # the id of a module, and a name in it


class Slot(NamedTuple):
    """A place for a parameter."""

    module: Any  # a weak reference
    name: str

    def holds(self, param: Any) -> bool:
        module = self.module()
        return module is not None and labels.entry(module._parameters, self.name) is param

    @property
    def param(self) -> Any:
        module = self.module()
        return None if module is None else labels.entry(module._parameters, self.name)

    @property
    def key(self) -> _Key:
        return id(self.module()), self.name


class Ties:
    def __init__(self) -> None:
        self.homes: dict[int, Slot] = {}  # by the id of a parameter, which may be stale
        self.pairs: list[tuple[Slot, Slot]] = []
        self.latest: Slot | None = None

    def install(self) -> None:
        import_hooks.before_call(torch.nn.Module, "register_parameter", self._on_register)
        import_hooks.after_call(torch.nn.Module, "_apply", self._on_conversion)

    def _on_conversion(self, result: Any, module: Any, /, *args: Any, **kwargs: Any) -> None:
        """`to_empty` and a move to the meta device put new parameters in place unregistered."""
        if not callers.is_traced():
            for name in module._parameters.keys():  # noqa: SIM118 - a scripted module's table
                self._settle(Slot(weakref.ref(module), name))

    def _on_register(self, module: Any, name: str, param: Any) -> None:
        if callers.is_traced() or "_parameters" not in vars(module):
            return
        old, slot = labels.entry(module._parameters, name), Slot(weakref.ref(module), name)
        # accelerate's `init_empty_weights` replaces each parameter once it is registered.
        for each in (self.latest, *(one for pair in self.pairs if slot in pair for one in pair)):
            if each:
                self._settle(each)
        self.latest = slot
        home = self.homes.get(id(param))
        is_tie = param is not None and home is not None and home.holds(param) and home != slot
        if not is_tie and param is not None:
            self.homes[id(param)] = slot
        is_tied = any(slot in pair for pair in self.pairs)
        if old is param or not (is_tie or is_tied):
            return
        if not _is_the_jobs_choice(old, param, is_tie=is_tie):
            return
        self.pairs = [pair for pair in self.pairs if slot not in pair]
        if is_tie and home:
            self.pairs.append((home, slot))

    def _settle(self, slot: Slot) -> None:
        """Makes it the home of what it holds, unless that has one."""
        if (param := slot.param) is not None:
            home = self.homes.get(id(param))
            if home is None or not home.holds(param):
                self.homes[id(param)] = slot

    def cut_by_a_pipeline(self, root: Any) -> Iterator[str]:
        """The trainable parameters whose twin is in no module of this model any more."""
        if "torch.distributed.pipelining" not in sys.modules or not self.pairs:
            return
        prefixes = {id(module): prefix for prefix, module in labels.modules_in(root, "", set())}
        for pair in self.pairs:
            inside = [slot for slot in pair if id(slot.module()) in prefixes]
            if len(inside) == 1 and getattr(inside[0].param, "requires_grad", False):
                yield prefixes[id(inside[0].module())] + inside[0].name

    def broken(self, root: Any) -> Iterator[tuple[str, str, bool]]:
        """Each two names that were tied and now train apart, and whether they still look tied."""
        prefixes = {id(module): prefix for prefix, module in labels.modules_in(root, "", set())}
        owners = _owners(root)
        pairs = [(one.key, other.key) for one, other in self.pairs]
        for pair in dict.fromkeys([*pairs, *_tied_across_units(owners)]):
            one, other = (owners.get(key) for key in pair)
            if one and other and _are_apart(one, other):
                first, second = (prefixes[module] + name for module, name in pair)
                yield first, second, one[0] is other[0] and hasattr(one[0], "device_mesh")


def _tied_across_units(owners: dict[_Key, tuple[Any, int]]) -> Iterator[tuple[_Key, _Key]]:
    """FSDP2 puts its parameters in place without registering them."""
    homes: dict[int, _Key] = {}
    for key, (param, _) in owners.items():
        if hasattr(param, "device_mesh") and homes.setdefault(id(param), key) != key:
            yield homes[id(param)], key


def _is_the_jobs_choice(old: Any, new: Any, *, is_tie: bool) -> bool:
    """As opposed to a side effect of sharding, of loading, or of leaving the meta device."""
    stack = [each for each in callers.frames() if each.f_code.co_name != "__setattr__"]
    if callers.is_in(stack[0], "") or any(callers.is_in(f, "distributed/fsdp") for f in stack):
        return False
    leaves_meta = old is not None and old.is_meta and not getattr(new, "is_meta", False)
    # A library that loads weights decides from the checkpoint whether they are tied.
    return is_tie or not leaves_meta or callers.is_installed(stack[0])


def _owners(root: Any) -> dict[_Key, tuple[Any, int]]:
    """For each slot, the parameter that is trained for it, and where in it the values come from."""
    owners = {}
    flats: list[Any] = []
    for module in root.modules():
        for name, param in module._parameters.items():
            if isinstance(param, torch.nn.Parameter):
                owners[id(module), name] = param, 0
        flats += module.params if labels.is_fsdp1(module) else []
    for module in root.modules():
        for group in labels.fsdp2_groups(module):
            for each in group.fsdp_params:
                info = each._module_info
                # Two units may share a parameter, and yet gather it from different buffers.
                is_empty = not summaries.local(each.sharded_param).numel()
                source = 0 if is_empty else summaries.local(each._sharded_param_data).data_ptr()
                holders = zip(info.shared_modules, info.shared_param_names)  # noqa: B905 - Python 3.8
                for holder, name in ((info.module, info.param_name), *holders):
                    owners[id(holder), name] = each.sharded_param, source
    for flat in flats:
        originals = getattr(flat, "_params", None)
        for index, info in enumerate(getattr(flat, "_param_infos", ())):
            if hasattr(info, "param_name"):
                owner = (originals[index], 0) if originals else (flat, index)
                owners[id(info.module), info.param_name] = owner
        for info in getattr(flat, "_shared_param_infos", ()):
            if hasattr(info, "prim_module"):
                primary = owners[id(info.prim_module), info.prim_param_name]
                owners[id(info.module), info.param_name] = primary
    return owners


def _are_apart(one: tuple[Any, int], other: tuple[Any, int]) -> bool:
    if not (one[0].requires_grad or other[0].requires_grad):
        return False
    if one[0] is other[0]:
        return one[1] != other[1]
    first, second = (summaries.local(param).data_ptr() for param, _ in (one, other))
    return not first or first != second
