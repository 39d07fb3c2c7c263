"""DDP keeps what a module writes into its arguments."""

import gc
import types
import weakref

import pytest
import torch
from container_kinds import Plain, needs_traversal
from container_stores import STORES
from ddp_models import TwoHeads, ddp_twins, each_mode, ones
from micro_batches import assert_accumulates_alike

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, twin_models

pytestmark = [
    needs_traversal,
    pytest.mark.ranks(2),
    pytest.mark.filterwarnings("ignore:find_unused_parameters=True was specified"),
]


@each_mode
def test_output_keeps_what_needs_no_gradient(world, mode):
    constants, kept = [torch.ones(1)], Plain(Plain)
    model, _ = ddp_twins(world, lambda: TwoHeads(lambda a, b: (a, a, constants, kept)), mode)
    output = model(ones(world))
    assert output[0] is output[1], "a shared tensor was split in two"
    assert output[2] is constants and output[3] is kept


def writing(store, returns):
    def finish(first, second, states):
        store.put(states, "key0", second)
        return {"first": first, "nothing": None, "states": states}[returns]

    return lambda: TwoHeads(finish)


@pytest.mark.parametrize("uses", ["output", "write", "both"])
@each_mode
def test_loss_uses_a_write(world, mode, uses):
    store = STORES["dict" if uses == "both" else "dataclass"]

    def loss(module, x, rank):
        states = store.new()
        terms = {"output": module(x, states=states), "write": store.get(states, "key0")}
        return sum(term.square().mean() for name, term in terms.items() if uses in (name, "both"))

    assert_accumulates_alike(*ddp_twins(world, writing(store, "first"), mode), world, [loss])


@pytest.mark.parametrize("returns", ["nothing", "states"])
@each_mode
def test_tensor_leaves_only_through_a_write(world, mode, returns):
    store = STORES["user-dict"]

    def loss(module, x, rank):
        states = store.new()
        assert module(x, states) is (states if returns == "states" else None)
        return states["key0"].square().mean()

    assert_accumulates_alike(*ddp_twins(world, writing(store, returns), mode), world, [loss])


@releases.needs_release((2, 4), "the C++ reducer forgets a parameter that only no_sync() used")
def test_use_of_a_write_changes_by_rank_and_micro_batch(world):
    def loss_using_it_on(ranks):
        def loss(module, x, rank):
            states = {}
            output = module(x, states).square().mean()
            return output + states["key0"].sin().mean() if rank in ranks else output

        return loss

    twins = ddp_twins(world, writing(STORES["dict"], "first"), "find_unused")
    for schedule in ([(0,)], [(1,), ()], [()]):
        assert_accumulates_alike(*twins, world, [loss_using_it_on(each) for each in schedule])


@pytest.mark.parametrize("of", ["input", "parameter"])
def test_gradient_penalty_beside_a_write(world, of):
    def loss(module, x, rank):
        states, x = {}, x.clone().requires_grad_()
        output = module(x, states).square().mean()
        target = x if of == "input" else getattr(module, "module", module).trunk.weight
        (gradient,) = torch.autograd.grad(output, target, retain_graph=True)
        return output * (1 + gradient.norm()) + states["key0"].square().mean()

    twins = ddp_twins(world, writing(STORES["dict"], "first"), "find_unused")
    assert_accumulates_alike(*twins, world, [loss])


@each_mode
def test_no_tensor_outlives_its_users(world, mode):
    model, _ = ddp_twins(world, writing(STORES["dict"], "first"), mode)
    gc.disable()
    states, x = {}, ones(world)
    output = model(x, states)
    tensors = [weakref.ref(each) for each in (x, output, states["key0"])]
    del x, output, states
    assert [ref() for ref in tensors] == [None] * 3


def test_write_into_a_moved_argument(world):
    if world.device.type == "cpu":
        pytest.skip("DDP moves nothing without an accelerator: pass --device sim")

    def finish(first, second, states):
        assert states["seed"].device == first.device
        states["key0"] = second + states["seed"]
        return first

    model, reference = ddp_twins(world, lambda: TwoHeads(finish))
    seed = torch.ones(WIDTH)
    states, expected = {"seed": seed}, {"seed": seed.to(world.device)}
    model(ones(world), states=states)
    reference(ones(world), states=expected)
    assert "key0" in states, "the write was lost"
    assert states["seed"] is seed
    assert states["key0"].requires_grad and torch.equal(states["key0"], expected["key0"])


@pytest.mark.parametrize("name", ["dict", "dataclass"])
def test_write_into_a_cast_argument(world, name):
    if world.device.type == "cpu":
        pytest.skip("DDP's mixed precision takes an accelerator: pass --device sim")
    store, seed = STORES[name], torch.ones(WIDTH, device=world.device)

    def finish(first, second, states):
        assert store.get(states, "seed").dtype == torch.float64
        store.put(states, "key0", second)
        return states

    policy = torch.nn.parallel.distributed._MixedPrecision(torch.float64, torch.float64)
    model, _ = ddp_twins(world, lambda: TwoHeads(finish), mixed_precision=policy)
    getattr(
        torch, world.device.type
    ).synchronize()  # Stock DDP's cast does not wait (docs/reference/sim.md).
    states = store.new()
    store.put(states, "seed", seed)
    assert model(ones(world), states) is states, "the write was lost"
    assert store.get(states, "seed") is seed, "a cast shows in the caller's store"
    assert store.get(states, "key0").grad_fn is not None


def test_replicate_loss_uses_a_write(world):
    replicate = releases.find("replicate", "torch.distributed._composable.replicate")
    model, reference = twin_models(writing(STORES["dict"], "first"), device=world.device)
    replicate(model, find_unused_parameters=True)

    def loss(module, x, rank):
        states = {}
        return (module(x, states) * states["key0"]).mean()

    assert_accumulates_alike(model, reference, world, [loss])


@each_mode
def test_a_namespace_beside_a_tensor(world, mode):
    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: (a, types.SimpleNamespace(b=b))), mode)

    def loss(module, x, rank):
        return module(x)[1].b.square().mean()

    assert_accumulates_alike(*twins, world, [loss])


@each_mode
def test_a_field_that_was_filled_later_keeps_its_place(world, mode):
    outputs = pytest.importorskip("transformers.modeling_outputs")

    def finish(first, second):
        output = outputs.CausalLMOutput(logits=first)
        output["loss"] = second.square().mean()
        return output

    def loss(module, x, rank):
        output = module(x)
        return output.loss.mean() + output.logits.sin().mean()

    assert_accumulates_alike(*ddp_twins(world, lambda: TwoHeads(finish), mode), world, [loss])


@each_mode
def test_each_output_keeps_its_own_tensor(world, mode):
    twins = ddp_twins(world, lambda: TwoHeads(lambda a, b: {"a": a, "b": b}), mode)

    def loss(module, x, rank):
        output = module(x)
        return output["a"].square().mean() + output["b"].sin().mean()

    assert_accumulates_alike(*twins, world, [loss])
