"""A head that is sharded in one list with its norm, and also runs without it."""

import pytest
import torch
from chunked_losses import Trunk
from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_overlay.testing import releases, twins
from torch_overlay.testing.twins import WIDTH, assert_trains_alike, shard, twin_models

pytestmark = [
    releases.needs_release((2, 6), "the fixes for lists of modules do not apply"),
    pytest.mark.ranks(2),
]


class Whole(Trunk):
    def forward(self, x):
        return self.head(super().forward(x))


class SideLoss(Trunk):
    """Keeps a second prediction for the loss, as multi-token prediction does."""

    def __init__(self):
        super().__init__()
        self.ahead = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        hidden = super().forward(x)
        logits = self.head(hidden)
        self.side = self.head(self.ahead(hidden))
        return logits


def both_losses(model, x):
    return model(x).square().mean() + model.side.square().mean()


@pytest.mark.parametrize("micro_batches", [1, 2])
def test_head_used_again_for_a_side_loss(world, micro_batches):
    model, reference = twin_models(SideLoss, device=world.device)
    shard(model, world.mesh, [[model.norm, model.head]])
    assert_trains_alike(
        model, reference, world, loss=both_losses, micro_batches=micro_batches, sync_last_only=True
    )


def with_policy(world, build, names=("norm", "head"), **dtypes):
    model, reference = twin_models(build, device=world.device)
    policy = releases.MixedPrecisionPolicy(**dtypes)
    listed = [getattr(model, name) for name in names]
    releases.fully_shard(listed, mesh=world.mesh, mp_policy=policy)
    return releases.fully_shard(model, mesh=world.mesh), reference


@releases.needs_release((2, 8), "the fix for a lone head does not apply")
@pytest.mark.parametrize("trains", [True, False])
def test_head_alone_has_the_output_dtype(world, trains):
    model, reference = with_policy(
        world, Whole, param_dtype=torch.float32, output_dtype=torch.bfloat16
    )
    x = torch.randn(4, WIDTH).to(world.device)
    with torch.set_grad_enabled(trains):
        model(x)
        for _ in range(2):
            logits = model.head(x)
            assert logits.dtype == torch.bfloat16, f"the head returned {logits.dtype}"
            torch.testing.assert_close(logits, reference.head(x).bfloat16())


@pytest.mark.parametrize("forwards", [1, 2])
def test_head_alone_is_recomputed_alike(world, forwards):
    model, reference = with_policy(
        world, Whole, param_dtype=torch.float32, output_dtype=torch.float64
    )

    def side_loss(module, x):
        return module.head(x).square().mean()

    def loss(module, x):
        total = 0
        for _ in range(forwards):
            total = total + module(x).square().mean()
            total = total + checkpoint(side_loss, module, x, use_reentrant=False)
        return total

    assert_trains_alike(model, reference, world, loss=loss)


@releases.needs_release((2, 8), "the fix for a lone head does not apply")
@torch.no_grad()
def test_head_takes_what_the_trunk_returned(world):
    model, reference = with_policy(
        world, Trunk, param_dtype=torch.bfloat16, output_dtype=torch.float32
    )
    x = torch.randn(4, WIDTH).to(world.device)
    actual, expected = (each.head(each(x).float()) for each in (model, reference))
    torch.testing.assert_close(actual, expected, rtol=5e-2, atol=5e-2)


@releases.needs(releases.RELEASE < (2, 13), "a stock torch that leaves a lone head's inputs")
@torch.no_grad()
def test_a_head_that_ran_keeps_its_arguments(world):
    class Fused(nn.Linear):
        def forward(self, hidden, old_log_probs):
            assert old_log_probs.dtype == torch.float32
            return super().forward(hidden) - old_log_probs

    def build():
        model = Trunk()
        model.head = Fused(WIDTH, WIDTH)
        return model

    model, _ = with_policy(world, build, param_dtype=torch.bfloat16, output_dtype=torch.bfloat16)
    x = torch.randn(4, WIDTH).to(world.device)
    assert model.head(model(x), x).dtype == torch.bfloat16


@releases.needs_release((2, 8), "the fix for a lone head does not apply")
@pytest.mark.parametrize("recomputes", [False, True])
def test_every_chunk_has_the_output_dtype(world, recomputes):
    model, reference = with_policy(
        world, Trunk, param_dtype=torch.bfloat16, output_dtype=torch.float32
    )
    x = torch.randn(6, WIDTH).to(world.device)

    def loss(module, chunk):
        logits = module.head(chunk)
        assert logits.dtype == torch.float32, f"the head returned {logits.dtype}"
        return logits.square().mean()

    if recomputes and releases.RELEASE < (2, 13):  # A checkpointed call is left as on stock torch.
        with pytest.raises(RuntimeError, match="must have the same dtype"):
            checkpoint(loss, model, model(x).float(), use_reentrant=False)
        return
    for each in (model, reference):
        hidden = each(x).float()
        leaf = hidden.detach().requires_grad_()
        for chunk in leaf.chunk(3):
            if recomputes:
                checkpoint(loss, each, chunk, use_reentrant=False).backward()
            else:
                loss(each, chunk).backward()
        hidden.backward(leaf.grad)
    twins.assert_same_gradients(model, reference, twins.Tolerance(rtol=5e-2, atol=2e-2))


@pytest.mark.skipif(releases.RELEASE >= (2, 13), reason="stock torch casts after every module")
@pytest.mark.parametrize("names", [("norm", "head"), ("head", "norm")], ids="-".join)
def test_nothing_is_cast_between_the_modules(world, names):
    model, reference = with_policy(world, Whole, names, output_dtype=torch.bfloat16)
    x = torch.randn(4, WIDTH).to(world.device)
    torch.testing.assert_close(model(x), reference(x).bfloat16())
    expected = reference.head(reference.norm(x)).bfloat16()
    torch.testing.assert_close(model.head(model.norm(x)), expected)
