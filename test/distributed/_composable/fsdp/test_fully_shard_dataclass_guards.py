"""What worked before FSDP2 saw into dataclasses, and what upstream's version of that broke."""

import collections
import dataclasses
import sys
import types

import pytest
import torch
from container_kinds import KINDS, Kind, Plain, Registered
from container_models import Relay, relay_loss, shard_with
from container_stores import States, scripted
from habit_jobs import ones, unit
from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_overlay.testing import releases
from torch_overlay.testing.twins import (
    WIDTH,
    assert_same_gradients,
    assert_trains_alike,
    shard,
    twin_models,
)

pytestmark = [releases.needs_fsdp2, pytest.mark.ranks(2)]

PYTREE_KINDS = {
    "deque": KINDS["deque"],
    "defaultdict": KINDS["defaultdict"],
    "registered": Kind(Registered, Registered, lambda container: container.values[0]),
}


@pytest.mark.parametrize("name", PYTREE_KINDS)
def test_pytree_nodes(world, name):
    kind = PYTREE_KINDS[name]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)
    assert_trains_alike(shard_with("fsdp2", model, world), reference, world, loss=relay_loss(kind))


def test_a_dataclass_argument_is_the_callers(world):
    def script(linear, x, state):
        state.label = linear(x + state.value)
        return state.label

    model = shard_with("fsdp2", scripted(script).to(world.device), world, units=[])
    x = torch.ones(2, WIDTH, device=world.device, requires_grad=True)
    assert model(x, state := Plain(x * 2)) is state.label


def test_in_place_update_keeps_its_gradient(world):
    def script(linear, state):
        state.hidden += linear(state.seed)
        return state.hidden.square()

    def loss(module, batch):
        total = batch * torch.ones_like(batch, requires_grad=True)
        return (module(States(seed=batch, hidden=total)) + total.sin()).mean()

    model, reference = twin_models(lambda: scripted(script), device=world.device)
    assert_trains_alike(shard_with("fsdp2", model, world, units=[]), reference, world, loss=loss)


def test_returned_argument(world):
    def script(linear, state):
        state.value.append(linear(state.value[0]))
        return state

    model = shard_with("fsdp2", scripted(script).to(world.device), world, units=[])
    source = torch.ones(2, WIDTH, device=world.device, requires_grad=True) * 1
    state = Plain([old := source * 2])
    assert model(state) is state
    assert len(state.value) == 2 and state.value[0] is old
    state.value[1].sum().backward()
    assert model.linear.weight.grad is not None


@pytest.mark.parametrize("method", ["forward", "generate"])
def test_write_before_an_exception(world, method):
    def script(linear, state):
        state.label = linear(state.value)
        raise ValueError("after the write")

    call = model = shard_with("fsdp2", scripted(script).to(world.device), world, units=[])
    if method == "generate":
        modules = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
        register = releases.find("register_fsdp_forward_method", *modules)
        if register is None:
            pytest.skip("this torch has no register_fsdp_forward_method")
        model.generate = model.forward
        register(model, "generate")
        call = model.generate
    state = Plain(old := torch.ones(2, WIDTH, device=world.device, requires_grad=True))
    with pytest.raises(ValueError, match="after the write"):
        call(state)
    assert state.value is old and state.label.requires_grad


def test_dataclass_that_refers_to_itself(world):
    def loss(module, batch):
        state = KINDS["cyclic"].pack(batch.requires_grad_())
        return module(state).square().mean()

    model, reference = twin_models(
        lambda: scripted(lambda linear, state: linear(state.value)), device=world.device
    )
    assert_trains_alike(shard_with("fsdp2", model, world, units=[]), reference, world, loss=loss)


@dataclasses.dataclass(eq=False)
class Peer:
    others: list


def test_dataclasses_that_all_refer_to_each_other(world):
    peers = [Peer([]) for _ in range(8)]
    for peer in peers:
        peer.others += peers
    model = unit(world, "fsdp2", lambda linear, x, peer: linear(x), None)
    model(ones(world), peers[0]).sum().backward()
    calls = {}
    for name, argument in (("peers", peers[0]), ("nothing", None)):
        events = []
        sys.setprofile(lambda *_, events=events: events.append(None))
        output = model(ones(world), argument)
        sys.setprofile(None)
        output.sum().backward()
        calls[name] = len(events)
    assert calls["peers"] - calls["nothing"] < 5000, "the paths between them were followed"


class Stage(nn.Linear):
    def forward(self, state):
        return type(state)(value=super().forward(state.value).tanh())


class Forces(nn.Module):
    """Its forward differentiates its own energy, as a force field does."""

    def __init__(self, container):
        super().__init__()
        self.container, self.blocks = container, nn.Sequential(Stage(WIDTH, WIDTH))

    def forward(self, x):
        x = x.detach().requires_grad_()
        energy = self.blocks(self.container(value=x)).value.sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0]


@pytest.mark.skipif(releases.HAS_UPSTREAMS_DATACLASS_FIX, reason="upstream's fix breaks this job")
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
@pytest.mark.parametrize("has_parent", [False, True], ids=["alone", "in-an-empty-unit"])
def test_gradient_taken_in_the_forward_of_units_that_stay_unsharded(world, has_parent, container):
    model, reference = twin_models(lambda: Forces(container), device=world.device)
    units = [*model.blocks, model.blocks] if has_parent else list(model.blocks)
    shard(model, world.mesh, units, reshard_after_forward=False)
    assert_trains_alike(model, reference, world)


class Distilling(nn.Module):
    """Its blocks return tensors. The last is a teacher, which has no backward."""

    def __init__(self, container, has_head):
        super().__init__()
        self.container, self.stem = container, nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WIDTH) if has_head else None
        self.blocks = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.blocks[2].requires_grad_(False)

    def forward(self, x):
        hidden = self.blocks[1](self.blocks[0](self.stem(x)).tanh())
        hidden = self.head(hidden) if self.head else hidden
        with torch.no_grad():
            target = self.blocks[2](x)
        return self.container(value=[hidden, (hidden - target).square().mean()])


def skip_upstreams_fix(container):
    if container is Plain and releases.HAS_UPSTREAMS_DATACLASS_FIX:
        pytest.skip("upstream's own fix breaks this job")


def distilling(world, container, *, has_head):
    skip_upstreams_fix(container)
    model, reference = twin_models(lambda: Distilling(container, has_head), device=world.device)
    shard(model, world.mesh, list(model.blocks))
    return model, reference


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_one_rank_uses_a_further_output_of_the_root(world, container):
    model, reference = distilling(world, container, has_head=False)

    def loss(module, rank):
        hidden, distance = module(ones(world) + rank).value
        return hidden.square().mean() + distance if rank else hidden.square().mean()

    loss(model, world.rank).backward()
    for rank in range(world.size):
        (loss(reference, rank) / world.size).backward()
    assert_same_gradients(model, reference)


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_gradient_norms_of_the_roots_last_layer(world, container):
    """GradNorm takes each loss's gradient for the last shared weight, before the backward."""
    model, reference = distilling(world, container, has_head=True)
    for each in (model, reference):
        hidden, distance = each(ones(world)).value
        for loss in (hidden.square().mean(), distance):
            torch.autograd.grad(loss, each.head.weight, retain_graph=True)
        (hidden.square().mean() + distance).backward()
    assert_same_gradients(model, reference)


class Attributes(dict):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.__dict__ = self


@pytest.mark.skipif(releases.HAS_UPSTREAMS_DATACLASS_FIX, reason="upstream's fix breaks this job")
def test_output_with_a_key_named_values(world):
    def script(linear, x):
        return Attributes(values=linear(x))

    model, reference = twin_models(lambda: scripted(script), device=world.device)
    model = shard_with("fsdp2", model, world, units=[])
    assert_trains_alike(model, reference, world, loss=lambda m, x: m(x)["values"].square().mean())


class Skippable(nn.Linear):
    is_skipped = False

    def forward(self, state):
        return state if self.is_skipped else type(state)(value=super().forward(state.value).tanh())


class StochasticDepth(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.container, self.stem = container, nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Skippable(WIDTH, WIDTH) for _ in range(5)).requires_grad_(False)

    def forward(self, x, skipped):
        state = self.container(value=self.stem(x))
        for index, block in enumerate(self.blocks):
            block.is_skipped = index in skipped
            state = block(state)
        return state.value.square().mean()


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it waits for every output's gradient")
@pytest.mark.parametrize("skipped", [[(2, 3), ()], [(0, 1), (3, 4)]], ids=["one-rank", "each-rank"])
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_ranks_skip_different_frozen_blocks(world, container, skipped):
    is_hooked = releases.find("find_hidden_outputs", "torch.distributed._containers")
    if container is not Plain and not is_hooked:
        pytest.skip("without fsdp2-container-outputs, a namespace gets no hook")
    if not releases.find("collect_grad_tensors", "torch.distributed.fsdp._common_utils"):
        pytest.skip("without fsdp2-dataclass, a dataclass gets no hook")
    model, reference = twin_models(lambda: StochasticDepth(container), device=world.device)
    shard(model, world.mesh)
    if not hasattr(model, "set_reduce_scatter_unused_params"):
        pytest.skip("without fsdp2-unused-params, every rank must run every block")
    model.set_reduce_scatter_unused_params(True)
    model(ones(world) + world.rank, skipped[world.rank]).backward()
    for rank in range(world.size):
        (reference(ones(world) + rank, skipped[rank]) / world.size).backward()
    assert_same_gradients(model, reference)


@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_ranks_skip_different_blocks_that_train(world, container):
    model, reference = twin_models(lambda: StochasticDepth(container), device=world.device)
    shard(model.requires_grad_(True), world.mesh)
    if not hasattr(model, "set_reduce_scatter_unused_params"):
        pytest.skip("without fsdp2-unused-params, every rank must run every block")
    if not releases.find("find_hidden_outputs", "torch.distributed._containers"):
        pytest.skip("without the container fixes, these outputs get no hook")
    model.set_reduce_scatter_unused_params(True)
    model(ones(world) + world.rank, [world.rank]).backward()
    for rank in range(world.size):
        (reference.requires_grad_(True)(ones(world) + rank, [rank]) / world.size).backward()
    assert_same_gradients(model, reference)


class Encoder(nn.Linear):
    def forward(self, state):
        state.seed = super().forward(state.seed)
        return state


class Annotated(nn.Module):
    """Frozen encoders add features to a batch that carries trained tensors past them."""

    def __init__(self, container):
        super().__init__()
        self.container, self.stem = container, nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.Sequential(*(Encoder(WIDTH, WIDTH) for _ in range(4))).requires_grad_(
            False
        )
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, has_labels):
        hidden = self.stem(x)
        state = self.blocks(self.container(seed=x, hidden=hidden, key0=hidden.square()))
        loss = self.head(state.hidden * state.seed).mean()
        return loss + state.key0.mean() if has_labels else loss


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.parametrize("container", [States, types.SimpleNamespace])
def test_frozen_blocks_hand_on_a_tensor_that_one_rank_uses(world, container):
    if container is States and releases.RELEASE >= (2, 12):
        pytest.skip("upstream's own fix hooks what is handed on")
    model, reference = twin_models(lambda: Annotated(container), device=world.device)
    shard(model, world.mesh)
    model(ones(world) + world.rank, world.rank).backward()
    for rank in range(world.size):
        (reference(ones(world) + rank, rank) / world.size).backward()
    assert_same_gradients(model, reference)


class Probed(nn.Module):
    """Its probe learns from detached features, in a backward of its own."""

    def __init__(self, container):
        super().__init__()
        self.container, self.probe = container, nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList([nn.Linear(WIDTH, WIDTH), Stage(WIDTH, WIDTH)])

    def forward(self, x):
        hidden = self.blocks[1](self.container(value=self.blocks[0](x))).value
        return self.container(value=[self.probe(hidden.detach()), hidden])


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_a_probe_has_its_own_backward(world, container):
    model, reference = twin_models(lambda: Probed(container), device=world.device)
    shard(model, world.mesh, list(model.blocks), reshard_after_forward=False)
    for each in (model, reference):
        for output in each(ones(world)).value:
            output.square().mean().backward()
    assert_same_gradients(model, reference)


class Opaque:
    def __init__(self, value):
        self.value = value


class Boxing(nn.Linear):
    def __init__(self, container):
        super().__init__(WIDTH, WIDTH)
        self.container = container

    def forward(self, x):
        return self.container(value=super().forward(x).tanh())


class Recomputing(nn.Module):
    """The root needs its own weight after the block's nested backward has ended."""

    def __init__(self, container):
        super().__init__()
        self.first, self.stem = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.block = Boxing(container)

    def forward(self, x):
        hidden = self.stem(self.first(x))
        return Opaque(checkpoint(lambda h: self.block(h).value, hidden, use_reentrant=True))


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.filterwarnings("ignore:FSDP found no tensor")
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_a_nested_backward_leaves_the_root_unsharded(world, container):
    skip_upstreams_fix(container)
    model, reference = twin_models(lambda: Recomputing(container), device=world.device)
    shard(model, world.mesh, [model.first, model.block], reshard_after_forward=False)
    for each in (model, reference):
        each(ones(world)).value.square().mean().backward()
    assert_same_gradients(model, reference)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.expert = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        scores = self.gate(x)
        balance = scores.square().mean()
        return self.expert(scores), Plain(balance)


@releases.needs_release((2, 5), "FSDP2 has no explicit prefetch")
def test_one_rank_uses_a_further_output_of_a_unit_that_prefetches(world):
    skip_upstreams_fix(Plain)
    model, reference = twin_models(
        lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), Gated()), device=world.device
    )
    shard(model, world.mesh, [model[0], model[1].expert, model[1]])
    model[1].set_modules_to_backward_prefetch([model[1].expert])

    def loss(module, rank):
        hidden, balance = module(ones(world) + rank)
        return hidden.square().mean() + balance.value if rank else hidden.square().mean()

    loss(model, world.rank).backward()
    for rank in range(world.size):
        (loss(reference, rank) / world.size).backward()
    assert_same_gradients(model, reference)


class Penalised(nn.Module):
    """Its first output comes straight from its inner unit, and its second is computed after."""

    def __init__(self):
        super().__init__()
        self.stem, self.inner = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        hidden = self.inner(self.stem(x).tanh())
        return hidden, Plain(hidden.square().mean())


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
def test_one_rank_uses_a_further_output_of_a_nested_unit(world):
    skip_upstreams_fix(Plain)
    model, reference = twin_models(lambda: nn.Sequential(Penalised()), device=world.device)
    shard(model, world.mesh, [model[0].inner, model[0]])

    def loss(module, rank):
        hidden, penalty = module(ones(world).requires_grad_() + rank)
        return hidden.sum() + penalty.value if rank else hidden.sum()

    loss(model, world.rank).backward()
    for rank in range(world.size):
        (loss(reference, rank) / world.size).backward()
    assert_same_gradients(model, reference)


class Headed(nn.Module):
    """Returns its head's output as it is, and a penalty that only some batches have."""

    def __init__(self, pack):
        super().__init__()
        self.pack, self.stem, self.head = pack, nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, has_penalty):
        hidden = self.stem(x).tanh()
        logits = self.head(hidden)
        return self.pack(logits, hidden.square().mean() if has_penalty else None)


def with_attribute(logits, penalty):
    output = collections.OrderedDict(logits=logits)
    output.value = penalty
    return logits, output


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.parametrize("is_attribute", [False, True], ids=["field", "attribute"])
def test_one_rank_has_a_penalty_beside_a_childs_output(world, is_attribute):
    if not is_attribute:
        skip_upstreams_fix(Plain)
    pack = with_attribute if is_attribute else lambda logits, penalty: (logits, Plain(penalty))
    model, reference = twin_models(lambda: Outer(Headed(pack)), device=world.device)
    shard(model, world.mesh, [model.inner.head, model.inner])

    def loss(module, rank):
        logits, more = module(ones(world) + rank, bool(rank))
        return logits.sum() + more.value if rank else logits.sum()

    loss(model, world.rank).backward()
    for rank in range(world.size):
        (loss(reference, rank) / world.size).backward()
    assert_same_gradients(model, reference)


class Outer(nn.Module):
    """A root with no parameters, which prefetches nothing."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args):
        return self.inner(*args)


class Scoring(Boxing):
    def forward(self, state, has_score):
        state = super().forward(state.value)
        return state, state.value.square().mean() if has_score else state.value.new_zeros(())


class Scored(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.container, self.head = container, nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Scoring(container) for _ in range(2))

    def forward(self, x, has_score):
        state, total = self.container(value=x), 0
        for block in self.blocks:
            state, score = block(state, has_score)
            total = total + score
        return self.head(state.value).sum() + total


@pytest.mark.skipif(releases.RELEASE < (2, 4), reason="it takes every output for a tensor")
@pytest.mark.parametrize("container", [Plain, types.SimpleNamespace])
def test_only_one_ranks_score_needs_a_gradient(world, container):
    model, reference = twin_models(lambda: Scored(container), device=world.device)
    shard(model, world.mesh, list(model.blocks))
    model(ones(world) + world.rank, bool(world.rank)).backward()
    for rank in range(world.size):
        (reference(ones(world) + rank, bool(rank)) / world.size).backward()
    assert_same_gradients(model, reference)
