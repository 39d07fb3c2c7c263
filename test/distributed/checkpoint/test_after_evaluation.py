"""State dicts of an FSDP2 model whose last forward had no backward, and left it unsharded."""

import copy

import pytest
import torch

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, shard, twin_models

if releases.RELEASE >= (2, 6):
    from torch.distributed.checkpoint import state_dict as api

pytestmark = [
    releases.needs_release((2, 6), "the fix for unsharded models does not apply"),
    pytest.mark.ranks(2),
]


def step(world, model, optimizer):
    twins.mean_square(model, torch.ones(1, WIDTH, device=world.device)).backward()
    optimizer.step()
    optimizer.zero_grad()


def evaluate(world, model):
    with torch.no_grad():
        model(torch.ones(1, WIDTH, device=world.device))


def trained(world, seed=0, **options):
    model, reference = twin_models(device=world.device, seed=seed)
    shard(model, world.mesh, **options)
    runs = [(each, torch.optim.SGD(each.parameters(), 0.1, 0.9)) for each in (model, reference)]
    for run in runs:
        step(world, *run)
    return runs


@pytest.mark.parametrize(
    ("flattened", "options"), [(False, {}), (True, {"reshard_after_forward": False})]
)
def test_optimizer_is_saved_and_loaded(world, flattened, options):
    (model, optimizer), plain = trained(world, **options)
    how = api.StateDictOptions(flatten_optimizer_state_dict=flattened)
    evaluate(world, model)
    saved = copy.deepcopy(api.get_optimizer_state_dict(model, optimizer, options=how))
    for state in optimizer.state.values():
        state["momentum_buffer"].zero_()
    evaluate(world, model)
    api.set_optimizer_state_dict(model, optimizer, saved, options=how)
    step(world, model, optimizer)
    step(world, *plain)
    twins.assert_same_parameters(model, plain[0])


@pytest.mark.parametrize("broadcast", [False, True])
def test_full_model_is_loaded(world, broadcast):
    (model, _), _ = trained(world)
    saved, _ = twin_models(device=world.device, seed=1)
    evaluate(world, model)
    how = api.StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
    state = {} if broadcast and world.rank else saved.state_dict()
    api.set_model_state_dict(model, state, options=how)
    twins.assert_same_parameters(model, saved)


def test_optimizer_of_a_sharded_block_leaves_the_root_alone(world):
    (model, _), _ = trained(world)
    optimizer = torch.optim.SGD(model.blocks.parameters(), 0.1, 0.9)
    evaluate(world, model)
    assert len(api.get_optimizer_state_dict(model, optimizer)["param_groups"][0]["params"]) == 4
    assert not isinstance(model.stem.weight, releases.DTensor)
