"""
[Note: Writes into forward arguments]
DDP and FSDP move, cast and hook the tensors in a module's arguments. Since that
must not show in the caller's containers, the module is given copies of them. But
a module may write into an argument, e.g. to share key and value states with later
layers. So each copy is linked to its original for the length of the forward:

- What the module changed in the copy is then changed in the original, with every
  swapped tensor and copied container put back.
- A copy that the module returns is replaced by its original.
- A tensor that the module left in an argument, copied or not, is an output as far
  as the backward is concerned, and needs the same hooks.

The copy itself is left as it is, since activation checkpointing may run the
module on it again.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed._containers import (
    _ATOMS,
    find_tensors,
    get_attributes,
    get_children,
    get_items,
    is_mutable,
    is_rebuilt_by_pytree,
    Nest,
    set_attributes,
    set_items,
)


__all__: list[str] = []


class _Swap(NamedTuple):
    """A tensor that the module got in place of ``original``."""

    tensor: Tensor
    original: Tensor
    version: int
    original_version: int
    grad_fn: Any


class _Copy(NamedTuple):
    """A container that the module got in place of ``original``, as it was then."""

    container: Any
    original: Any
    items: Any
    attributes: dict[str, Any]
    hidden_tensors: list[Tensor] | None


class LinkedInputs:
    """
    Links the ``(args, kwargs)`` that a caller passed to those that the module
    gets. As a context manager, it calls :meth:`write_back` on exit.
    See [Note: Writes into forward arguments].

    Attributes:
        written (list[Tensor]): After :meth:`write_back`, the tensors that the
            forward computed with gradient and left in its arguments.
    """

    def __init__(self, inputs: Any = ((), {}), module_inputs: Any = ((), {})) -> None:
        self.written: list[Tensor] = []
        self._inputs: tuple[Any, ...] = ()
        self._grad_inputs: dict[int, tuple[Tensor, int]] = {}
        self._originals: dict[int, Any] = {}
        # Holds on to everything in `_originals` so that no `id` is reused
        self._stand_ins: list[Any] = []
        self._swaps: dict[int, _Swap] = {}
        self._copies: list[_Copy] = []
        self._moved = False
        if torch.compiler.is_dynamo_compiling():
            return
        values = (*inputs[0], *inputs[1].values())
        if all(isinstance(x, Tensor) or type(x) in _ATOMS for x in values):
            return
        self._inputs = values
        self._grad_inputs = {
            key: (t, _get_version(t))
            for key, t in Nest(values).tensors.items()
            if t.requires_grad
        }
        module_values = (*module_inputs[0], *module_inputs[1].values())
        self._pair(values, module_values)
        if self._swaps and torch.is_inference_mode_enabled():
            self._make_swaps_versioned(module_values)
            self._pair(values, module_values)

    def __enter__(self) -> LinkedInputs:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.write_back()

    def write_back(self) -> None:
        """Makes the module's writes into its arguments in the caller's objects."""
        if not self._inputs:
            return
        reshaped = set()
        for key, swap in self._swaps.items():
            if _get_version(swap.tensor) == swap.version:
                continue
            if swap.tensor.is_nested or swap.tensor.shape == swap.original.shape:
                _write_back_tensor(swap)
            else:  # it can only take the original's place
                reshaped.add(key)
                del self._originals[key]
        for copy in self._copies:
            _write_back_container(copy, reshaped)
        originals = self._originals
        # The module may have moved a copy, leaving no other way to its original
        nest = Nest((*self._inputs, *originals.values()), skip=originals)
        if nest.skipped or not originals.keys().isdisjoint(nest.tensors):
            nest.replace(dict(originals), in_place=True)
        self.written = [
            t
            for key, t in nest.tensors.items()
            if key not in originals and not t.is_leaf and not self.is_input(t)
        ]
        self._inputs = ()

    def restore(self, output: Any) -> Any:
        """Returns ``output`` with the caller's objects in place of their copies."""
        # A caller whose tensors were moved expects the output on one device
        if not self._copies or self._moved:
            return output
        originals = {id(copy.container): copy.original for copy in self._copies}
        nest = Nest(output, skip=originals)
        return nest.replace(originals, in_place=True) if nest.skipped else output

    def is_input(self, tensor: Tensor) -> bool:
        """Whether the caller passed ``tensor``, and the forward left it as it was."""
        if not self._grad_inputs:
            return False
        entry = self._grad_inputs.get(id(tensor))
        return entry is not None and entry[1] == _get_version(tensor)

    def _pair(self, values: tuple[Any, ...], module_values: tuple[Any, ...]) -> None:
        self._originals, self._swaps, self._copies = {}, {}, []
        pending = [(x, y, False) for x, y in zip(values, module_values) if x is not y]
        while pending:
            original, x, in_container = pending.pop()
            if isinstance(x, Tensor) and isinstance(original, Tensor):
                if in_container:
                    self._moved |= x.device != original.device
                    versions = _get_version(x), _get_version(original)
                    self._swaps[id(x)] = _Swap(x, original, *versions, x.grad_fn)
            elif type(x) is type(original) and id(x) not in self._originals:
                old, new = get_children(original), get_children(x)
                if old is None or new is None or len(old) != len(new):
                    continue
                if isinstance(x, (set, frozenset)):
                    old, new = _match_set_members(old, new)
                if is_mutable(x):
                    hidden = find_tensors(x) if is_rebuilt_by_pytree(x) else None
                    self._copies.append(
                        _Copy(x, original, get_items(x), get_attributes(x), hidden)
                    )
                in_container = in_container or not isinstance(x, tuple)
                pending += [
                    (a, b, in_container) for a, b in zip(old, new) if a is not b
                ]
            else:
                continue
            self._originals[id(x)] = original
            self._stand_ins.append(x)

    def _make_swaps_versioned(self, module_values: tuple[Any, ...]) -> None:
        # An inference tensor has no version counter to reveal an in-place op
        with torch.inference_mode(False), torch.no_grad():
            clones = {key: swap.tensor.clone() for key, swap in self._swaps.items()}
        Nest(module_values).replace(clones, in_place=True)


def _get_version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _match_set_members(old: list[Any], new: list[Any]) -> tuple[list[Any], list[Any]]:
    """A copy of a set has its own order, so only a lone swap can be matched."""
    old_ids, new_ids = set(map(id, old)), set(map(id, new))
    old = [x for x in old if id(x) not in new_ids]
    new = [x for x in new if id(x) not in old_ids]
    return (old, new) if len(old) == 1 else ([], [])


def _write_back_tensor(swap: _Swap) -> None:
    """Carries an in-place op over to the original, with its autograd history."""
    tensor, original = swap.tensor, swap.original
    if original.is_leaf and original.requires_grad:
        with torch.no_grad():
            original.copy_(tensor)
    elif _get_version(original) == swap.original_version:
        original.copy_(tensor)
    elif tensor.grad_fn is not swap.grad_fn:
        # The two share their data and version counter, so only the history is
        # missing. A new version would invalidate what the module saved.
        with torch.autograd._unsafe_preserve_version_counter(original):
            original.copy_(tensor)


def _write_back_container(copy: _Copy, reshaped: set[int]) -> None:
    container, original = copy.container, copy.original
    if copy.items is not None:
        items = get_items(container)
        if isinstance(container, set):  # whose order changes as it grows
            order = {id(x): i for i, x in enumerate(copy.items)}
            items.sort(key=lambda x: order.get(id(x), len(order)))
        items = _merge(copy.items, items, get_items(original), reshaped)
        if items is not None:
            set_items(original, items)
    attributes: Any = get_attributes(container)
    hidden = copy.hidden_tensors
    if hidden is None or _is_same(hidden, find_tensors(container), reshaped):
        attributes = _merge(
            copy.attributes, attributes, get_attributes(original), reshaped
        )
    if attributes is not None:
        set_attributes(original, attributes)


def _is_same(before: Any, after: Any, reshaped: set[int]) -> bool:
    after_ids = list(map(id, after))
    return list(map(id, before)) == after_ids and reshaped.isdisjoint(after_ids)


def _merge(before: Any, after: Any, current: Any, reshaped: set[int]) -> Any:
    """
    Returns ``current`` with the changes from ``before`` to ``after``, or ``None``
    if there are none. ``current`` may have been written to by another route.
    """
    if type(before) is list:
        if not _is_same(before, after[: len(before)], reshaped):
            return after
        return current + after[len(before) :] if len(after) > len(before) else None
    if _is_same(before, after, reshaped) and _is_same(
        before.values(), after.values(), reshaped
    ):
        return None
    merged = {k: v for k, v in current.items() if k in after or k not in before}
    for key, value in after.items():
        if key not in before or before[key] is not value or id(value) in reshaped:
            merged[key] = value
    return (
        {key: merged[key] for key in after} if merged.keys() == after.keys() else merged
    )
