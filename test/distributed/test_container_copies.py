"""The containers that stock torch copies keep their type and state, and no others are copied."""

import collections
import dataclasses
import types

import pytest
import torch
from container_kinds import KINDS, MORE_KINDS, Plain, needs_traversal
from container_models import shard_with
from container_stores import scripted
from torch.nn.utils.rnn import PackedSequence

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH

pytestmark = needs_traversal
ALL_KINDS = KINDS | MORE_KINDS
META = torch.device("meta")  # the one other device that every machine has
BUILTINS = [
    "tuple",
    "dict",
    "named-tuple",
    "defaultdict",
    "list-subclass",
    "dict-subclass",
    "tuple-subclass",
    "attribute-dict",
    "struct-sequence",
]
DATACLASSES = [
    "frozen",
    "slots-kw-only",
    "post-init",
    "init-var",
    "init-false",
    "late-attribute",
    "cyclic",
]
apply_to_tensors, recursive_to, to_kwargs = (
    releases.find(name, "torch.distributed.utils")
    for name in ("_apply_to_tensors", "_recursive_to", "_to_kwargs")
)


@pytest.mark.parametrize("name", [*BUILTINS, *DATACLASSES, "set"])
def test_cast(name):
    kind = ALL_KINDS[name]
    original = kind.pack(torch.ones(2))
    cast = kind.unpack(apply_to_tensors(torch.Tensor.double, original))
    assert cast.dtype == torch.float64
    assert torch.equal(cast.float(), kind.unpack(original)), "the value changed"
    assert kind.unpack(original).dtype == torch.float32


@pytest.mark.parametrize("name", [*BUILTINS, "packed-sequence"])
def test_move(name):
    kind = ALL_KINDS[name]
    original = kind.pack(torch.ones(2))
    (moved,) = recursive_to(original, META, False)
    assert kind.unpack(moved).is_meta
    assert not kind.unpack(original).is_meta


def test_a_cast_copies_what_stock_copies():
    copied = [{}, [], {"text": ""}, Plain(None)]
    passed = [collections.deque([torch.ones(1)]), types.SimpleNamespace(x=torch.ones(1))]
    result = apply_to_tensors(torch.Tensor.double, [*copied, *passed])
    same = [new is old for new, old in zip(result, [*copied, *passed], strict=True)]
    assert same == [False] * len(copied) + [True] * len(passed)


def test_a_move_passes_an_empty_store_as_it_is():
    stores = ({}, [])
    (moved,) = recursive_to(stores, META, False)
    assert moved[0] is stores[0] and moved[1] is stores[1]


def test_what_a_constructor_derives_follows_the_cast():
    @dataclasses.dataclass
    class Masked:
        value: torch.Tensor

        def __post_init__(self):
            self.mask = torch.ones_like(self.value)

    assert apply_to_tensors(torch.Tensor.double, Masked(torch.ones(2))).mask.dtype == torch.float64


def test_visiting_a_packed_sequence_keeps_it():
    def clear(tensor):
        tensor.zero_()

    packed = apply_to_tensors(clear, PackedSequence(torch.ones(2), torch.tensor([2])))
    assert packed.data.tolist() == [0, 0] and packed.batch_sizes.tolist() == [2]


@pytest.mark.parametrize(
    ("args", "kwargs", "expected"),
    [
        ((1,), None, (((1,),), ({},))),
        ((), {"a": 1}, (((),), ({"a": 1},))),
    ],
)
def test_to_kwargs_without_some_inputs(args, kwargs, expected):
    assert to_kwargs(args, kwargs, META, False) == expected


@pytest.mark.ranks(2)
def test_fsdp2_hooks_an_argument(world):
    built = []

    class Counted(collections.namedtuple("Counted", "value")):
        def __new__(cls, value):
            built.append(cls)
            return super().__new__(cls, value)

    model = scripted(lambda linear, state: linear(state.value)).to(world.device)
    x = torch.ones(2, WIDTH, device=world.device, requires_grad=True)
    shard_with("fsdp2", model, world, units=[])(Counted(x)).sum().backward()
    assert len(built) == 1, "a constructor ran again"
