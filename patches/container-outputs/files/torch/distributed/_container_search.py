"""
Finds the tensors in any container, without copying it. See [Note: What is a container].

[Note: Bounded search]
An output may lead to much that holds no tensor, such as a config or a dataset's
metadata, and searching that on every step would cost more than the step. So the
search passes over the containers that do not fit in a small budget. The first
time that it passes over containers of some kinds in a module's output, it
searches them too, and if it finds anything there, then it always will.
"""

from __future__ import annotations

import enum
import functools
import math
import numbers
import warnings
import weakref
from collections import defaultdict, deque
from typing import Any, Callable, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch.distributed._container_copies import is_builtin, is_pytree_node
from torch.distributed._containers import (
    ATOMS,
    get_attributes,
    get_dict,
    get_items,
    get_layout,
    get_marked,
)
from torch.nn.utils.rnn import PackedSequence


__all__: list[str] = []

BUDGET = 32  # objects
_LEAVES = ATOMS | {Tensor}
_is_worth_searching: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()
_warned_type_names: set[str] = set()


class Found(NamedTuple):
    tensors: dict[int, Tensor]  # by `id`
    # Those of them that only lie in other than plain tuples, lists and dicts
    hidden: list[Tensor]
    opaque: list[Any]  # neither tensors nor containers
    skipped: set[str]  # the classes of the containers that were over the budget
    size: int  # how many objects were looked at


def get_sequence_nr() -> int:
    """Returns the number that this thread's next autograd node will get."""
    if torch.compiler.is_dynamo_compiling():
        return 0
    return torch.autograd._get_sequence_nr()


def is_computed_since(sequence_nr: int, tensor: Tensor) -> bool:
    return tensor.grad_fn is not None and tensor.grad_fn._sequence_nr() >= sequence_nr


def find_hidden_outputs(
    output: Any, sequence_nr: int, owner: Any, wrapper_name: str
) -> list[Tensor]:
    """
    Returns the tensors in ``output`` that were computed with gradient from
    ``sequence_nr`` on, but for those in plain tuples, lists and dicts. ``owner``
    stands for the module. See [Note: Bounded search].

    A tensor that only passed through needs no hook. Its gradient comes after the
    module's backward, when a hook would unshard the module for nothing.
    """
    if _is_plain(output) or get_sequence_nr() <= sequence_nr:
        return []
    wanted = functools.partial(is_computed_since, sequence_nr)
    found = search(output, wanted, BUDGET)
    if found.skipped:
        known, kinds = (
            _is_worth_searching.setdefault(owner, {}),
            frozenset(found.skipped),
        )
        if known.get(kinds, True) or not found.tensors:
            in_budget, found = len(found.hidden), search(output, wanted)
            known.setdefault(kinds, len(found.hidden) > in_budget)
    for obj in () if found.tensors else found.opaque:
        _warn_of_opaque(obj, wrapper_name)
    return found.hidden


def get_children(obj: Any) -> Any:
    """Returns what ``obj`` directly holds, or ``None`` if it is no container."""
    cls: type = type(obj)
    if cls in (tuple, list, deque, set, frozenset):
        return obj
    if cls is dict or cls is defaultdict:
        return obj.values()
    layout = get_layout(cls)
    is_registered = layout.base is None and cls in pytree.SUPPORTED_NODES
    if not layout.is_container and not is_registered and not _is_record(cls):
        return None
    if (marked := get_marked(obj)) is True:
        return ()
    if is_registered and not layout.is_container:
        return pytree.SUPPORTED_NODES[cls].flatten_fn(obj)[0]
    attributes = [x for name, x in get_attributes(obj).items() if name not in marked]
    if layout.base is None:
        return attributes
    if isinstance(obj, PackedSequence):
        return [obj.data, obj.sorted_indices, obj.unsorted_indices]
    items = get_items(obj)
    if type(items) is dict:
        items = [x for key, x in items.items() if key not in marked]
    return items + attributes


def search(
    root: Any, wanted: Callable[[Tensor], bool], budget: float = math.inf
) -> Found:
    """Finds the ``wanted`` tensors, outermost first, among ``budget`` objects."""
    tensors: dict[int, Tensor] = {}
    visible, opaque, skipped, size = set(), [], set(), 0
    # Holds on to what a `flatten_fn` made, so that no `id` is reused
    seen: dict[int, Any] = {}
    pending: deque[tuple[Any, bool]] = deque([((root,), True)])
    while pending:
        children, is_visible = pending.popleft()
        for obj in children:
            cls = type(obj)
            if cls in ATOMS:
                continue
            key = id(obj)
            if isinstance(obj, Tensor):
                if wanted(obj):
                    tensors[key] = obj
                    if is_visible:
                        visible.add(key)
            elif key in seen:
                continue
            elif size + _count_content(obj) > budget:
                skipped.add(cls.__qualname__)
            elif (inner := get_children(obj)) is None:
                opaque.append(obj)
            else:
                seen[key], size = obj, size + len(inner)
                is_plain = cls in (tuple, list, dict) or (
                    is_visible and is_builtin(obj) and is_pytree_node(obj)
                )
                pending.append((inner, is_visible and is_plain))
    hidden = [tensor for key, tensor in tensors.items() if key not in visible]
    return Found(tensors, hidden, opaque, skipped, size)


@functools.lru_cache(maxsize=1024)
def _is_record(cls: type) -> bool:
    """Whether ``cls`` is of attrs, pydantic or PyG. These are read, but never copied."""
    if issubclass(cls, torch.nn.Module):
        return False
    packages = ("pydantic.", "torch_geometric.data.")
    return hasattr(cls, "__attrs_attrs__") or any(
        str(base.__module__).startswith(packages) for base in cls.__mro__
    )


def _is_plain(obj: Any) -> bool:
    """A quick test for the commonest outputs."""
    cls = type(obj)
    if cls is tuple or cls is list or cls is dict:
        values = obj.values() if cls is dict else obj
        return len(values) <= BUDGET and _LEAVES.issuperset(map(type, values))
    return isinstance(obj, Tensor)


def _count_content(obj: Any) -> int:
    """Returns about how many children ``obj`` has, without reading them."""
    layout = get_layout(type(obj))
    count = 0 if layout.base is None else layout.base.__len__(obj)
    if layout.is_container and layout.has_dict:
        count += len(get_dict(obj))
    return count


def _warn_of_opaque(obj: Any, wrapper_name: str) -> None:
    cls = type(obj)
    name = f"{cls.__module__}.{cls.__qualname__}"
    if (
        name in _warned_type_names
        or name.startswith(("numpy.", "torch.distributed.rpc.", "torch._C."))
        or isinstance(obj, (type, enum.Enum, numbers.Number, str))
        or get_marked(obj) is True
    ):
        return
    _warned_type_names.add(name)
    warnings.warn(
        f"{wrapper_name} found no tensor that requires gradient in a module's "
        f"output, and cannot see into the {name} in it. If that holds such "
        "tensors, then the backward pass may fail or give wrong gradients. Make "
        "it a dataclass, or register it with torch.utils._pytree."
        f"register_pytree_node({cls.__name__}, flatten_fn, unflatten_fn).",
        stacklevel=2,
    )
