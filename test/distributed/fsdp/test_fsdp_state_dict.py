"""FSDP1's sharded state dict: its memory, its contents, and loading it again."""

import pytest
import torch
import torch.distributed as dist
from nested_units import Level, sharded_mode, sharded_state_dict, unit_bytes, wrap_levels
from storage_meter import measure
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from torch_overlay.testing.releases import (
    FSDP,
    RELEASE,
    CPUOffload,
    MixedPrecision,
    ShardingStrategy,
    accepts,
    find,
    load_checkpoint,
    make_mesh,
    needs,
    needs_release,
    needs_use_orig_params,
    save_checkpoint,
    wrap_fsdp1,
)
from torch_overlay.testing.twins import (
    WIDTH,
    assert_same_parameters,
    assert_trains_alike,
    twin_models,
)

ShardedStateDictConfig = find("ShardedStateDictConfig", "torch.distributed.fsdp.api")
get_model_state_dict = find("get_model_state_dict", "torch.distributed.checkpoint.state_dict")

needs_mesh = needs(accepts(FSDP.__init__, "device_mesh"), "DTensor state dict in FSDP1")
gathers_around_modules = needs_release((2, 0), "FSDP1 adds parameters after modules are saved")
shows_parameters_to_hooks = needs(RELEASE != (1, 13), "parameters for state dict hooks to see")
# In 1.13 alone, each unit's parameters come after the keys of its nested units.
KEEPS_ORDER = RELEASE != (1, 13)
both_parameter_modes = pytest.mark.parametrize(
    "use_orig_params", [False, pytest.param(True, marks=needs_use_orig_params)]
)


def nested_twins(world, build=Level, seed=0, **options):
    model, reference = twin_models(build, device=world.device, seed=seed)
    return wrap_levels(model, world.device, **options), reference


def local_part(value, whole, rank, size):
    """What this rank has of an entry, and what it should have."""
    rows = -(-len(whole) // size)
    if hasattr(value, "to_local"):
        actual = value.to_local()
    else:
        actual = torch.cat([shard.tensor for shard in value.local_shards()] or [whole[:0]])
    return actual, whole[rank * rows : (rank + 1) * rows]


def assert_keys(actual, expected, ordered=True):
    arrange = list if ordered and KEEPS_ORDER else sorted
    assert arrange(actual) == arrange(expected)


def assert_holds(state, reference, group=None, whole=(), ordered=True, exact=True):
    """``state`` has this rank's rows of each entry of ``reference``, and all of ``whole``."""
    expected = reference.state_dict()
    assert_keys(state, expected, ordered)
    for key, value in state.items():
        if key.endswith(whole):
            pair = value, expected[key]
        else:
            assert value.size() == expected[key].size()
            pair = local_part(
                value, expected[key], dist.get_rank(group), dist.get_world_size(group)
            )
        tolerance = {"rtol": 0, "atol": 0} if exact else {}
        torch.testing.assert_close(*pair, check_device=False, **tolerance)


def assert_loads(state, model, reference):
    with sharded_mode(model):
        model.load_state_dict(state)
    assert_same_parameters(model, reference)


def measured_state_dict(model):
    state, usage = measure(lambda: sharded_state_dict(model))
    return state, usage.most_at_once(unit_bytes())


def assert_one_unit(units):
    assert units == 1, f"{units} units were unsharded at once"


@pytest.mark.ranks(2)
def test_sharded_state_dict_within_memory_budget(world):
    depth = 8
    model, reference = nested_twins(world, lambda: Level(depth))
    # This rank's share of the model, one whole unit, and half a unit to spare.
    budget = (depth / world.size + 1.5) * unit_bytes()

    _, full = measure(model.state_dict)
    assert full.peak_bytes > budget
    del _

    state, sharded = measure(lambda: sharded_state_dict(model))
    assert sharded.peak_bytes <= budget, (
        f"the sharded state dict took {sharded.peak_bytes} bytes, over the budget of {budget:.0f}"
    )
    assert_holds(state, reference, ordered=False)


@pytest.mark.ranks(2)
def test_nested_keys_keep_their_order(world):
    """Upstream's gathering in the post hook reorders them, and sharded-state-dict-keys mends it."""
    model, reference = nested_twins(world, lambda: Level(8))
    assert_holds(sharded_state_dict(model), reference)


@pytest.mark.ranks(2)
@both_parameter_modes
@pytest.mark.parametrize("tensors", ["sharded", pytest.param("dtensor", marks=needs_mesh)])
def test_peak_is_one_unit(world, tensors, use_orig_params):
    options = {"device_mesh": world.mesh} if tensors == "dtensor" else {}
    model, reference = nested_twins(world, use_orig_params=use_orig_params, **options)
    state, usage = measure(lambda: sharded_state_dict(model))
    assert_one_unit(usage.most_at_once(unit_bytes()))
    assert usage.kept_bytes == 3 * unit_bytes() / world.size
    assert_holds(state, reference)


class Delegate(nn.Module):
    """Hides itself from the keys, in the old positional style."""

    def __init__(self, wrapped):
        super().__init__()
        self.wrapped = wrapped

    def state_dict(self, destination=None, prefix="", keep_vars=False):
        return self.wrapped.state_dict(destination, prefix, keep_vars)


class Collect(Delegate):
    """Hides itself from the keys, by asking for a new dict."""

    def state_dict(self, destination=None, prefix="", keep_vars=False):
        destination.update({prefix + k: v for k, v in self.wrapped.state_dict().items()})
        return destination


@gathers_around_modules
@pytest.mark.ranks(2)
@pytest.mark.filterwarnings("ignore:Positional args")
@pytest.mark.parametrize("override", [Delegate, Collect])
def test_keys_under_an_override(world, override):
    model, reference = twin_models(Level, device=world.device)
    model.inner = override(model.inner)
    assert_holds(measured_state_dict(wrap_levels(model, world.device))[0], reference)


@pytest.mark.ranks(2)
@needs_release((2, 0), "there are no state dict pre-hooks")
@pytest.mark.parametrize("around", [False, True], ids=["on-the-module", "on-the-wrapper"])
def test_a_pre_hook_changes_a_nested_unit_before_it_is_saved(world, around):
    model, reference = nested_twins(world, lambda: Level(2))

    def zero_inner(module, *_):
        for param in module.inner.parameters():
            param.data.zero_()

    measured_state_dict(model)
    (model if around else model.module).register_state_dict_pre_hook(zero_inner)
    zero_inner(reference)
    assert_holds(measured_state_dict(model)[0], reference)


def with_siblings():
    model = Level(1)
    model.inner = nn.Sequential(Level(1), nn.Sequential(nn.Tanh(), Level(2)))
    return model


@pytest.mark.ranks(2)
def test_peak_is_one_unit_with_siblings(world):
    model, reference = nested_twins(world, with_siblings)
    state, units = measured_state_dict(model)
    assert_one_unit(units)
    assert_holds(state, reference)


@pytest.mark.ranks(2)
def test_peak_is_one_unit_with_a_unit_in_two_places(world):
    model, reference = twin_models(lambda: Level(2), device=world.device)
    model.inner = model.again = wrap_fsdp1(model.inner, world.device)
    reference.again = reference.inner
    state, units = measured_state_dict(wrap_fsdp1(model, world.device))
    assert_one_unit(units)
    assert_holds(state, reference)


@needs(get_model_state_dict is not None, "get_model_state_dict")
@pytest.mark.ranks(2)
def test_peak_is_one_unit_through_get_model_state_dict(world):
    model, reference = nested_twins(world, use_orig_params=True)
    state, usage = measure(lambda: get_model_state_dict(model))
    assert_one_unit(usage.most_at_once(unit_bytes()))
    assert_holds(state, reference)


@needs_mesh
@pytest.mark.ranks(4)
def test_peak_is_one_unit_with_hybrid_sharding(world):
    mesh = make_mesh(world.device.type, (2, 2), ("replicate", "shard"))
    options = {"device_mesh": mesh, "sharding_strategy": ShardingStrategy.HYBRID_SHARD}
    model, reference = nested_twins(world, **options)
    state, units = measured_state_dict(model)
    assert_one_unit(units)
    assert_holds(state, reference, mesh.get_group(1))
    assert_loads(state, nested_twins(world, seed=1, **options)[0], reference)


@pytest.mark.ranks(2)
def test_only_a_vote_adds_an_all_reduce(world):
    model, reference = nested_twins(world)
    with torch.profiler.profile() as profile:
        state = sharded_state_dict(model)
    assert_holds(state, reference)
    names = [event.name for event in profile.events()]
    if "c10d::_allgather_base_" not in names and "c10d::allgather_" not in names:
        pytest.skip("the profiler does not see this torch's collectives")
    votes = ("_can_save_nested_instances_first", "_can_gather_in_post_hook")
    # Two of the three units hold another.
    expected = 2 if any(hasattr(FSDP, name) for name in votes) else 0
    assert names.count("c10d::allreduce_") == expected


@pytest.mark.ranks(2)
def test_single_unit(world):
    model, reference = nested_twins(world, lambda: Level(1))
    state, units = measured_state_dict(model)
    assert_one_unit(units)
    assert_holds(state, reference)


def with_buffers():
    model = Level()
    for level in (model, model.inner):
        level.register_buffer("scale", torch.randn(3))
        level.first.register_buffer("scale", torch.randn(3))
        level.register_buffer("scratch", torch.randn(3), persistent=False)
    return model


def tied():
    if RELEASE == (1, 13):
        pytest.skip(f"torch {torch.__version__} cannot load tied weights from a sharded state dict")
    model = Level()
    model.last.weight = model.first.weight
    return model


def with_shared_module():
    if RELEASE in ((1, 13), (2, 0)):
        pytest.skip(f"torch {torch.__version__} shards only one name of a shared module")
    model = Level()
    model.inner.last = model.inner.first
    return model


def partly_frozen():
    model = Level()
    model.inner.inner.requires_grad_(False)
    return model


def without_own_parameters():
    return nn.Sequential(Level(2), Level(1))


@pytest.mark.ranks(2)
@both_parameter_modes
@pytest.mark.parametrize(
    "build", [with_buffers, tied, with_shared_module, partly_frozen, without_own_parameters]
)
def test_save_and_load(world, build, use_orig_params):
    model, reference = nested_twins(world, build, use_orig_params=use_orig_params)
    state = sharded_state_dict(model)
    assert_holds(state, reference, whole=("scale",), ordered=build is not tied)

    fresh, _ = nested_twins(world, build, seed=1, use_orig_params=use_orig_params)
    assert_loads(state, fresh, reference)
    assert_holds(sharded_state_dict(fresh), reference, whole=("scale",), ordered=False)


def with_short_layers():
    model = Level(2)
    model.gate = nn.Linear(WIDTH, 1)
    model.inner.gate = nn.Linear(WIDTH, 2)
    return model


@pytest.mark.ranks(3)
def test_first_dimension_shorter_than_the_world(world):
    model, reference = nested_twins(world, with_short_layers)
    state = sharded_state_dict(model)
    assert_holds(state, reference)
    assert_loads(state, nested_twins(world, with_short_layers, seed=1)[0], reference)


@pytest.mark.ranks(2)
def test_ignored_modules(world):
    def build(seed):
        model, reference = twin_models(lambda: Level(2), device=world.device, seed=seed)
        model.inner = wrap_fsdp1(model.inner, world.device)
        return wrap_fsdp1(model, world.device, ignored_modules=[model.last]), reference

    model, reference = build(seed=0)
    state = sharded_state_dict(model)
    assert_keys(state, reference.state_dict())
    torch.testing.assert_close(state["last.weight"], reference.last.weight)
    assert_loads(state, build(seed=1)[0], reference)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("place", ["inside", "around"])
def test_checkpoint_wrappers(world, place):
    def build(seed):
        model, reference = twin_models(lambda: Level(2), device=world.device, seed=seed)
        if place == "inside":
            model.inner = wrap_fsdp1(checkpoint_wrapper(model.inner), world.device)
            model.first = checkpoint_wrapper(model.first)
        else:
            model.inner = checkpoint_wrapper(wrap_fsdp1(model.inner, world.device))
        return wrap_fsdp1(model, world.device), reference

    model, reference = build(seed=0)
    state = sharded_state_dict(model)
    assert_holds(state, reference)
    fresh, _ = build(seed=1)
    with sharded_mode(fresh):
        fresh.load_state_dict(state)
    assert_holds(sharded_state_dict(fresh), reference)


@pytest.mark.ranks(2)
@both_parameter_modes
def test_mixed_precision_saves_full_precision(world, use_orig_params):
    policy = MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    model, reference = nested_twins(world, mixed_precision=policy, use_orig_params=use_orig_params)
    model(torch.ones(4, WIDTH, device=world.device)).sum().backward()
    assert_holds(sharded_state_dict(model), reference)


@needs(accepts(ShardedStateDictConfig, "offload_to_cpu"), "offload_to_cpu for sharded state dicts")
@pytest.mark.ranks(2)
def test_offload_to_cpu(world):
    model, reference = nested_twins(world)
    state = sharded_state_dict(model, ShardedStateDictConfig(offload_to_cpu=True))
    assert {s.tensor.device.type for each in state.values() for s in each.local_shards()} == {"cpu"}
    assert_holds(state, reference)


@pytest.mark.ranks(2)
def test_cpu_offload(world):
    if world.device.type == "cpu":
        pytest.skip("FSDP1's CPU offload pins memory, which needs a GPU")
    model, reference = nested_twins(world, cpu_offload=CPUOffload(offload_params=True))
    assert_holds(sharded_state_dict(model), reference)


@pytest.mark.ranks(2)
@both_parameter_modes
@pytest.mark.parametrize("sync_last_only", [False, True], ids=["sync", "no_sync"])
def test_saving_between_steps(world, sync_last_only, use_orig_params):
    model, reference = nested_twins(world, use_orig_params=use_orig_params)
    assert_trains_alike(
        model,
        reference,
        world,
        micro_batches=2,
        sync_last_only=sync_last_only,
        before_step=lambda _: assert_holds(sharded_state_dict(model), reference, exact=False),
    )


@pytest.mark.ranks(2)
def test_full_state_dict_is_unchanged(world):
    model, reference = nested_twins(world)
    sharded_state_dict(model)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)


@needs(RELEASE != (1, 13), "sharded state dict inside summon_full_params")
@pytest.mark.ranks(2)
def test_inside_summon_full_params(world):
    model, reference = nested_twins(world)
    with sharded_mode(model), FSDP.summon_full_params(model):
        assert_holds(model.state_dict(), reference)


@pytest.mark.ranks(2)
def test_prefix_destination_and_module_versions(world):
    def build():
        model = Level(2)
        model.inner.norm = nn.BatchNorm1d(WIDTH, affine=False)
        return model

    model, reference = nested_twins(world, build)
    with sharded_mode(model):
        destination = {"step": 7}
        model.state_dict(destination=destination, prefix="model.")
        versions = model.state_dict()._metadata
    assert_keys(destination, ["step", *reference.state_dict(prefix="model.")])
    assert [each for name, each in versions.items() if name.endswith(".norm")] == [{"version": 2}]


@shows_parameters_to_hooks
@pytest.mark.ranks(2)
def test_hook_on_one_rank_sees_the_entries_before_its_own(world):
    model, reference = twin_models(Level, device=world.device)
    seen = []

    def record(module, state, prefix, metadata):
        seen.extend(value.clone() for value in state.values())

    if world.rank == 0:
        model.inner.first._register_state_dict_hook(record)
    assert_holds(sharded_state_dict(wrap_levels(model, world.device)), reference)
    expected = [*reference.first.parameters(), *reference.inner.first.parameters()]
    torch.testing.assert_close(seen, expected if world.rank == 0 else [], rtol=0, atol=0)


@shows_parameters_to_hooks
@pytest.mark.ranks(2)
def test_hooks_of_wrapped_modules_see_whole_parameters(world):
    def transpose(module, state, prefix, metadata):
        state[f"{prefix}weight"] = state[f"{prefix}weight"].t().contiguous()

    model, reference = twin_models(Level, device=world.device)
    for each in (model, reference):
        each.last._register_state_dict_hook(transpose)
        each.inner.last._register_state_dict_hook(transpose)
    assert_holds(sharded_state_dict(wrap_levels(model, world.device)), reference)


@needs(RELEASE != (1, 13), "clean key for a parameter below a nested unit")
@pytest.mark.ranks(2)
def test_parameter_of_the_root_inside_a_nested_unit(world):
    """As when an adapter is added to a block that is wrapped already."""
    model, reference = twin_models(lambda: Level(2), device=world.device)
    block = model.inner
    model.inner = wrap_fsdp1(block, world.device)
    for each in (block, reference.inner):
        torch.manual_seed(1)
        each.adapter = nn.Linear(WIDTH, WIDTH).to(world.device)
    assert_holds(sharded_state_dict(wrap_fsdp1(model, world.device)), reference)


class Skip(Delegate):
    def state_dict(self, destination=None, prefix="", keep_vars=False):
        return destination


@pytest.mark.ranks(2)
def test_unit_that_was_left_out_is_saved_afresh(world):
    model, reference = twin_models(lambda: Level(2), device=world.device)
    inner = wrap_fsdp1(model.inner, world.device)
    model.inner = Skip(inner)
    state = sharded_state_dict(wrap_fsdp1(model, world.device))
    assert list(state) == ["first.weight", "first.bias", "last.weight", "last.bias"]
    with torch.no_grad():
        for param in (*inner.parameters(), *reference.inner.parameters()):
            param.mul_(2)
    assert_holds(sharded_state_dict(inner), reference.inner)


@pytest.mark.ranks(3)
def test_checkpoint_loads_at_another_world_size(world, tmp_path):
    model, reference = nested_twins(world)
    save_checkpoint(sharded_state_dict(model), tmp_path)

    pair = dist.new_group([0, 1])
    if world.rank < 2:
        fresh, _ = nested_twins(world, seed=1, process_group=pair)
        state = sharded_state_dict(fresh)
        load_checkpoint(state, tmp_path)
        assert_loads(state, fresh, reference)
