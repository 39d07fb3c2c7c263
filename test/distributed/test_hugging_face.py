"""A small GPT-2 that takes and returns dataclasses trains like one process under each wrapper."""

from dataclasses import dataclass, field

import pytest
import torch
from torch import nn

from torch_overlay.testing import plugin, releases
from torch_overlay.testing.twins import assert_trains_alike, shard, shard_fsdp1, twin_models

pytestmark = [
    pytest.mark.ranks(2),
    releases.needs_release((2, 6), "the container fixes are not all there"),
]

VOCABULARY = 33


def import_transformers():
    module = pytest.importorskip("transformers")
    for lazy in ("models.gpt2.modeling_gpt2", "tokenization_utils_base"):
        pytest.importorskip(f"transformers.{lazy}", exc_type=ImportError)
    return module


@pytest.fixture(scope="module", autouse=True)
def imported_before_the_fork(request):
    """That saves each rank the time. But on GPUs, what transformers imports may start CUDA."""
    if plugin.environment(request.config)["device"] in ("cpu", "sim"):
        import_transformers()


@pytest.fixture
def transformers():
    return import_transformers()


@dataclass
class Batch:
    encoding: object
    labels: torch.Tensor = field(init=False)

    def __post_init__(self):
        self.labels = self.encoding["input_ids"].clone()


@dataclass(frozen=True)
class Result:
    loss: torch.Tensor
    model_output: object


class LanguageModel(nn.Module):
    def __init__(self, transformers):
        super().__init__()
        size = {"vocab_size": VOCABULARY, "n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 8}
        no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
        config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **size, **no_dropout)
        self.gpt2 = transformers.GPT2LMHeadModel(config)

    def forward(self, batch):
        output = self.gpt2(**batch.encoding, labels=batch.labels)
        return Result(output.loss, output)


def check(world, transformers, wrap, **options):
    model, reference = twin_models(lambda: LanguageModel(transformers), device=world.device)

    def tokens(generator):
        return torch.randint(VOCABULARY, (2, 6), generator=generator)

    def loss(module, input_ids):
        result = module(Batch(transformers.BatchEncoding({"input_ids": input_ids})))
        assert isinstance(result.model_output, transformers.utils.ModelOutput)
        assert result.model_output.logits is result.model_output["logits"]
        return result.loss + result.model_output.logits.square().mean()

    assert_trains_alike(wrap(model), reference, world, batch=tokens, loss=loss, **options)


def blocks(model):
    return list(model.gpt2.transformer.h)


def test_fsdp2(world, transformers):
    def wrap(model):
        return shard(model, world.mesh, [*blocks(model), model.gpt2], reshard_after_forward=True)

    check(world, transformers, wrap)


@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp1(world, transformers, use_orig_params):
    def wrap(model):
        return shard_fsdp1(model, world.device, blocks(model), use_orig_params=use_orig_params)

    check(world, transformers, wrap)


@pytest.mark.filterwarnings("ignore:find_unused_parameters=True was specified")
@pytest.mark.parametrize("option", ["find_unused_parameters", "static_graph"])
def test_ddp(world, transformers, option):
    def wrap(model):
        return releases.wrap_ddp(model, world.device, **{option: True})

    check(world, transformers, wrap, micro_batches=2, sync_last_only=True)
