"""torch.compile works around and inside units that pass containers."""

import enum

import pytest
import torch
from container_kinds import KINDS, Plain, needs_traversal
from container_models import Relay, relay_loss
from container_stores import STORES, Sharing

from torch_overlay.testing import releases
from torch_overlay.testing.twins import assert_trains_alike, shard, shard_fsdp1, twin_models

pytestmark = needs_traversal


@pytest.mark.ranks(2)
def test_fsdp2_with_compiled_blocks(world):
    kind = KINDS["dataclass"]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)
    for block in model.blocks:
        block.compile(backend="eager")
    shard(model, world.mesh, mp_policy=releases.MixedPrecisionPolicy(torch.float64, torch.float32))
    assert_trains_alike(model, reference, world, steps=2, loss=relay_loss(kind))


@pytest.mark.ranks(2)
def test_compiled_fsdp2_with_a_shared_store(world):
    model, reference = twin_models(lambda: Sharing(STORES["dict"], True), device=world.device)
    shard(model, world.mesh, mp_policy=releases.MixedPrecisionPolicy(torch.float64, torch.float32))
    assert_trains_alike(torch.compile(model, backend="eager"), reference, world, steps=2)


@pytest.mark.ranks(2)
def test_compiled_fsdp1(world):
    kind = KINDS["dict"]
    model, reference = twin_models(lambda: Relay(kind), device=world.device)
    model = torch.compile(shard_fsdp1(model, world.device, use_orig_params=True), backend="eager")
    assert_trains_alike(model, reference, world, steps=2, loss=relay_loss(kind))


@pytest.mark.ranks(1)
@releases.needs_release((2, 7), "stock torch breaks the graph there")
def test_traversal_is_traced_without_a_graph_break(world):
    @torch.compile(backend="eager", fullgraph=True)
    def cast(nest):
        return torch.distributed.utils._cast_forward_inputs(torch.float64, nest)[0][0]

    result = cast({"a": (torch.ones(1), None), "b": [torch.zeros(1)]})
    assert result["a"][0].dtype == result["b"][0].dtype == torch.float64


class Doubler(torch.nn.Module):
    def forward(self, state):
        return Plain(state.value * 2)


def require_traceable_hooks():
    """Returns what turns compiled autograd on."""
    enable = releases.find("_enable", "torch._dynamo.compiled_autograd")
    if not enable or not hasattr(releases.fsdp2_module("_fsdp_state"), "disable_if_config_true"):
        pytest.skip("this torch cannot trace FSDP2's hooks on their own")
    return enable


@pytest.mark.ranks(1)
def test_fsdp2_hooks_are_traced_without_a_graph_break(world):
    enable = require_traceable_hooks()
    policy = releases.MixedPrecisionPolicy(torch.float64, output_dtype=torch.float64)
    model = releases.fully_shard(Doubler(), mesh=world.mesh, mp_policy=policy)
    state = Plain(torch.ones(1, device=world.device, requires_grad=True))
    with torch._dynamo.config.patch(skip_fsdp_hooks=False), enable(lambda graph: graph):
        with torch.no_grad():
            model(state)
        # As a unit under another root: dynamo cannot trace a root's use of CPU streams.
        fsdp_state = model._get_fsdp_state()
        fsdp_state._state_ctx.iter_forward_root = type(fsdp_state)()
        compiled = torch.compile(lambda state: model(state), backend="eager", fullgraph=True)
        assert compiled(state).value.item() == 2


class Mode(enum.Enum):
    TRAIN = 1


@pytest.mark.ranks(1)
@releases.needs_release((2, 7), "its Dynamo cannot look into all of these")
@pytest.mark.skipif(releases.HAS_UPSTREAMS_DATACLASS_FIX, reason="upstream's fix breaks this job")
def test_fsdp2_traces_an_output_that_holds_constants(world):
    state = releases.fsdp2_module("_fsdp_state").FSDPState()

    @torch.compile(backend="eager", fullgraph=True)
    def hook(x):
        state._register_pre_backward_hook((x, None, x.dtype, x.device, x.shape, Mode.TRAIN, "a"))
        return x * 2

    enable = require_traceable_hooks()
    with torch._dynamo.config.patch(skip_fsdp_hooks=False), enable(lambda graph: graph):
        assert hook(torch.ones(1, device=world.device, requires_grad=True)).item() == 2


@pytest.mark.ranks(1)
@releases.needs_release((2, 10), "Dynamo stops sooner in its unshard")
def test_the_unshard_of_one_rank_is_traced_up_to_its_event(world):
    """Dynamo cannot trace the CPU's events, on stock torch either. They come after the copies."""
    require_traceable_hooks()
    if world.device.type != "cpu":
        pytest.skip("it stops at the CPU's events")
    model = releases.fully_shard(torch.nn.Linear(2, 2), mesh=world.mesh)
    with torch.no_grad():
        model(torch.ones(2))
        model.reshard()
        model.unshard(async_op=True)
        group = model._get_fsdp_state()._fsdp_param_group
        with pytest.raises(torch._dynamo.exc.Unsupported, match="Event.record"):
            torch.compile(lambda: group.wait_for_unshard(), backend="eager", fullgraph=True)()
