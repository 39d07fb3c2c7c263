"""FSDP1 and FSDP2 train alike whatever container carries the activations."""

import collections
import dataclasses
import gc
import warnings
import weakref

import pytest
import torch
from container_kinds import KINDS, Kind, needs_traversal, register
from container_models import Relay, Returning, relay_loss, returned_loss, shard_with
from container_stores import scripted
from torch.autograd import forward_ad

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard_fsdp1, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]
each_wrapper = pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])


def train(world, wrapper, name, dtype=None, checkpointed=None):
    kind = KINDS[name]
    model, reference = twin_models(lambda: Relay(kind, checkpointed), device=world.device)
    model = shard_with(wrapper, model, world, dtype)
    assert_trains_alike(model, reference, world, loss=relay_loss(kind))


def skip_an_endless_search(wrapper, name):
    is_mended = releases.find("get_fields", "torch.distributed.fsdp._common_utils")
    if (wrapper, name) == ("fsdp2", "cyclic") and releases.RELEASE >= (2, 12) and not is_mended:
        pytest.skip("without fsdp2-container-copies, FSDP2's search of a cycle never ends")


@pytest.mark.parametrize("kind", KINDS)
@each_wrapper
def test_trains_alike(world, wrapper, kind):
    skip_an_endless_search(wrapper, kind)
    kind = KINDS[kind]
    model, reference = twin_models(lambda: Returning(kind), device=world.device)
    model = shard_with(wrapper, model, world)
    assert_trains_alike(model, reference, world, loss=returned_loss(kind))


@pytest.mark.parametrize("kind", ["dataclass", "deque", "namespace", "user-dict"])
@each_wrapper
def test_passed_from_unit_to_unit(world, wrapper, kind):
    train(world, wrapper, kind)


@pytest.mark.parametrize("kind", ["tensor", "named-tuple"])
@each_wrapper
def test_mixed_precision(world, wrapper, kind):
    train(world, wrapper, kind, torch.float64)


@pytest.mark.parametrize("checkpointed", ["inside", "around"])
@each_wrapper
def test_activation_checkpointing(world, wrapper, checkpointed):
    train(world, wrapper, "namespace", checkpointed=checkpointed)


@pytest.mark.parametrize("kind", ["cyclic", "user-dict"])
@each_wrapper
def test_no_tensor_outlives_the_step(world, wrapper, kind):
    skip_an_endless_search(wrapper, kind)
    kind = KINDS[kind]
    model, _ = twin_models(lambda: Relay(kind), device=world.device)
    tensors = []
    for module in (model.stem, *(block.linear for block in model.blocks)):
        module.register_forward_pre_hook(lambda _, args: tensors.append(weakref.ref(args[0])))
    model = shard_with(wrapper, model, world)
    # The first step's lazy imports leave garbage of their own, which holds frames.
    relay_loss(kind)(model, torch.ones(2, WIDTH, device=world.device)).backward()
    tensors.clear()
    gc.disable()
    relay_loss(kind)(model, torch.ones(2, WIDTH, device=world.device)).backward()
    if kind is KINDS["cyclic"]:  # the model's own cycle
        gc.collect()
    assert [ref() for ref in tensors] == [None] * 3


class Opaque:
    def __init__(self, value):
        self.value = value


@each_wrapper
def test_warns_once_of_an_opaque_output(world, wrapper):
    kind = Kind(Opaque, Opaque, lambda container: container.value)
    model, _ = twin_models(lambda: Relay(kind), device=world.device)
    model = shard_with(wrapper, model, world)
    batch = Opaque(torch.ones(2, WIDTH, device=world.device))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch.no_grad():
            model(batch)
        assert not [each for each in caught if "Opaque" in str(each.message)]
        model(batch)
        model(batch)
    messages = [str(each.message) for each in caught if "Opaque" in str(each.message)]
    assert len(messages) == 1, f"expected one warning, got {len(messages)}"
    assert "register_pytree_node(Opaque" in messages[0]


@each_wrapper
def test_no_warning_where_a_hook_was_set(world, wrapper):
    kind = Kind(tuple, lambda tensor: (tensor, Opaque(None)), lambda container: container[0])
    model, _ = twin_models(lambda: Relay(kind), device=world.device)
    model = shard_with(wrapper, model, world)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(kind.pack(torch.ones(2, WIDTH, device=world.device)))
    assert not [each for each in caught if "Opaque" in str(each.message)]


def test_fsdp2_forward_mode_through_a_container(world):
    function = releases.fsdp2_module("_fsdp_param_group").RegisterPostBackwardFunction
    if "jvp" not in vars(function):
        pytest.skip("this release's FSDP2 has no forward-mode AD")
    model, reference = twin_models(
        lambda: scripted(lambda linear, state: linear(state["x"])), device=world.device
    )
    shard_with("fsdp2", model, world, units=[])
    x, other = (torch.ones(2, WIDTH, device=world.device, requires_grad=True) for _ in "ab")
    with forward_ad.dual_level():
        state = collections.UserDict(x=forward_ad.make_dual(x, x.detach() * 2), other=other)
        tangents = [forward_ad.unpack_dual(each(state)).tangent for each in (model, reference)]
    torch.testing.assert_close(*tangents)


@dataclasses.dataclass
class Output(collections.OrderedDict):
    """A dataclass that is also a dict and a pytree node, as Hugging Face's outputs are."""

    logits: torch.Tensor

    def __post_init__(self):
        self["logits"] = self.logits


register(Output, lambda output: (list(output.values()), None), lambda values, _: Output(*values))


class Annotating(torch.nn.Linear):
    def forward(self, x):
        output = Output(super().forward(x))
        output.penalty = super().forward(output.logits).square().mean()
        return output


@each_wrapper
def test_loss_uses_an_attribute_that_was_set_later(world, wrapper):
    def loss(module, batch):
        output = module(batch)
        return output["logits"].square().mean() + output.penalty

    model, reference = twin_models(
        lambda: torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), Annotating(WIDTH, WIDTH)),
        device=world.device,
    )
    model = shard_with(wrapper, model, world, units=[model[1]])
    assert_trains_alike(model, reference, world, loss=loss)


def test_fsdp1_refuses_a_second_backward_that_no_shard_would_not_reduce(world):
    kind = KINDS["namespace"]
    model, _ = twin_models(lambda: Returning(kind), device=world.device)
    model = shard_fsdp1(model, world.device, sharding_strategy=releases.ShardingStrategy.NO_SHARD)
    loss = returned_loss(kind)(model, torch.ones(2, WIDTH, device=world.device))
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only the first backward"):
        loss.backward()
