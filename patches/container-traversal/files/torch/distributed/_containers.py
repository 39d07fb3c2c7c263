"""
Finds and replaces the tensors in a module's inputs and outputs, for DDP and FSDP.

[Note: What is a container]
A container is a tuple, list, dict, deque, set, ``SimpleNamespace``, dataclass,
a subclass of one of these or of a ``collections.abc`` container (such as
``UserDict``), or a class that is registered with ``torch.utils._pytree``.

A container is read as its *items*, which the builtin that it derives from holds,
and its *attributes*. It is copied by allocating an instance of its class and
filling in both, so no constructor, ``__post_init__`` or ``__setitem__`` runs and
no state is lost. The exception is a registered class that keeps its children out
of reach of its attributes, which only its ``unflatten_fn`` can rebuild.

Nothing here may use a recursive closure: it is a reference cycle, which would
keep tensors alive until the next garbage collection.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import numbers
import operator
import types
import warnings
from collections import abc, defaultdict, deque, OrderedDict
from typing import Any, Callable, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


__all__: list[str] = []

# These cannot hold a tensor
_ATOMS = frozenset(
    (type(None), bool, int, float, complex, str, bytes, range, slice)
    + (torch.dtype, torch.device, torch.Size)
)
_ATOMS_AND_TENSOR = _ATOMS | {Tensor}
_IMMUTABLE_BASES = (tuple, frozenset, types.MappingProxyType)
_BASES = (OrderedDict, dict, list, deque, set, *_IMMUTABLE_BASES)
_ATTRIBUTE_BASES = (types.SimpleNamespace, abc.Mapping, abc.Sequence, abc.Set)

_warned_type_names: set[str] = set()


def find_tensors(obj: Any) -> list[Tensor]:
    """Returns each distinct tensor in ``obj``, depth first."""
    if isinstance(obj, Tensor):
        return [obj]
    if torch.compiler.is_dynamo_compiling():
        return _find_tensors_traced(obj)
    tensors = _get_flat_tensors(obj)
    return list((Nest(obj).tensors if tensors is None else tensors).values())


def map_tensors(fn: Callable[[Tensor], Any], obj: Any) -> Any:
    """
    Returns ``obj`` with each tensor replaced by ``fn(tensor)``, calling ``fn``
    once for each result of :func:`find_tensors`, in order.

    ``obj`` is not modified. A container is copied only if something in it
    changes, and what was shared in ``obj`` is shared in the result.
    """
    if isinstance(obj, Tensor):
        return fn(obj)
    if torch.compiler.is_dynamo_compiling():
        return _map_tensors_traced(fn, obj)
    if _get_flat_tensors(obj) is not None:
        cls = type(obj)
        values = obj.values() if cls is dict else obj
        results = [fn(x) if type(x) is Tensor else x for x in values]
        if all(map(operator.is_, results, values)):
            return obj
        return cls(zip(obj, results) if cls is dict else results)
    nest = Nest(obj)
    new = {k: result for k, t in nest.tensors.items() if (result := fn(t)) is not t}
    return nest.replace(new) if new else obj


def find_opaque(obj: Any) -> list[Any]:
    """Returns the objects in ``obj`` that are neither tensors nor containers."""
    if isinstance(obj, Tensor) or torch.compiler.is_dynamo_compiling():
        return []
    if type(obj) in (tuple, list, dict):
        values = obj.values() if type(obj) is dict else obj
        if _ATOMS_AND_TENSOR.issuperset(map(type, values)):
            return []
    return Nest(obj).opaque


def warn_if_opaque(output: Any, wrapper_name: str) -> None:
    """
    Warns, once for each type, of objects in ``output`` that may hide tensors.
    To be called when ``output`` showed no tensor to put a backward hook on.
    """
    for obj in find_opaque(output):
        cls = type(obj)
        name = f"{cls.__module__}.{cls.__qualname__}"
        if (
            name in _warned_type_names
            or name.startswith("numpy.")
            or isinstance(obj, (type, enum.Enum, numbers.Number, str))
        ):
            continue
        _warned_type_names.add(name)
        warnings.warn(
            f"{wrapper_name} found no tensor that requires gradient in a module's "
            f"output, and cannot see into the {name} in it. If that holds such "
            "tensors, then the backward pass may fail or give wrong gradients. Make "
            "it a dataclass, or register it with torch.utils._pytree."
            f"register_pytree_node({cls.__name__}, flatten_fn, unflatten_fn).",
            stacklevel=2,
        )


class Nest:
    """
    Everything that can be reached from ``root``, by ``id``. Objects whose ``id``
    is in ``skip`` are not entered, nor are other types than ``only`` if given.
    """

    __slots__ = ("root", "tensors", "containers", "holders", "opaque", "skipped")

    def __init__(
        self, root: Any, only: type | None = None, skip: abc.Container[int] = ()
    ) -> None:
        self.root = root
        tensors: dict[int, Tensor] = {}
        # Each container with its children. Short of a cycle, children come first.
        containers: dict[int, tuple[Any, Any]] = {}
        # The containers that directly hold each container
        holders: dict[int, list[int | None]] = {}
        self.tensors, self.containers, self.holders = tensors, containers, holders
        self.opaque: list[Any] = []
        self.skipped = False

        stack: list[Any] = []
        key, entry, remaining = None, None, iter((root,))
        while True:
            for obj in remaining:
                if type(obj) in _ATOMS:
                    continue
                obj_key = id(obj)
                if isinstance(obj, Tensor):
                    tensors[obj_key] = obj
                elif obj_key in holders:
                    holders[obj_key].append(key)
                elif obj_key in skip or not (only is None or isinstance(obj, only)):
                    self.skipped = True
                elif (children := get_children(obj)) is None:
                    self.opaque.append(obj)
                else:
                    holders[obj_key] = [key]
                    stack.append((key, entry, remaining))
                    key, entry, remaining = obj_key, (obj, children), iter(children)
                    break
            else:
                if key is None or entry is None:
                    return
                containers[key] = entry
                key, entry, remaining = stack.pop()

    def replace(self, new: dict[int, Any], in_place: bool = False) -> Any:
        """
        Returns the root with ``new[id(x)]`` for each ``x`` that has an entry, and
        adds the copies that this takes to ``new``. If ``in_place``, then only
        immutable containers are copied, and the others are modified.
        """
        stale = set()
        pending: list[Any] = [
            key
            for key, (_, children) in self.containers.items()
            if not new.keys().isdisjoint(map(id, children))
        ]
        while pending:
            key = pending.pop()
            if key is None or key in stale:
                continue
            stale.add(key)
            obj, children = self.containers[key]
            if type(obj) is not tuple and is_mutable(obj):
                if in_place:
                    new[key] = obj
                    continue
                if not isinstance(children, _Flattened):
                    # Allocate ahead of filling so that a cycle can refer to it
                    new[key] = _allocate(obj)
            pending += self.holders[key]
        for key in self.containers:
            if key in stale:
                self._rebuild(key, new, stale)
        return new.get(id(self.root), self.root)

    def _rebuild(self, key: int, new: dict[int, Any], stale: set[int]) -> None:
        stale.remove(key)
        obj, children = self.containers[key]
        # In a cycle, a child that cannot be allocated ahead may come later
        for child_key in stale.intersection(map(id, children)) if stale else ():
            if child_key in stale and child_key not in new:
                self._rebuild(child_key, new, stale)
        if type(obj) is tuple:
            new[key] = _replace_in(obj, new)
            return
        target = new.get(key)
        if isinstance(children, _Flattened):
            rebuilt = children.unflatten(obj, new)
            if target is None:
                new[key] = rebuilt
            else:
                set_attributes(target, get_attributes(rebuilt))
            return
        items = _replace_in(get_items(obj), new)
        if target is None:
            target = new[key] = _build_immutable(obj, items)
        elif items is not None:
            set_items(target, items)
        if attributes := get_attributes(obj):
            set_attributes(target, _replace_in(attributes, new))


def get_children(obj: Any) -> Any:
    """Returns what ``obj`` directly holds, or ``None`` if it is no container."""
    cls = type(obj)
    if cls is tuple or cls is list:
        return obj
    if cls is dict:
        return obj.values()
    layout = _get_layout(cls)
    if layout.base is None and cls in pytree.SUPPORTED_NODES:
        return _get_registered_children(obj, layout)
    if not layout.is_container:
        return None
    if layout.base is None:
        return get_attributes(obj).values()
    items = get_items(obj)
    if isinstance(obj, PackedSequence):
        del items[1]  # `batch_sizes` must stay on CPU
    values = items.values() if type(items) is dict else items
    return [*values, *get_attributes(obj).values()]


def get_items(obj: Any) -> Any:
    """Returns ``obj``'s items as a new dict or list, or ``None`` if it has none."""
    base: Any = _get_layout(type(obj)).base
    if base is None:
        return None
    if base in (dict, OrderedDict, types.MappingProxyType):
        return dict(base.items(obj))
    return list(base.__iter__(obj))


def set_items(obj: Any, items: Any) -> None:
    base: Any = _get_layout(type(obj)).base
    if base in (dict, OrderedDict):
        # Changing only values is safe while a caller iterates over `obj`
        if list(map(id, base.keys(obj))) != list(map(id, items)):
            base.clear(obj)
        for key, value in items.items():
            base.__setitem__(obj, key, value)
    else:
        base.clear(obj)
        (base.update if base is set else base.extend)(obj, items)


def get_attributes(obj: Any) -> dict[str, Any]:
    layout = _get_layout(type(obj))
    attributes = {}
    if layout.has_dict and (instance_dict := _get_dict(obj)) is not obj:
        attributes.update(instance_dict)
    for name, slot in layout.slots.items():
        try:
            attributes[name] = slot.__get__(obj)
        except AttributeError:
            pass  # not set
    return attributes


def set_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    slots = _get_layout(type(obj)).slots
    for name in get_attributes(obj).keys() - attributes:
        if name in slots:
            slots[name].__delete__(obj)
        else:
            del _get_dict(obj)[name]
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            _get_dict(obj)[name] = value


def is_mutable(container: Any) -> bool:
    return _get_layout(type(container)).is_mutable


def is_rebuilt_by_pytree(container: Any) -> bool:
    return isinstance(get_children(container), _Flattened)


class _Layout(NamedTuple):
    """Where the instances of a class keep their state."""

    is_container: bool
    is_mutable: bool
    base: type | None  # the builtin that holds the items
    slots: dict[str, Any]
    has_dict: bool
    allocate: Any


@functools.lru_cache(maxsize=1024)
def _get_layout(cls: type) -> _Layout:
    mro = cls.__mro__
    base = next((b for b in _BASES if b in mro), None)
    is_container = not issubclass(cls, torch.nn.Module) and (
        base is not None
        or dataclasses.is_dataclass(cls)
        or any(b in mro for b in _ATTRIBUTE_BASES)
    )
    slots = {
        name: member
        for c in reversed(mro)
        if "__slots__" in vars(c) or c is defaultdict  # for `default_factory`
        for name, member in vars(c).items()
        if isinstance(member, types.MemberDescriptorType)
    }
    has_dict = any("__dict__" in vars(c) for c in mro)
    is_mutable = base not in _IMMUTABLE_BASES and bool(base or slots or has_dict)
    allocators = (vars(c).get("__new__") for c in mro)
    allocate = next(a for a in allocators if isinstance(a, types.BuiltinFunctionType))
    return _Layout(is_container, is_mutable, base, slots, has_dict, allocate)


def _get_dict(obj: Any) -> dict[str, Any]:
    return object.__getattribute__(obj, "__dict__")


def _allocate(obj: Any) -> Any:
    """Returns an empty instance of the class of the mutable container ``obj``."""
    layout = _get_layout(type(obj))
    empty = layout.allocate(type(obj))
    if layout.base is deque:
        deque.__init__(empty, (), obj.maxlen)
    if layout.has_dict and _get_dict(obj) is obj:  # a dict with attribute access
        object.__setattr__(empty, "__dict__", empty)
    return empty


def _build_immutable(obj: Any, items: Any) -> Any:
    if isinstance(obj, PackedSequence):
        # Callers that only visit its tensors have never had to return them
        items = [old if x is None else x for old, x in zip(obj, items)]
        items[1] = obj.batch_sizes
    return _get_layout(type(obj)).allocate(type(obj), items)


def _replace_in(items: Any, new: dict[int, Any]) -> Any:
    """Replaces the values of a plain dict, list or tuple."""
    if items is None:
        return None
    if type(items) is dict:
        values = items.values()
        return dict(zip(items, map(new.get, map(id, values), values)))
    return type(items)(map(new.get, map(id, items), items))


def _get_flat_tensors(obj: Any) -> dict[int, Tensor] | None:
    """
    Returns the tensors by ``id`` in the common case that needs no :class:`Nest`:
    a plain tuple, list or dict of distinct plain tensors and atoms.
    """
    cls = type(obj)
    if cls is not tuple and cls is not dict and cls is not list:
        return None
    tensors = {}
    for x in obj.values() if cls is dict else obj:
        if type(x) is Tensor and (key := id(x)) not in tensors:
            tensors[key] = x
        elif type(x) not in _ATOMS:
            return None
    return tensors


class _Flattened(list):
    """The children of an object that only its ``unflatten_fn`` can rebuild."""

    context: Any

    def unflatten(self, obj: Any, new: dict[int, Any]) -> Any:
        unflatten_fn = pytree.SUPPORTED_NODES[type(obj)].unflatten_fn
        rebuilt = unflatten_fn(_replace_in(list(self), new), self.context)
        # Carry over the state that the registration leaves out
        attributes = get_attributes(rebuilt)
        for name, value in get_attributes(obj).items():
            if name not in attributes or not _get_plain_leaves(value):
                attributes[name] = value
        set_attributes(rebuilt, attributes)
        return rebuilt


def _get_registered_children(obj: Any, layout: _Layout) -> list[Any]:
    children, context = pytree.SUPPORTED_NODES[type(obj)].flatten_fn(obj)
    flattened = _Flattened(children)
    flattened.context = context
    exposed = _get_plain_leaves(list(flattened))
    held: set[int] = set()
    values = []
    for value in get_attributes(obj).values():
        leaves = _get_plain_leaves(value)
        if layout.is_container or not leaves.isdisjoint(exposed):
            held |= leaves
            values.append(value)
    return values if exposed <= held else flattened


def _get_plain_leaves(obj: Any) -> set[int]:
    """Returns the ``id`` of each non-atom that builtin containers lead to."""
    leaves, seen, pending = set(), set(), [obj]
    while pending:
        x = pending.pop()
        if type(x) in _ATOMS or id(x) in seen:
            continue
        seen.add(id(x))
        if isinstance(x, (tuple, list, deque, dict)):
            pending += x.values() if isinstance(x, dict) else x
        else:
            leaves.add(id(x))
    return leaves


# Dynamo can trace neither `id` nor allocation. In a traced region, the containers
# are those that it can build itself: pytree nodes and dataclasses.
def _is_dataclass_instance(obj: Any) -> bool:
    return not isinstance(obj, type) and hasattr(obj, "__dataclass_fields__")


def _find_tensors_traced(obj: Any) -> list[Tensor]:
    tensors = []
    for leaf in pytree.tree_flatten(obj)[0]:
        if isinstance(leaf, Tensor):
            tensors.append(leaf)
        elif _is_dataclass_instance(leaf):
            for field in dataclasses.fields(leaf):
                tensors.extend(_find_tensors_traced(getattr(leaf, field.name)))
    return tensors


def _map_tensors_traced(fn: Callable[[Tensor], Any], obj: Any) -> Any:
    leaves, spec = pytree.tree_flatten(obj)
    results = []
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            leaf = fn(leaf)
        elif _is_dataclass_instance(leaf):
            changes = {
                field.name: _map_tensors_traced(fn, getattr(leaf, field.name))
                for field in dataclasses.fields(leaf)
                if field.init
            }
            pairs = zip(_find_tensors_traced(leaf), _find_tensors_traced(changes))
            if not all(old is new for old, new in pairs):
                leaf = type(leaf)(**changes)
        results.append(leaf)
    return pytree.tree_unflatten(results, spec)
