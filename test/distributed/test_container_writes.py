"""What a module writes into an argument reaches its caller, and FSDP's own swaps do not."""

import collections
import dataclasses
import threading
import types

import pytest
import torch
from container_kinds import KINDS, Plain, needs_traversal, register
from container_models import Relay, Returning, is_unsharded, relay_loss, shard_with
from container_stores import STORES, Sharing, Writer, scripted
from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard_fsdp1, twin_models

pytestmark = [needs_traversal, pytest.mark.ranks(2)]
each_wrapper = pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
each_precision = pytest.mark.parametrize("dtype", [None, torch.float64], ids=["full", "mixed"])


def train(world, wrapper, build, dtype=None):
    model, reference = twin_models(build, device=world.device)
    units = [each for each in model.modules() if isinstance(each, Writer)][::-1]
    assert_trains_alike(shard_with(wrapper, model, world, dtype, units), reference, world)


@pytest.mark.parametrize("store", STORES)
@each_precision
@each_wrapper
def test_shared_store(world, wrapper, dtype, store):
    train(world, wrapper, lambda: Sharing(STORES[store], seeded=dtype is not None), dtype)


@pytest.mark.parametrize("store", ["dict", "user-dict"])
@each_wrapper
def test_tensor_leaves_only_through_a_write(world, wrapper, store):
    train(world, wrapper, lambda: Sharing(STORES[store], carried=True))


@each_precision
@each_wrapper
def test_write_by_a_nested_unit(world, wrapper, dtype):
    train(world, wrapper, lambda: Sharing(STORES["dataclass"], True, True, nested=True), dtype)


@each_precision
@each_wrapper
def test_write_under_activation_checkpointing(world, wrapper, dtype):
    train(world, wrapper, lambda: Sharing(STORES["dict"], True, checkpointed=True), dtype)


def ones(world, requires_grad=True):
    """A tensor that is no leaf, as an activation is."""
    return torch.ones(2, WIDTH, device=world.device, requires_grad=requires_grad) * 1


def unit(world, wrapper, script, dtype=torch.float64):
    return shard_with(wrapper, scripted(script).to(world.device), world, dtype, units=[])


@each_precision
@each_wrapper
def test_every_sort_of_write(world, wrapper, dtype):
    def script(linear, state):
        new = linear(state.value["kept"])
        state.value["set"] = new
        del state.value["deleted"]
        state.value["list"].append(new)
        state.value["queue"].popleft()
        state.value["empty"]["moved"] = (state.value["kept"], [state.value["list"]])
        state.value["order"].move_to_end("first")
        state.added = 1
        del state.removed
        return new

    kept, other = ones(world), ones(world)
    items, queue, empty = [kept], collections.deque([kept, other]), {}
    order = collections.OrderedDict(first=kept, second=other)
    inner = dict(kept=kept, deleted=other, list=items, queue=queue, empty=empty, order=order)
    state = types.SimpleNamespace(value=inner, removed=1)
    new = unit(world, wrapper, script, dtype)(state)

    assert vars(state).keys() == {"value", "added"} and state.value is inner
    assert list(inner) == ["kept", "list", "queue", "empty", "order", "set"]
    assert inner["kept"] is kept and inner["set"] is new and inner["list"] is items
    assert len(items) == 2 and items[0] is kept and items[1] is new
    assert len(queue) == 1 and queue[0] is other
    assert empty["moved"][0] is kept and empty["moved"][1][0] is items
    assert list(order) == ["second", "first"] and order["first"] is kept


@each_wrapper
def test_write_into_a_container_that_the_module_moves(world, wrapper):
    def script(linear, x, state):
        state["after"] = state.pop("before")
        state["after"] += [x, linear(x)]

    x, items = ones(world), [ones(world)]
    state = {"before": items}
    unit(world, wrapper, script)(x, state)
    assert state["after"] is items and items[1] is x
    assert [each.dtype for each in items] == [torch.float32, torch.float32, torch.float64]


@pytest.mark.parametrize("name", ["registered", "registered-boxed"])
@each_wrapper
def test_write_into_a_registered_class(world, wrapper, name):
    kind = KINDS[name]

    def script(linear, state):
        new = linear(kind.unpack(state))
        if name == "registered":
            state.values[0] = new
        else:
            state.box.value = new
        return new

    state = kind.pack(ones(world))
    new = unit(world, wrapper, script)(state)
    assert kind.unpack(state) is new


@each_wrapper
def test_returned_argument_is_the_callers(world, wrapper):
    def script(linear, state):
        state["new"] = linear(state["old"])
        return Plain(state)

    state = collections.UserDict(old=(old := ones(world)))
    assert unit(world, wrapper, script)(state).value is state
    assert state["old"] is old and state["new"].requires_grad


@each_wrapper
def test_write_before_an_exception(world, wrapper):
    def script(linear, state):
        state["new"] = linear(state["old"])
        raise ValueError("after the write")

    state = {"old": (old := ones(world))}
    with pytest.raises(ValueError, match="after the write"):
        unit(world, wrapper, script)(state)
    assert state["old"] is old and state["new"].requires_grad


@each_wrapper
def test_caller_sees_no_swap_and_may_write_during_the_forward(world, wrapper):
    def script(linear, first, second):
        assert state["old"] is old, "the swap shows in the caller's object"
        assert first is second
        state["by closure"] = 1
        first["by argument"] = 2
        return linear(first["old"])

    state = collections.UserDict(old=(old := ones(world)))
    unit(world, wrapper, script)(state, second=state)
    assert state.keys() == {"old", "by closure", "by argument"}


@pytest.mark.parametrize("store", ["dict", "namespace"])
@each_wrapper
def test_running_loss_that_starts_in_another_precision(world, wrapper, store):
    store = STORES[store]

    def script(linear, x, state):
        store.get(state, "loss").add_(linear(x).square().mean())

    def loss(module, batch):
        store.put(state := store.new(), "loss", torch.zeros((), device=world.device))
        module(batch, state)
        return store.get(state, "loss")

    model, reference = twin_models(lambda: scripted(script), device=world.device)
    model = shard_with(wrapper, model, world, torch.float64, [])
    assert_trains_alike(model, reference, world, loss=loss)


@each_precision
@each_wrapper
def test_in_place_update_keeps_its_gradient(world, wrapper, dtype):
    def script(linear, state):
        state.total += linear(state.x)
        state.squares = state.total.square()

    def loss(module, batch):
        weight = torch.ones_like(batch, requires_grad=True)
        total = batch * weight
        state = types.SimpleNamespace(x=batch, total=total)
        module(state)
        assert state.total is total or (dtype and torch.equal(total, batch))
        return (state.total.sin() + state.squares).float().mean()

    model, reference = twin_models(lambda: scripted(script), device=world.device)
    assert_trains_alike(shard_with(wrapper, model, world, dtype, []), reference, world, loss=loss)


def test_fsdp2_does_not_unshard_again_for_a_tensor_that_passed_through(world):
    def script(linear, state):
        state["new"] = linear(state["old"])
        return state

    model, unsharded = unit(world, "fsdp2", script, None), []
    source = ones(world)
    source.register_hook(lambda grad: unsharded.append(is_unsharded(model)))
    model({"old": source * 2})["new"].sum().backward()
    assert unsharded == [False]


@releases.needs_release((2, 5), "fully_shard takes no list of modules")
@each_precision
def test_fsdp2_writes_by_a_group_of_modules(world, dtype):
    def build():
        # With nothing else to cast, since older releases cast only for a group's first module.
        return Sharing(STORES["user-dict"], carried=True)

    model, reference = twin_models(build, device=world.device)
    units = [list(model.blocks[:2]), model.blocks[2]]
    assert_trains_alike(shard_with("fsdp2", model, world, dtype, units), reference, world)


@releases.needs_release((2, 4), "there is no register_fsdp_forward_method")
def test_fsdp2_writes_by_a_forward_method(world):
    def generate(state):
        state["first"] = model(state)
        state["second"] = 2
        raise ValueError("after the writes")

    model = unit(world, "fsdp2", lambda linear, state: linear(state["old"]))
    model.generate = generate
    modules = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
    releases.find("register_fsdp_forward_method", *modules)(model, "generate")
    state = {"old": (old := ones(world))}
    with pytest.raises(ValueError, match="after the writes"):
        model.generate(state)
    assert list(state) == ["old", "first", "second"] and state["old"] is old


def test_fsdp1_reshards_a_frozen_block_as_its_backward_ends(world):
    kind = KINDS["user-dict"]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)
    for each in (model, reference):
        each.blocks[1].requires_grad_(False)
    seen = []

    def look(grad):
        seen.append(model.blocks[1]._flat_param._full_param_padded.untyped_storage().size())

    model.stem.register_forward_hook(lambda _, args, output: output.register_hook(look) and None)
    sharded = shard_fsdp1(model, world.device)
    assert_trains_alike(sharded, reference, world, steps=1, loss=relay_loss(kind))
    assert seen == [0]


@pytest.mark.parametrize(
    ("dtype", "carried"),
    [(None, False), (None, True), (torch.float64, False)],
    ids=["beside-a-tensor", "alone", "mixed"],
)
def test_fsdp2_one_block_writes_and_the_next_reads(world, dtype, carried):
    model, reference = twin_models(
        lambda: Sharing(STORES["dataclass"], True, carried), device=world.device
    )
    assert_trains_alike(shard_with("fsdp2", model, world, dtype), reference, world)


@releases.needs_release((2, 5), "fully_shard takes no list of modules")
def test_fsdp2_write_by_the_first_module_of_a_group(world):
    model, reference = twin_models(lambda: Sharing(STORES["dataclass"], True), device=world.device)
    units = [model.blocks[0], list(model.blocks[1:])]
    assert_trains_alike(shard_with("fsdp2", model, world, torch.float64, units), reference, world)


def test_fsdp2_write_before_an_exception_under_replicate(world):
    """`replicate` builds on FSDP2's state, and in some releases registers its hooks itself."""
    replicate = releases.find("replicate", "torch.distributed._composable.replicate_with_fsdp")
    if replicate is None:
        pytest.skip("this torch has no replicate on FSDP2")
    if torch._C._get_accelerator().type != world.device.type:
        pytest.skip("replicate's default mesh is on another device")

    def script(linear, state):
        state.label = linear(state.value)
        raise ValueError("after the write")

    model = replicate(scripted(script).to(world.device))
    state = Plain(torch.ones(2, WIDTH, device=world.device, requires_grad=True))
    with pytest.raises(ValueError, match="after the write"):
        model(state)
    assert state.label.requires_grad


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_a_namespace_beside_a_tensor(world, wrapper):
    def script(linear, x):
        hidden = linear(x)
        return hidden, types.SimpleNamespace(penalty=linear(hidden).square().mean())

    def loss(module, batch):
        hidden, extra = module(batch)
        return hidden.square().mean() + extra.penalty

    model, reference = twin_models(
        lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), scripted(script)), device=world.device
    )
    model = shard_with(wrapper, model, world, units=[model[1]])
    assert_trains_alike(model, reference, world, loss=loss)


@pytest.mark.parametrize("option", ["find_unused_parameters", "static_graph"])
@pytest.mark.parametrize("name", ["registered", "registered-boxed"])
def test_ddp_keeps_the_state_of_a_registered_output(world, name, option):
    kind = KINDS[name]
    model = releases.wrap_ddp(Returning(kind).to(world.device), world.device, **{option: True})
    kind.unpack(model(torch.ones(2, WIDTH, device=world.device))).sum().backward()


@each_wrapper
def test_a_namespace_is_returned_beside_a_write(world, wrapper):
    def script(linear, x, store):
        store["early"] = linear(x)
        return types.SimpleNamespace(value=linear(store["early"]))

    def loss(module, batch):
        return module[1](module[0](batch), {}).value.square().mean()

    class Model(nn.Sequential):
        forward = loss

    model, reference = twin_models(
        lambda: Model(nn.Linear(WIDTH, WIDTH), scripted(script)), device=world.device
    )
    model = shard_with(wrapper, model, world, units=[model[1]])
    assert_trains_alike(model, reference, world, loss=lambda module, batch: module(batch))


@dataclasses.dataclass
class Shifted:
    labels: torch.Tensor

    def __post_init__(self):
        self.labels -= 1


@each_wrapper
def test_no_constructor_runs_where_stock_makes_no_copy(world, wrapper):
    batch = collections.UserDict(part=Shifted(ones(world, requires_grad=False)))
    seen = unit(world, wrapper, lambda linear, batch: batch["part"].labels.sum())(batch)
    assert seen == 0 and not batch["part"].labels.any()


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(2)))

    def forward(self, x):
        return checkpoint(self.blocks, self.stem(x), use_reentrant=False).square().mean()


def test_fsdp2_recompute_in_another_thread(world):
    """As on an accelerator. That thread numbers its autograd nodes from zero."""
    model, seen = Checkpointed().to(world.device), []

    def look(*_):
        seen.append(sum(map(is_unsharded, model.blocks)))

    model.stem.register_forward_hook(lambda _, x, y: y.grad_fn.register_prehook(look) and None)
    shard_with("fsdp2", model, world)
    thread = threading.Thread(target=model(ones(world)).backward)
    thread.start()
    thread.join()
    assert seen == [0]


@releases.needs_release((2, 5), "fully_shard takes no list of modules")
def test_fsdp2_recompute_of_a_group_with_an_output_dtype(world):
    model, reference = twin_models(Checkpointed, device=world.device)
    policy = releases.MixedPrecisionPolicy(output_dtype=torch.float64)
    releases.fully_shard(list(model.blocks), mesh=world.mesh, mp_policy=policy)
    releases.fully_shard(model, mesh=world.mesh)
    if releases.RELEASE >= (2, 13):
        pytest.skip("from 2.13, each module of the group casts its output")
    assert_trains_alike(model, reference, world, loss=lambda module, x: module(x).float())


@each_wrapper
def test_tuples_as_long_as_the_list_of_arguments_are_stored(world, wrapper):
    """Python gives a new tuple the address, and so the `id`, of one that was just freed."""

    def script(linear, x, cache):
        for index in range(8):
            cache[index] = linear(x), index

    unit(world, wrapper, script)(ones(world), cache=(cache := {}))
    assert [pair[1] for pair in cache.values()] == list(range(8))


@each_wrapper
def test_a_cast_that_was_updated_is_stored_as_it_is(world, wrapper):
    def script(linear, x, store):
        x += linear.bias * 0 + 10
        store["skip"] = x

    unit(world, wrapper, script)(ones(world, requires_grad=False), store := {})
    assert store["skip"].eq(11).all() and store["skip"].requires_grad


class TiedHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(4, WIDTH)
        self.blocks = nn.ModuleList([nn.Linear(WIDTH, WIDTH)])

    def forward(self, x):
        hidden = self.blocks[0](self.embedding((x > 0).sum(-1) % 4))
        return nn.functional.linear(hidden, self.embedding.weight).square().mean()


def test_fsdp2_keeps_an_embedding_for_a_tied_head_over_two_forwards(world):
    model, reference = twin_models(TiedHead, device=world.device)
    releases.fully_shard(model.embedding, mesh=world.mesh, reshard_after_forward=False)
    shard_with("fsdp2", model, world)
    assert_trains_alike(model, reference, world, loss=lambda module, x: module(x) + module(-x))


class Layer:
    def __init__(self, keys):
        self.keys, self.seen = keys, len(keys)


class Window:
    """A cache like transformers 4's: it flattens to a new list, and leaves out some state."""

    def __init__(self, keys):
        self.layers = [Layer(each) for each in keys]


register(Window, lambda x: ([[each.keys for each in x.layers]], None), lambda xs, _: Window(*xs))


@each_wrapper
def test_a_registered_cache_keeps_what_it_does_not_flatten(world, wrapper):
    def script(linear, x, cache):
        layer = cache.layers[0]
        layer.keys, layer.seen = linear(x).float(), layer.seen + 3
        return layer.keys

    model, cache = unit(world, wrapper, script), Window([ones(world, requires_grad=False)])
    with torch.no_grad():
        for _ in range(3):
            model(ones(world), cache)
    assert cache.layers[0].seen == 11


@pytest.mark.skipif(releases.HAS_UPSTREAMS_DATACLASS_FIX, reason="it hooks no registered input")
def test_fsdp2_hooks_a_node_that_flattens_to_a_new_list(world):
    model = unit(world, "fsdp2", lambda linear, cache: linear(cache.layers[0].keys), None)
    source, unsharded = ones(world), []
    source.register_hook(lambda grad: unsharded.append(is_unsharded(model)))
    model(Window([source * 2])).sum().backward()
    assert unsharded == [False]
