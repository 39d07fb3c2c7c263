"""FSDP1 writes replaced parameters and gradients back into the flat parameter."""

import pytest
import torch
import torch.distributed as dist
from nested_units import sharded_mode
from torch import nn

from torch_overlay.testing.releases import (
    FSDP,
    RELEASE,
    CPUOffload,
    MixedPrecision,
    ShardingStrategy,
    find,
    load_checkpoint,
    needs_release,
    needs_use_orig_params,
    save_checkpoint,
)
from torch_overlay.testing.twins import (
    BF16,
    WIDTH,
    Stack,
    assert_same_parameters,
    assert_trains_alike,
    random_batch,
    shard_fsdp1,
    twin_models,
)

pytestmark = needs_use_orig_params
keeps_strides = needs_release((2, 6), "FSDP1 makes every parameter contiguous")
sees_rearranged_views = needs_release((2, 6), "only a change of storage is written back")


@pytest.fixture(autouse=True)
def ordered_writeback(world, monkeypatch):
    """Stock FSDP1's writeback races with its other streams. That is not at issue here."""
    if world.device.type == "cpu":
        return
    handle = find("FlatParamHandle", "torch.distributed.fsdp._runtime_utils")
    write_back = handle._writeback_orig_params

    def write_back_and_wait(self):
        wrote = write_back(self)
        getattr(torch, world.device.type).synchronize()
        return wrote

    monkeypatch.setattr(handle, "_writeback_orig_params", write_back_and_wait)


def no_shard_twins(world, build=Stack, **options):
    model, reference = twin_models(build, device=world.device)
    options.update(sharding_strategy=ShardingStrategy.NO_SHARD, use_orig_params=True)
    return shard_fsdp1(model, world.device, **options), reference


def values_like(tensor, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(tensor.shape, generator=generator) / 4).to(tensor.device)


def column_major(tensor):
    return tensor.t().contiguous().t()


def with_gaps(tensor):
    return torch.stack([tensor, -tensor], dim=-1)[..., 0]


def repeated_row(tensor):
    return tensor[:1].expand(tensor.shape)


def assign_data(layer, values):
    layer.weight.data = values


def assign_grad(layer, values):
    layer.weight.grad = values


def assign_grad_data(layer, values):
    layer.weight.grad = torch.zeros_like(layer.weight)
    layer.weight.grad.data = values


def assign_parameter(layer, values):
    layer.weight = nn.Parameter(values)


def replace_weights(models, assign, layout=torch.clone, seed=0):
    """Give two layers of each model, one in the root and one in a nested unit, new values."""
    for model in models:
        for layer in (model.head, model.blocks[1][0]):
            assign(layer, layout(values_like(layer.weight, seed)))


def assert_trains_alike_with_replacements(model, reference, world, assign, layout=torch.clone):
    # A new optimizer for each step, since the parameter objects may be new too.
    for step in range(2):
        replace_weights((model, reference), assign, layout, seed=step)
        assert_trains_alike(model, reference, world, steps=1)


@pytest.mark.parametrize(
    "size", [pytest.param(size, marks=pytest.mark.ranks(size), id=f"{size}r") for size in (1, 2)]
)
@pytest.mark.parametrize("assign", [assign_data, assign_parameter, assign_grad])
def test_writeback_orig_params_no_shard(world, size, assign):
    model, reference = no_shard_twins(world)
    assert world.size == size
    assert_trains_alike_with_replacements(model, reference, world, assign)


@pytest.mark.ranks(1)
def test_writeback_when_one_rank_falls_back_to_no_shard(world):
    model, reference = twin_models(device=world.device)
    model = shard_fsdp1(model, world.device, use_orig_params=True)
    if model.sharding_strategy is not ShardingStrategy.NO_SHARD:
        pytest.skip(f"torch {torch.__version__} keeps FULL_SHARD on one rank")
    assert_trains_alike_with_replacements(model, reference, world, assign_data)


@pytest.mark.ranks(2)
def test_writeback_after_upcasting_the_flat_parameter(world):
    """What Accelerate does to a model that was loaded in half precision."""
    model, reference = no_shard_twins(world, lambda: Stack().bfloat16())
    for unit in FSDP.fsdp_modules(model):
        unit._flat_param.data = unit._flat_param.data.float()
    batch = random_batch(torch.Generator().manual_seed(0)).to(world.device)
    with torch.no_grad():
        torch.testing.assert_close(model(batch), reference.float()(batch))
    assert_trains_alike(model, reference, world)


@pytest.mark.ranks(2)
def test_no_shard_without_replacements(world):
    assert_trains_alike(*no_shard_twins(world), world)


@pytest.mark.ranks(2)
def test_writeback_of_flattened_values(world):
    """The form that sharded strategies take, and the only one that NO_SHARD first took."""
    model, reference = no_shard_twins(world)
    values = values_like(reference.head.weight)
    model.head.weight.data = values.flatten().clone()
    reference.head.weight.data = values
    assert_trains_alike(model, reference, world)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("layout", [column_major, with_gaps, repeated_row])
@pytest.mark.parametrize("assign", [assign_data, assign_parameter, assign_grad])
def test_writeback_non_contiguous(world, assign, layout):
    model, reference = no_shard_twins(world)
    replace_weights([model], assign, layout)
    replace_weights([reference], assign, lambda values: layout(values).contiguous())
    assert_trains_alike(model, reference, world, steps=2)


def assert_refused(model, world, *words):
    with pytest.raises(RuntimeError, match="Cannot writeback") as refusal:
        model(torch.ones(4, WIDTH, device=world.device))
    missing = [word for word in words if word not in str(refusal.value)]
    assert not missing, f"the refusal does not name {missing}: {refusal.value}"


@pytest.mark.ranks(2)
@pytest.mark.parametrize("shape", [(5, WIDTH + 1), (1, WIDTH)], ids=["larger", "broadcastable"])
def test_writeback_refuses_another_size(world, shape):
    model, _ = no_shard_twins(world)
    model.head.weight.data = torch.ones(shape, device=world.device)
    assert_refused(model, world, "parameter")


@pytest.mark.skipif(RELEASE >= (2, 9), reason="upstream's writeback takes any shape")
@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("assign", "kind"),
    [(assign_data, "parameter"), (assign_parameter, "parameter"), (assign_grad_data, "gradient")],
)
def test_writeback_refuses_another_shape_of_the_same_size(world, assign, kind):
    model, _ = no_shard_twins(world)
    assign(model.head, torch.ones(WIDTH, 5, device=world.device))
    assert_refused(model, world, kind, f"[{WIDTH}, 5]")


@needs_release((2, 9), "only the original and the flat shape are written back")
@pytest.mark.ranks(2)
def test_writeback_of_another_shape_of_the_same_size(world):
    model, reference = no_shard_twins(world)
    values = values_like(reference.head.weight)
    model.head.weight.data = values.view(1, 5, WIDTH).clone()
    reference.head.weight.data = values
    assert_trains_alike(model, reference, world)


@pytest.mark.ranks(2)
def test_view_of_another_shape_gets_its_shape_back(world):
    model, reference = no_shard_twins(world)
    model.head.weight.data = model.head.weight.data.view(WIDTH, 5)
    assert_trains_alike(model, reference, world)


def transpose_data(model):
    model.stem.weight.data = model.stem.weight.data.t()


def transpose_grad(model):
    model.stem.weight.grad = model.stem.weight.grad.t()


def swap_data(model):
    first, second = model.stem.weight, model.mix.weight
    first.data, second.data = second.data, first.data


class Mixed(Stack):
    """Has two weights of one shape in the root unit."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return super().forward(self.mix(x))


@sees_rearranged_views
@pytest.mark.ranks(2)
@pytest.mark.parametrize("rearrange", [transpose_data, transpose_grad, swap_data])
def test_rearranged_view_is_written_back(world, rearrange):
    """The new tensor still lives in the flat parameter's storage."""
    model, reference = no_shard_twins(world, Mixed)
    for each in (model, reference):
        each(torch.ones(4, WIDTH, device=world.device)).mean().backward()
        rearrange(each)
    assert_trains_alike(model, reference, world, steps=2)


def channels_last_convolutions():
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Tanh(), nn.Conv2d(4, 2, 2))
    return model.to(memory_format=torch.channels_last)


def images(generator):
    return torch.randn(2, 3, 4, 4, generator=generator)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_writeback_into_channels_last_parameter(world, layout):
    model, reference = no_shard_twins(world, channels_last_convolutions)
    for each in (model, reference):
        assign_data(each[0], values_like(each[0].weight).contiguous(memory_format=layout))
    model(images(torch.Generator()).to(world.device))
    assert_same_parameters(model, reference)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode], ids=["no_grad", "infer"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_weights_that_were_swapped_out_are_kept(world, layout, mode):
    """An EMA is evaluated in the model's place, which keeps no clone of its own weights."""

    def build():
        norm = nn.LayerNorm(2, eps=1.0)  # Over two values, a small one would magnify rounding.
        return channels_last_convolutions().to(memory_format=layout).append(norm)

    model, reference = twin_models(build, device=world.device)
    options = {"sharding_strategy": ShardingStrategy.NO_SHARD, "use_orig_params": True}
    model = shard_fsdp1(model, world.device, [model[-1]], **options)
    assert_trains_alike(model, reference, world, steps=1, batch=images)
    own = [param.data for param in model.parameters()]
    for values in ([data * 0.5 for data in own], own):
        for param, data in zip(model.parameters(), values, strict=True):
            param.data = data
        with mode():
            model(images(torch.Generator()).to(world.device))
    assert_trains_alike(model, reference, world, batch=images)


@keeps_strides
@pytest.mark.ranks(2)
@pytest.mark.parametrize("replace_grad", [False, True])
def test_channels_last_gradients(world, replace_grad):
    model, reference = no_shard_twins(world, channels_last_convolutions)
    for each in (model, reference) if replace_grad else ():
        assign_grad(each[0], values_like(each[0].weight))
    assert_trains_alike(model, reference, world, batch=images)


@pytest.mark.ranks(2)
def test_gradients_that_were_set_aside_are_kept(world):
    model, reference = no_shard_twins(world)
    x, kept = torch.ones(2, WIDTH, device=world.device), []
    for each in (model, reference):
        each(x).sum().backward()
        kept.append([param.grad for param in each.parameters()])
        for param in each.parameters():
            param.grad = torch.zeros_like(param)
        each(x * 2).square().sum().backward()
        kept[-1] += [param.grad for param in each.parameters()]
    torch.testing.assert_close(*kept)


@needs_release((2, 9), "a weight that is tied after wrapping is refused")
@pytest.mark.ranks(2)
def test_frozen_weights_are_tied_after_wrapping(world):
    def build():
        model = Mixed()
        for layer in (model.stem, model.mix):
            layer.weight.requires_grad_(False)
        return model

    model, reference = no_shard_twins(world, build)
    for each in (model.module, reference):
        each.mix.weight = each.stem.weight
    x = torch.ones(2, WIDTH, device=world.device, requires_grad=True)
    for _ in range(2):
        outputs = [each(x) for each in (model, reference)]
        torch.testing.assert_close(*outputs)
        sum(outputs).sum().backward()


class Auxiliary(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        hidden = self.blocks[0](x)
        return self.blocks[1](hidden), self.blocks[2](hidden)


@pytest.mark.skipif(RELEASE >= (2, 9), reason="stock torch silently stops training that unit")
@pytest.mark.ranks(2)
def test_a_unit_without_a_backward_never_stops_training(world):
    model, _ = no_shard_twins(world, Auxiliary)
    weight, x = model.blocks[1].weight, torch.ones(2, WIDTH, device=world.device)
    model(x)[1].sum().backward()
    try:
        sum(model(x)).sum().backward()
    except RuntimeError as error:
        assert "Cannot writeback" in str(error)  # as on stock torch
    else:
        assert weight.grad is not None


def tied():
    model = Mixed()
    model.mix.weight = model.stem.weight
    return model


def partly_frozen():
    model = Stack()
    model.blocks[1].requires_grad_(False)
    return model


@pytest.mark.ranks(2)
@pytest.mark.parametrize("assign", [assign_data, assign_grad])
@pytest.mark.parametrize("sync_last_only", [False, True], ids=["sync", "no_sync"])
def test_writeback_with_gradient_accumulation(world, assign, sync_last_only):
    model, reference = no_shard_twins(world)
    assert_trains_alike(
        model,
        reference,
        world,
        micro_batches=2,
        sync_last_only=sync_last_only,
        set_to_none=False,
        before_step=lambda step: replace_weights((model, reference), assign, seed=step),
    )


@pytest.mark.ranks(2)
@pytest.mark.parametrize("assign", [assign_data, assign_grad])
def test_writeback_of_tied_weight(world, assign):
    model, reference = no_shard_twins(world, tied)
    for each in (model, reference):
        assign(each.mix, values_like(each.mix.weight))
    assert_trains_alike(model, reference, world)
    assert model.mix.weight is model.stem.weight


@pytest.mark.ranks(2)
def test_writeback_of_frozen_weight(world):
    model, reference = no_shard_twins(world, partly_frozen)
    assert_trains_alike_with_replacements(model, reference, world, assign_data)
    assert model.blocks[1][0].weight.grad is None


@pytest.mark.ranks(2)
@pytest.mark.parametrize("assign", [assign_data, assign_grad])
def test_writeback_with_mixed_precision(world, assign):
    policy = MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    model, reference = no_shard_twins(world, mixed_precision=policy)
    assert_trains_alike(
        model,
        reference,
        world,
        tolerance=BF16,
        micro_batches=2,
        before_step=lambda step: replace_weights((model, reference), assign, seed=step),
    )


@pytest.mark.ranks(2)
def test_writeback_with_cpu_offload(world):
    if world.device.type == "cpu":
        pytest.skip("FSDP1's CPU offload pins memory, which needs a GPU")
    model, reference = no_shard_twins(world, cpu_offload=CPUOffload(offload_params=True))
    assert_trains_alike(model, reference, world, steps=1)
    assert_trains_alike_with_replacements(model, reference, world, assign_data)


@pytest.mark.ranks(2)
def test_replaced_before_the_first_forward_with_cpu_offload(world):
    if world.device.type == "cpu":
        pytest.skip("FSDP1's CPU offload pins memory, which needs a GPU")
    model, reference = no_shard_twins(world, cpu_offload=CPUOffload(offload_params=True))
    for each in (model, reference):
        for param in each.parameters():
            param.data = values_like(param)
    assert_trains_alike(model, reference, world)


@pytest.mark.skipif(RELEASE >= (2, 9), reason="stock torch silently undoes the upcast")
@pytest.mark.ranks(2)
def test_an_upcast_of_a_weight_stays_an_error(world):
    model, _ = no_shard_twins(world, lambda: Stack().bfloat16())
    model.stem.weight.data = model.stem.weight.data.float()
    assert_refused(model, world, "parameter")


@pytest.mark.ranks(3)
def test_writeback_reaches_a_checkpoint_for_another_world_size(world, tmp_path):
    model, reference = no_shard_twins(world)
    assert_trains_alike_with_replacements(model, reference, world, assign_data)
    save_checkpoint(model.state_dict(), tmp_path)

    pair = dist.new_group([0, 1])
    if world.rank < 2:
        fresh, _ = twin_models(device=world.device, seed=1)
        fresh = shard_fsdp1(fresh, world.device, use_orig_params=True, process_group=pair)
        with sharded_mode(fresh):
            state = fresh.state_dict()
            load_checkpoint(state, tmp_path)
            fresh.load_state_dict(state)
        assert_same_parameters(fresh, reference)


@pytest.mark.ranks(2)
def test_sharded_writeback_takes_only_the_local_shard(world):
    model, reference = twin_models(device=world.device)
    model = shard_fsdp1(model, world.device, use_orig_params=True)
    for each in (model, reference):
        for param in each.parameters():
            param.data = param.data * 2
    assert_trains_alike(model, reference, world)
