"""The containers that stock torch copies keep their type and state, and no others are copied."""

import collections
import dataclasses
import functools
import types

import pytest
import torch
from container_kinds import KINDS, MORE_KINDS, Plain, needs_traversal
from container_models import Block, Relay, relay_loss, shard_with
from container_stores import scripted
from torch.nn.utils.rnn import PackedSequence

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, twin_models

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
apply_to_tensors, recursive_to, to_kwargs, cast_inputs = (
    releases.find(name, "torch.distributed.utils")
    for name in ("_apply_to_tensors", "_recursive_to", "_to_kwargs", "_cast_forward_inputs")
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


@dataclasses.dataclass
class Deriving:
    value: torch.Tensor
    weights: torch.Tensor
    sign: torch.Tensor = None

    def __post_init__(self):
        self.weights = self.weights.float()
        self.sign = self.value > 0
        self.epsilon, self.step = torch.finfo(self.value.dtype).eps, 0

    @functools.cached_property
    def total(self):
        return self.value.sum()


def test_a_constructor_has_the_last_word_on_what_it_derives():
    original = Deriving(torch.full((2,), 1e-10), torch.ones(2))
    original._doubled = original.total * 2
    cast = apply_to_tensors(lambda t: t.half() if t.is_floating_point() else t, original)
    assert cast.weights.dtype == torch.float32 and not cast.sign.any()
    assert cast.epsilon == torch.finfo(torch.float16).eps
    assert cast.total.dtype == cast._doubled.dtype == torch.float16


def test_a_setting_that_was_changed_later_is_kept():
    original = Deriving(torch.ones(2), torch.ones(2))
    original.step = 5
    assert apply_to_tensors(torch.Tensor.double, original).step == 5


def test_a_field_that_the_constructor_derives_follows_the_cast():
    @dataclasses.dataclass
    class Policy:
        mean: torch.Tensor
        distribution: object = dataclasses.field(init=False)

        def __post_init__(self):
            self.distribution = torch.distributions.Normal(self.mean, 1)

    cast = apply_to_tensors(torch.Tensor.double, Policy(torch.ones(2)))
    assert cast.distribution.entropy().dtype == torch.float64


@pytest.mark.parametrize("base", [dict, collections.OrderedDict])
def test_a_dict_with_its_own_storage_is_read_through_its_methods(base):
    class Lazy(base):
        def items(self):
            return [("value", torch.ones(1))]

        def values(self):
            return [torch.ones(1)]

    assert apply_to_tensors(torch.Tensor.double, Lazy())["value"].dtype == torch.float64
    assert recursive_to(Lazy(value=None), META, False)[0]["value"].is_meta


@dataclasses.dataclass(init=False)
class Stored:
    """Keeps its field out of its `__dict__`, as a tensorclass does."""

    value: torch.Tensor

    def __init__(self, value):
        vars(self)["_store"] = {"value": value}

    def __getattr__(self, name):
        if name not in self._store:
            raise AttributeError(name)
        return self._store[name]

    def __setattr__(self, name, value):
        self._store[name] = value


each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["same", "cast"])


@each_dtype
def test_a_field_that_is_stored_elsewhere_can_be_assigned(dtype):
    original = Stored(torch.ones(1))
    copy = apply_to_tensors(lambda t: t.to(dtype), original)
    assert copy.value.dtype == dtype
    copy.value = copy.value * 2
    assert (copy.value.item(), original.value.item()) == (2, 1)


@each_dtype
def test_a_constructors_alias_of_a_field_follows_the_copy(dtype):
    @dataclasses.dataclass
    class Collecting:
        losses: list

        def __post_init__(self):
            self.add = self.losses.append

    copy = apply_to_tensors(lambda t: t.to(dtype), Collecting([torch.ones(1)]))
    copy.add(2)
    assert copy.losses == [1, 2]


def test_a_memoised_tensor_has_the_dtype_of_the_cast():
    original = Plain(torch.ones(1))
    original.doubled = original.value * 2
    (cast,), _ = cast_inputs(torch.float64, original)
    assert getattr(cast, "doubled", cast.value * 2).dtype == torch.float64


def test_a_copy_in_which_nothing_is_cast_keeps_every_attribute():
    original = Deriving(torch.ones(2), torch.ones(2))
    original.mask, original._name, original.step = torch.ones(2), "kept", torch.ones(1)
    copy = apply_to_tensors(lambda t: t, original)
    assert copy.mask is original.mask and copy.step is original.step and copy._name == "kept"


def test_an_output_lets_go_of_a_field_that_was_cleared():
    outputs = pytest.importorskip("transformers.modeling_outputs")
    output = outputs.CausalLMOutput(loss=torch.ones(1), logits=torch.ones(2))
    output.logits = None
    assert list(apply_to_tensors(lambda t: t, output)) == ["loss"]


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
    class Labelled(collections.namedtuple("Labelled", "value")):
        pass

    def script(linear, state):
        assert getattr(state, "label", None) == "kept", "the attribute was lost"
        return linear(state.value)

    state = Labelled(torch.ones(2, WIDTH, device=world.device, requires_grad=True))
    state.label = "kept"
    shard_with("fsdp2", scripted(script).to(world.device), world, units=[])(state).sum().backward()
    assert state.value.grad is not None


@releases.needs_release((2, 12), "FSDP2 does not look into a subclass of dict")
@pytest.mark.ranks(2)
def test_fsdp2_hooks_an_output_with_its_own_storage(world):
    class Store(dict):
        def __init__(self, content):
            self.content = dict(content)

        def items(self):
            return self.content.items()

        def values(self):
            return self.content.values()

    def build():
        return torch.nn.Sequential(scripted(lambda linear, x: (x * 2, Store({"y": linear(x)}))))

    def loss(model, batch):
        return model(batch.requires_grad_())[1].content["y"].square().mean()

    model, reference = twin_models(build, device=world.device)
    assert_trains_alike(shard(model, world.mesh, [model[0]]), reference, world, loss=loss)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, None) for name in KINDS), ("defaultdict", torch.float64)], ids=str
)
@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_an_argument_keeps_its_state(world, wrapper, name, dtype):
    kind = KINDS[name]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)
    model = shard_with(wrapper, model, world, dtype)
    assert_trains_alike(model, reference, world, loss=relay_loss(kind))


@pytest.mark.ranks(2)
def test_fsdp2_output_under_a_function_transform(world):
    if not hasattr(releases.fsdp2_module("_fsdp_state"), "RegisterPreBackwardFunction"):
        pytest.skip("this release's FSDP2 does not hook outputs under torch.func")
    kind = KINDS["post-init"]
    model, reference = twin_models(lambda: Block(kind), device=world.device)
    releases.fully_shard(model, mesh=world.mesh)
    x = torch.ones(2, WIDTH, device=world.device)
    model(kind.pack(x))  # FSDP2 cannot set itself up inside a transform

    def jvp(block):
        return torch.func.jvp(lambda x: kind.unpack(block(kind.pack(x))), (x,), (x,))

    torch.testing.assert_close(jvp(model), jvp(reference))
