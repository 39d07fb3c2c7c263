"""The search for the tensors that a module returned in other than plain containers."""

import types

import pytest
import torch
from container_kinds import KINDS, MORE_KINDS, Plain

from torch_overlay.testing import releases

MODULE = "torch.distributed._containers"
find_hidden_outputs = releases.find("find_hidden_outputs", MODULE)
pytestmark = releases.needs(find_hidden_outputs is not None, MODULE)
# FSDP's own traversal does not reach the tensor in these.
HIDDEN = [
    *("registered", "registered-boxed", "deque", "user-dict", "namespace", "mapping"),
    *("mapping-proxy", "chain-map", "user-list", "set", "frozenset"),
]


def computed():
    return torch.ones(1, requires_grad=True) * 2


def found(output, start=0):
    return [id(each) for each in find_hidden_outputs(output, start, False, None)]


@pytest.mark.parametrize("name", KINDS | MORE_KINDS)
def test_finds(name):
    kind = (KINDS | MORE_KINDS)[name]
    output = kind.pack(computed())
    assert found(output) == ([id(kind.unpack(output))] if name in HIDDEN else [])


def test_leaves_out_what_passed_through():
    old, start, new = computed(), torch.autograd._get_sequence_nr(), computed()
    held = types.SimpleNamespace(all=[old, new, torch.ones(1, requires_grad=True)])
    assert found((old, held), start) == [id(new)]


def test_beside_a_tensor_only_nodes_and_late_attributes_are_entered():
    late, node = Plain(None), KINDS["registered"].pack(computed())
    late.extra = computed()
    output = computed(), late, node, types.SimpleNamespace(value=computed())
    assert found(output) == [id(late.extra), id(node.values[0])]


def test_an_earlier_search_has_no_effect():
    slots = types.SimpleNamespace(all=[None] * 1000)
    assert found(slots) == []
    slots.all = [computed() for _ in range(1000)]
    assert found(slots) == list(map(id, slots.all))


def test_a_marked_field_is_not_entered():
    output = types.SimpleNamespace(loss=computed(), log=computed(), __torch_opaque__=("log",))
    assert found(output) == [id(output.loss)]
