"""Objects of attrs, pydantic and PyG between units. Each case needs that package."""

import types

import pytest
import torch
from container_kinds import needs_traversal
from container_models import Relay, relay_loss, shard_with

from torch_overlay.testing.twins import assert_trains_alike, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]


def attrs_class(**options):
    attrs = pytest.importorskip("attrs")
    return attrs.make_class("State", ["x"], **options)


def pydantic_class():
    pydantic = pytest.importorskip("pydantic", "2")
    config = {"arbitrary_types_allowed": True}
    return pydantic.create_model("State", __config__=config, x=(torch.Tensor, ...))


CLASSES = {
    "attrs": attrs_class,
    "attrs-frozen-slots": lambda: attrs_class(frozen=True, slots=True),
    "pydantic": pydantic_class,
    "pyg": lambda: pytest.importorskip("torch_geometric.data").Data,
}


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("wrapper", ["fsdp2", "fsdp1"])
def test_passed_between_units(world, wrapper, name):
    cls = CLASSES[name]()
    kind = types.SimpleNamespace(pack=lambda x: cls(x=x), unpack=lambda state: state.x)
    model, reference = twin_models(lambda: Relay(kind), device=world.device)
    assert_trains_alike(shard_with(wrapper, model, world), reference, world, loss=relay_loss(kind))
