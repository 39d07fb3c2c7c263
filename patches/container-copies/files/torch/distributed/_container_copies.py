"""
Copies the containers around the tensors that DDP and FSDP cast, move or hook.

Each caller says which classes to enter and which copies it can do without, since
programs rely on both. Only the way of copying is common to them: it keeps a
container's type and state. See [Note: What is a container].
"""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Iterable

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch.distributed._containers import (
    allocate,
    ATOMS,
    build,
    carry_over_state,
    get_attributes,
    get_dict,
    get_items,
    get_layout,
    get_marked,
)
from torch.nn.utils.rnn import PackedSequence


__all__: list[str] = []


def is_builtin(obj: Any) -> bool:
    return isinstance(obj, (tuple, list, dict)) and not isinstance(obj, PackedSequence)


def is_pytree_node(obj: Any) -> bool:
    return pytree._get_node_type(obj) in pytree.SUPPORTED_NODES


def is_dataclass(obj: Any) -> bool:
    cls = type(obj)
    return hasattr(cls, "__dataclass_fields__") and get_layout(cls).is_container


def copy_containers(
    fn: Callable[[Any], Any],
    obj: Any,
    enters: Callable[[Any], bool],
    keep_empty: bool = False,
    keep_unchanged: bool = False,
) -> Any:
    """
    Returns ``obj`` with ``fn(x)`` for each occurrence of a tensor, or of a
    ``PackedSequence`` that is not entered.

    Args:
        enters: Whether to enter an object. It is asked once for each class.
        keep_empty: Whether to use an empty container itself, and not a copy.
        keep_unchanged: The same for any container in which nothing is replaced.
    """
    return _Copier(fn, enters, keep_empty, keep_unchanged).copy(obj)


def apply_to_tensors(fn: Callable[[Tensor], Any], obj: Any) -> Any:
    """For casts. The data of a ``PackedSequence`` is visited, but not replaced."""

    def visit(x: Any) -> Any:
        if isinstance(x, Tensor):
            return fn(x)
        fn(x.data)
        return x

    def enters(x: Any) -> bool:
        return is_builtin(x) or is_dataclass(x) or isinstance(x, set)

    return copy_containers(visit, obj, enters)


# These three enter what pytree's functions of the same names enter, and leave the
# work to those under Dynamo, which can trace neither `id` nor `allocate`.
def tree_flatten(tree: Any) -> tuple[list[Any], Any]:
    """Returns the leaves, and a spec that only :func:`tree_unflatten` can read."""
    if torch.compiler.is_dynamo_compiling():
        return pytree.tree_flatten(tree)
    leaves: list[Any] = []

    def collect(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    _Copier(collect, is_pytree_node, keep_unchanged=True, all_leaves=True).copy(tree)
    return leaves, tree


def tree_unflatten(leaves: Iterable[Any], spec: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return pytree.tree_unflatten(leaves, spec)
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), spec)


def tree_map(fn: Callable[[Any], Any], tree: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return pytree.tree_map(fn, tree)
    return _Copier(fn, is_pytree_node, all_leaves=True).copy(tree)


_OPEN = object()  # a container whose copy is under way, and not yet referred to
_KEEP, _REPLACE, _ENTER = range(3)
_COMMON = {Tensor: _REPLACE, tuple: _ENTER, list: _ENTER, dict: _ENTER}


class _Copier:
    def __init__(
        self,
        fn: Callable[[Any], Any],
        enters: Callable[[Any], bool],
        keep_empty: bool = False,
        keep_unchanged: bool = False,
        all_leaves: bool = False,
    ) -> None:
        self.fn, self.enters = fn, enters
        self.keep_empty, self.keep_unchanged = keep_empty, keep_unchanged
        self.leaf_action = _REPLACE if all_leaves else _KEEP
        self.actions: dict[type, int] = dict(_COMMON)
        self.num_replaced = 0
        # By `id`, the containers around the current one. A container that is met
        # twice is copied twice, but once there is a cycle all copies stay here,
        # or else the number of paths would be the cost.
        self.copies: dict[int, Any] = {}
        self.saw_cycle = False

    def copy(self, obj: Any) -> Any:
        cls = type(obj)
        if (action := self.actions.get(cls)) is None:
            action = self.actions[cls] = self._choose_action(obj)
        if action == _KEEP:
            return obj
        if action == _ENTER:
            return self._copy_container(obj, cls)
        result = self.fn(obj)
        self.num_replaced += result is not obj
        return result

    def _choose_action(self, obj: Any) -> int:
        if isinstance(obj, Tensor):
            return _REPLACE
        if type(obj) not in ATOMS and self.enters(obj):
            return _ENTER
        return _REPLACE if isinstance(obj, PackedSequence) else self.leaf_action

    def _copy_container(self, obj: Any, cls: type) -> Any:
        key, num_replaced = id(obj), self.num_replaced
        if cls is tuple:  # a cycle also goes through a mutable container
            items = tuple(map(self.copy, obj))
            keeps = self.keep_unchanged and self.num_replaced == num_replaced
            return obj if keeps else items
        if (known := self.copies.get(key)) is not None:
            if known is _OPEN:
                known = self.copies[key] = allocate(obj)
                self.saw_cycle = True
            self.num_replaced += known is not obj and num_replaced > 0
            return known
        if self.keep_empty and isinstance(obj, (list, dict)) and not obj:
            return obj
        if cls is list or cls is dict:
            is_flat = ATOMS.issuperset(map(type, obj.values() if cls is dict else obj))
            if is_flat and self.leaf_action == _KEEP:
                return obj if self.keep_unchanged else obj.copy()
        elif self.enters is not is_pytree_node and _is_flat_record(obj):
            return obj if self.keep_unchanged else build(obj, None, get_dict(obj))
        if cls is list or cls is dict or get_layout(cls).is_mutable:
            self.copies[key] = _OPEN
        result = self._rebuild(obj, cls, num_replaced)
        if self.saw_cycle and key in self.copies:
            self.copies[key] = result
        else:
            self.copies.pop(key, None)
        return result

    def _rebuild(self, obj: Any, cls: type, num_replaced: int) -> Any:
        marked = () if cls is list or cls is dict else get_marked(obj)
        if marked is True:
            return obj
        items: Any
        attributes: dict[str, Any] = {}
        children = None
        if cls is list:
            items = list(map(self.copy, obj))
        elif cls is dict:
            items = dict(zip(obj, map(self.copy, obj.values())))
        elif self.enters is is_pytree_node and (node := _get_opaque_node(obj)):
            old_children, context = node.flatten_fn(obj)
            children = list(map(self.copy, old_children))
        else:
            items, attributes = self._copy_content(obj, marked)
        is_unchanged = self.num_replaced == num_replaced
        if self.keep_unchanged and is_unchanged:
            return obj
        target = self.copies.get(id(obj), _OPEN)
        if children is not None:
            rebuilt = node.unflatten_fn(children, context)
            # A mapping such as a `TensorDict` resets its lock on purpose
            is_plain = not get_layout(cls).is_container
            return carry_over_state(obj, rebuilt) if is_plain else rebuilt
        if target is not _OPEN:
            return build(obj, items, attributes, target)
        if cls is list or cls is dict:
            return items
        if not is_unchanged and (rebuilt := _construct(obj, items, attributes)):
            return rebuilt[0]
        return build(obj, items, attributes)

    def _copy_content(self, obj: Any, marked: Any) -> tuple[Any, dict[str, Any]]:
        old_items, attributes = get_items(obj), get_attributes(obj)
        items: Any = None
        replaced = {}
        if type(old_items) is dict:
            items = {
                k: x if k in marked else self.copy(x) for k, x in old_items.items()
            }
            replaced = dict(zip(map(id, old_items.values()), items.values()))
        elif old_items is not None:
            items = list(map(self.copy, old_items))
            replaced = dict(zip(map(id, old_items), items))
        field_names = get_layout(type(obj)).field_names
        for name, value in attributes.items():
            if name in marked:
                continue
            if id(value) in replaced:  # such as the fields of a `ModelOutput`
                attributes[name] = replaced[id(value)]
            elif name in field_names:
                attributes[name] = self.copy(value)
        return items, attributes


def _is_flat_record(obj: Any) -> bool:
    """Whether ``obj`` is a dataclass or the like that holds nothing to replace."""
    layout = get_layout(type(obj))
    if layout.base is not None or layout.slots or not layout.has_dict:
        return False
    return ATOMS.issuperset(map(type, get_dict(obj).values()))


def _get_opaque_node(obj: Any) -> Any:
    """Returns ``obj``'s registration, unless its children are its items and fields."""
    cls = type(obj)
    if (
        cls.__module__ in ("builtins", "collections")
        or cls not in pytree.SUPPORTED_NODES
    ):
        return None
    node, layout = pytree.SUPPORTED_NODES[cls], get_layout(cls)
    if layout.base is None and not layout.field_names:
        return node
    items, attributes = get_items(obj) or (), get_attributes(obj)
    held = [*(items.values() if type(items) is dict else items)]
    held += [attributes[name] for name in layout.field_names if name in attributes]
    ids = [
        {id(x) for x in objects if type(x) not in ATOMS}
        for objects in (held, node.flatten_fn(obj)[0])
    ]
    return None if ids[0] == ids[1] else node


def _construct(obj: Any, items: Any, attributes: dict[str, Any]) -> tuple[Any] | None:
    """
    A constructor may derive further attributes from the tensors, such as a mask
    or their dtype. Only for those is it run, and only if it leaves the rest alone.
    """
    field_names, old = get_layout(type(obj)).field_names, get_attributes(obj)
    if not any(
        isinstance(value, (Tensor, torch.dtype, torch.device)) and value is old[name]
        for name, value in attributes.items()
        if name not in field_names
    ):
        return None
    fields = {name: attributes[name] for name in field_names if name in attributes}
    try:
        rebuilt = dataclasses.replace(obj, **fields) if fields else type(obj)(items)
    except Exception:
        return None
    wanted = [fields, items]
    found = [{name: getattr(rebuilt, name) for name in fields}, get_items(rebuilt)]
    ids = [
        [[*map(id, x.values() if type(x) is dict else x or ())] for x in content]
        for content in (wanted, found)
    ]
    return (carry_over_state(obj, rebuilt),) if ids[0] == ids[1] else None
