"""At debug level DETAIL, FSDP2 checks that ranks reduce the same parameters."""

import time

import pytest
import torch
import torch.distributed as dist
from micro_batches import assert_accumulates_alike
from routed_experts import Routed, expert, mesh_of
from torch.utils._python_dispatch import TorchDispatchMode
from unpaused_training import assert_runs_ahead_alike

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, assert_same_gradients, shard, twin_models

pytestmark = [
    releases.needs_release((2, 6), "the check of ranks does not apply"),
    pytest.mark.ranks(2),
]
kinds = pytest.mark.parametrize("kind", ["fsdp", "hsdp"])


def routed(world, mesh, **options):
    model, reference = twin_models(lambda: Routed(**options), device=world.device)
    return shard(model, mesh), reference


@pytest.fixture
def detailed(world):
    """Shards at that level. The mesh is older, so that c10d's own checks stay out."""

    def build(mesh, **options):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        return routed(world, mesh, **options)

    level = dist.get_debug_level()
    yield build
    dist.set_debug_level(level)


def assert_refused(loss):
    try:
        loss.backward()
    except RuntimeError as error:
        assert "differ at" in str(error) and "set_reduce_scatter_unused_params" in str(error)
    else:
        pytest.fail("the experts' gradients were mixed silently")


def ones(world):
    return torch.ones(1, WIDTH, device=world.device)


@pytest.mark.ranks(3)
@kinds
def test_disagreement_is_an_error_on_every_rank(world, detailed, kind):
    model, _ = detailed(mesh_of(world, kind))
    assert_refused(model(ones(world), world.rank % 2))


@pytest.mark.ranks(4)
def test_disagreement_in_one_replica_stops_the_other_too(world, detailed):
    model, _ = detailed(releases.make_mesh(world.device.type, (2, 2), ("replicate", "shard")))
    assert_refused(model(ones(world), int(world.rank == 3)))


def test_disagreement_after_both_choices_were_agreed_on(world, detailed):
    model, _ = detailed(world.mesh)
    for index in (0, 1, 0):
        model(ones(world), index).backward()
    assert_refused(model(ones(world), world.rank))


def test_disagreement_where_a_vendor_replaces_finalize_backward(world, detailed, monkeypatch):
    group_class = releases.fsdp2_module("_fsdp_param_group").FSDPParamGroup
    monkeypatch.setattr(group_class, "finalize_backward", group_class._wait_for_post_backward)
    model, _ = detailed(world.mesh)
    assert_refused(model(ones(world), world.rank))


def needs_the_check():
    group_class = releases.fsdp2_module("_fsdp_param_group").FSDPParamGroup
    if not hasattr(group_class, "_check_ranks_agree"):
        pytest.skip("without the check, this job aborts or hangs")


@kinds
def test_agreement_is_missed_by_a_rank_with_no_gradient(world, detailed, kind):
    needs_the_check()
    model, _ = detailed(mesh_of(world, kind))
    if world.rank == 1:
        model.blocks[0].forward = lambda x, index: x.tanh()
    assert_refused(model(ones(world), 0))


def test_agreement_is_missed_by_experts_of_other_sizes(world, detailed):
    needs_the_check()
    model, _ = detailed(world.mesh, widths=(WIDTH, 3))
    assert_refused(model(ones(world), world.rank))


@kinds
def test_agreement_on_alternating_experts_with_a_slow_rank(world, detailed, kind):
    model, reference = detailed(mesh_of(world, kind))
    model.register_forward_hook(lambda *_: time.sleep(0.02 * world.rank))
    for index in (0, 1, 0):
        assert_accumulates_alike(model, reference, world, [expert(index)] * 2, steps=2)


def test_agreement_is_not_asked_of_replicas_before_they_all_reduce(world, detailed):
    model, reference = detailed(mesh_of(world, "hsdp"))
    model.set_requires_all_reduce(False)
    for _ in range(world.rank):
        model(ones(world), 0).backward()
    model.set_requires_all_reduce(True)
    model(ones(world), 0).backward()
    (1.5 * reference(ones(world), 0)).backward()
    assert_same_gradients(model, reference)


def test_agreement_is_not_checked_at_other_levels(world):
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(str(func))
            return func(*args, **(kwargs or {}))

    model, reference = routed(world, world.mesh)
    waits = assert_runs_ahead_alike(model, reference, world, lambda m, x: m(x, 0).backward())
    with Recorder():
        model(ones(world), 1).backward()
    assert waits == 0
    assert any("reduce_scatter" in name for name in seen)
    assert not any("allreduce" in name for name in seen)
