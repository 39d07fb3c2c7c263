"""Common set-ups with plain tensors. They pass on stock torch, so they catch a harmful patch."""

import dataclasses

import pytest
import torch.distributed as dist
from gather_extensions import Bottleneck
from training_setups import SETUPS, resume_on_fewer_ranks, shard_fsdp1_hybrid

from torch_overlay.testing import releases
from torch_overlay.testing.twins import (
    assert_same_parameters,
    assert_trains_alike,
    shard_fsdp1,
    twin_models,
)

ORIG_PARAMS = pytest.mark.parametrize(
    "use_orig_params", [False, pytest.param(True, marks=releases.needs_use_orig_params)]
)
ACCUMULATION = pytest.mark.parametrize("no_sync", [False, True], ids=["sync", "no_sync"])


def tied():
    model = Bottleneck()
    model.head.weight = model.blocks[0][0].weight
    return model


def frozen():
    model = Bottleneck()
    model.blocks[1].requires_grad_(False)
    return model


@releases.needs_fsdp2
class TestFSDP2:
    @pytest.mark.parametrize("setup", SETUPS)
    def test_setup(self, world, setup):
        setup(world, Bottleneck, lambda model: model)

    @pytest.mark.ranks(3)
    def test_resume_on_fewer_ranks(self, world, tmp_path):
        resume_on_fewer_ranks(world, Bottleneck, lambda model: model, tmp_path)


class TestFSDP1:
    @releases.needs_release((2, 0), "FSDP1 has no working hybrid sharding")
    @pytest.mark.ranks(4)
    def test_hsdp(self, world):
        model, reference = twin_models(Bottleneck, device=world.device)
        model = shard_fsdp1_hybrid(model, world)
        assert_trains_alike(model, reference, world, steps=2)

    @pytest.mark.ranks(2)
    @ORIG_PARAMS
    @ACCUMULATION
    def test_accumulation(self, world, use_orig_params, no_sync):
        model, reference = twin_models(Bottleneck, device=world.device)
        model = shard_fsdp1(model, world.device, use_orig_params=use_orig_params)
        assert_trains_alike(model, reference, world, micro_batches=2, sync_last_only=no_sync)

    @pytest.mark.ranks(2)
    def test_cpu_offload(self, world):
        if world.device.type == "cpu":
            pytest.skip("FSDP1 always pins offloaded memory, which takes a GPU")
        model, reference = twin_models(Bottleneck, device=world.device)
        model = shard_fsdp1(model, world.device, cpu_offload=releases.CPUOffload(True))
        assert_trains_alike(model, reference, world, steps=2)

    @pytest.mark.ranks(2)
    @ORIG_PARAMS
    @pytest.mark.parametrize("build", [tied, frozen])
    def test_tied_or_frozen(self, world, build, use_orig_params):
        model, reference = twin_models(build, device=world.device)
        model = shard_fsdp1(model, world.device, model.blocks[1:], use_orig_params=use_orig_params)
        assert_trains_alike(model, reference, world, steps=2)

    @pytest.mark.ranks(3)
    def test_resume_on_fewer_ranks(self, world, tmp_path):
        def sharded_state(model):
            return releases.FSDP.state_dict_type(model, releases.StateDictType.SHARDED_STATE_DICT)

        model, reference = twin_models(Bottleneck, device=world.device)
        model = shard_fsdp1(model, world.device)
        assert_trains_alike(model, reference, world, steps=1)
        with sharded_state(model):
            releases.save_checkpoint(model.state_dict(), tmp_path)

        group = dist.new_group([0, 1])
        if world.rank < 2:
            model, _ = twin_models(Bottleneck, device=world.device, seed=1)
            model = shard_fsdp1(model, world.device, process_group=group)
            with sharded_state(model):
                state = model.state_dict()
                releases.load_checkpoint(state, tmp_path)
                model.load_state_dict(state)
            assert_same_parameters(model, reference)
            assert_trains_alike(model, reference, dataclasses.replace(world, size=2), steps=2)
        dist.barrier()


@pytest.mark.ranks(2)
class TestDDP:
    @ACCUMULATION
    def test_accumulation(self, world, no_sync):
        model, reference = twin_models(Bottleneck, device=world.device)
        model = releases.wrap_ddp(model, world.device)
        assert_trains_alike(model, reference, world, micro_batches=2, sync_last_only=no_sync)

    @pytest.mark.parametrize("build", [tied, frozen])
    @pytest.mark.parametrize("option", ["find_unused_parameters", "static_graph"])
    def test_tied_or_frozen(self, world, build, option):
        model, reference = twin_models(build, device=world.device)
        model = releases.wrap_ddp(model, world.device, **{option: True})
        assert_trains_alike(model, reference, world)
