"""`replace` and `LinkedInputs`, against an oracle that knows how each nest was made."""

import collections
import gc
import random
import types
import weakref
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from container_kinds import (
    KINDS,
    MORE_KINDS,
    Frozen,
    Pair,
    Plain,
    Registered,
    Slotted,
)

from torch_overlay.testing import releases

walk = releases.find("walk", "torch.distributed._containers")
replace = releases.find("replace", "torch.distributed._container_copies")
LinkedInputs = releases.find("LinkedInputs", "torch.distributed._linked_inputs")
pytestmark = [
    releases.needs(LinkedInputs is not None, "torch.distributed._linked_inputs"),
    pytest.mark.filterwarnings("ignore:The torch-overlay fix"),
]


def find_tensors(obj):
    return list({id(x): x for x in walk(obj) if torch.is_tensor(x)}.values())


def map_tensors(fn, obj):
    results = {id(tensor): fn(tensor) for tensor in find_tensors(obj)}
    return replace(obj, {key: new for key, new in results.items() if id(new) != key})


def linked(original, copy):
    return LinkedInputs("a fix", ((original,), {}), ((copy,), {}))


# Those that can hold any object, and whose reader returns it untouched.
WRAPPERS = [
    kind
    for name, kind in (KINDS | MORE_KINDS).items()
    if name not in ("tensor", "post-init", "defaultdict", "packed-sequence", "set", "frozenset")
]
# A type, how to build it from a list, and how to read the list back.
SEQUENCES = [
    (list, list, list),
    (tuple, tuple, list),
    (collections.deque, collections.deque, list),
    (dict, lambda items: dict(enumerate(items)), lambda c: list(c.values())),
    (
        collections.defaultdict,
        lambda items: collections.defaultdict(list, enumerate(items)),
        lambda c: list(c.values()) if c.default_factory is list else None,
    ),
]


@dataclass(eq=False)
class Node:
    """The oracle's record of one object in a nest."""

    value: Any
    children: tuple = ()
    read: Any = None


def grow(rng, depth, made):
    roll = rng.random()
    if made and roll < 0.1:
        return rng.choice(made)
    if depth == 0 or roll < 0.25:
        node = Node(rng.choice([torch.ones(1), torch.ones(1), None, "text", Plain, object()]))
    elif roll < 0.65:
        kind, child = rng.choice(WRAPPERS), grow(rng, depth - 1, made)
        node = Node(kind.pack(child.value), (child,), lambda c: [kind.unpack(c)])
    else:
        _, build, read = rng.choice(SEQUENCES)
        children = tuple(grow(rng, depth - 1, made) for _ in range(rng.randrange(4)))
        node = Node(build([child.value for child in children]), children, read)
    made.append(node)
    return node


def tensors_of(node):
    if isinstance(node.value, torch.Tensor):
        return {id(node.value): node.value}
    return {key: value for child in node.children for key, value in tensors_of(child).items()}


def check(node, actual, new, seen):
    assert seen.setdefault(node, actual) is actual, "what was shared no longer is"
    if not node.children or not new.keys() & tensors_of(node).keys():
        assert actual is new.get(id(node.value), node.value)
        return
    assert type(actual) is type(node.value) and actual is not node.value
    for child, value in zip(node.children, node.read(actual), strict=True):
        check(child, value, new, seen)


def check_untouched(node):
    for child, value in zip(node.children, node.read(node.value) if node.read else (), strict=True):
        assert value is child.value
        check_untouched(child)


def ids(objects):
    return [id(each) for each in objects]


def check_random_nest(rng):
    root = grow(rng, 5, [])
    tensors = tensors_of(root)
    assert sorted(ids(find_tensors(root.value))) == sorted(tensors)

    new = {key: torch.zeros(1) for key in tensors if rng.random() < 0.5}
    calls = []
    result = map_tensors(lambda t: calls.append(t) or new.get(id(t), t), root.value)
    assert sorted(ids(calls)) == sorted(tensors)
    check(root, result, new, {})
    # A forward that writes nothing changes nothing.
    with linked(root.value, result) as link:
        pass
    assert link.find_computed(link.holders) == []
    check_untouched(root)
    check(root, result, new, {})


@pytest.mark.parametrize("seed", range(5))
def test_random_nests(seed):
    rng = random.Random(seed)
    for _ in range(100):
        check_random_nest(rng)


@pytest.mark.parametrize("seed", range(2))
def test_random_cycles(seed):
    """Lists and tuples that refer to each other at random come back as the same graph."""
    rng = random.Random(seed)
    for _ in range(100):
        lists = [[] for _ in range(4)]
        nodes = [*lists, torch.ones(1), None]
        for _ in range(4):
            nodes.append(tuple(rng.choices(nodes, k=2)))
        for each in lists:
            each.extend(rng.choices(nodes, k=2))
        root, new = nodes[-1], torch.zeros(1)
        pairs, pending = {}, [(root, map_tensors(lambda _, new=new: new, root))]
        while pending:
            old, actual = pending.pop()
            if id(old) in pairs:
                assert pairs[id(old)] is actual
            elif isinstance(old, list | tuple):
                pairs[id(old)] = actual
                assert type(actual) is type(old)
                pending += zip(old, actual, strict=True)
            else:
                assert actual is (None if old is None else new)


def test_no_constructor_runs_that_derives_nothing(monkeypatch):
    nest = [Plain(torch.ones(1)), Pair(torch.ones(1), "")]
    monkeypatch.setattr(Plain, "__init__", None)
    monkeypatch.setattr(Pair, "__new__", None)
    assert [t.item() for t in find_tensors(map_tensors(torch.neg, nest))] == [-1, -1]


def test_a_deep_nest():
    nest = torch.ones(1)
    for _ in range(100):
        nest = (Frozen([nest]),)
    assert find_tensors(map_tensors(torch.neg, nest))[0].item() == -1


def test_types_modules_and_plain_objects_are_leaves():
    @dataclass
    class Configured(torch.nn.Module):
        weight: Any

    leaves = [Plain, Configured(torch.ones(1)), object()]
    assert map_tensors(torch.neg, leaves) is leaves


def test_a_registered_class_shows_only_what_it_flattens_to():
    container = Registered(shown := torch.ones(1))
    container.label = private = torch.ones(1)
    assert ids(find_tensors(container)) == ids([shown])
    assert map_tensors(torch.neg, container).label is private


def test_an_unset_slot_stays_unset():
    unset = object.__new__(Slotted)
    assert map_tensors(torch.neg, [unset, torch.ones(1)])[0] is unset


def test_keeps_no_tensor_alive():
    gc.disable()
    try:
        nest = [kind.pack(torch.ones(1)) for kind in WRAPPERS if kind is not KINDS["cyclic"]]
        nest = [each for each in nest if each is not getattr(each, "__dict__", None)]
        result = map_tensors(torch.neg, nest)
        with LinkedInputs("a fix", (nest, {}), (result, {})) as link:
            link.restore(result)
        refs = [weakref.ref(tensor) for tensor in find_tensors([nest, result])]
        del nest, result, link
        assert refs and not any(ref() is not None for ref in refs)
    finally:
        gc.enable()


def test_a_write_into_a_set_brings_no_cast_with_it():
    members = {torch.ones(1), torch.zeros(1), "kept"}
    expected = set(ids(members))
    cast = map_tensors(torch.Tensor.double, members)
    with linked(members, cast) as link:
        link.args[0].add(added := object())
    assert set(ids(members)) == expected | {id(added)}


def test_a_returned_argument_stays_on_the_device_it_was_moved_to():
    batch = types.SimpleNamespace(labels=torch.ones(1))
    moved = map_tensors(lambda tensor: tensor.to("meta"), batch)
    with linked(batch, moved) as link:
        (moved,) = link.args
        moved.loss = 1
    assert link.restore(moved).labels.is_meta
    assert batch.loss == 1 and not batch.labels.is_meta


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_tensor_without_a_shape_can_be_swapped():
    batch = {"ragged": (ragged := torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]))}
    cast = map_tensors(torch.Tensor.double, batch)
    with linked(batch, cast) as link:
        link.args[0]["ragged"].mul_(2)
    assert batch["ragged"] is ragged and ragged.unbind()[1].tolist() == [1, 1]


def test_a_moved_input_that_is_stored_stays_on_its_device():
    x, store = torch.ones(1), types.SimpleNamespace()
    with LinkedInputs("a fix", ((x, [store]), {}), ((x.to("meta"), [store]), {})) as link:
        store.x = link.args[0]
    assert store.x.is_meta
