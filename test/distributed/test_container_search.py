"""The search for the tensors that a module returned in other than plain containers."""

import types

import pytest
import torch
from container_kinds import KINDS, MORE_KINDS, Plain

from torch_overlay.testing import releases

MODULE = "torch.distributed._container_search"
find_hidden_outputs = releases.find("find_hidden_outputs", MODULE)
pytestmark = releases.needs(find_hidden_outputs is not None, MODULE)
VISIBLE = ("tensor", "tuple", "dict", "named-tuple", "defaultdict", "struct-sequence")


def computed():
    return torch.ones(1, requires_grad=True) * 2


def found(output, start=0, owner=None):
    owner = owner or torch.nn.Module()
    return [id(each) for each in find_hidden_outputs(output, start, owner, "FSDP")]


@pytest.mark.parametrize("name", [n for n in KINDS | MORE_KINDS if n not in VISIBLE])
def test_finds(name):
    kind = (KINDS | MORE_KINDS)[name]
    output = kind.pack(computed())
    assert found(output) == [id(kind.unpack(output))]


def test_leaves_out_what_passed_through():
    old, start, new = computed(), torch.autograd._get_sequence_nr(), computed()
    assert found(Plain([old, new, torch.ones(1, requires_grad=True)]), start) == [id(new)]


def test_a_large_object_without_tensors_is_read_once():
    reads = []

    class Node:
        pass

    torch.utils._pytree.register_pytree_node(
        Node, lambda node: (reads.append(1) or [], None), lambda *_: Node()
    )
    owner, metadata = torch.nn.Module(), [Node() for _ in range(1000)]
    for _ in range(3):
        output = types.SimpleNamespace(metadata=metadata, loss=computed())
        assert found(output, owner=owner) == [id(output.loss)]
    assert len(reads) == 1000


def test_a_large_object_with_tensors_is_read_every_time():
    owner = torch.nn.Module()
    for _ in range(3):
        output = types.SimpleNamespace(all=[computed() for _ in range(1000)], loss=computed())
        assert len(found(output, owner=owner)) == 1001


def test_a_marked_field_is_not_entered():
    output = types.SimpleNamespace(loss=computed(), log=computed(), __torch_opaque__=("log",))
    assert found(output) == [id(output.loss)]
