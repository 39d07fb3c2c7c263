"""torchtitan's Trainer, with a small flavour of its Llama 3 or Qwen3 and text that is made here."""

import os

os.environ["TRITON_INTERPRET"] = "1"  # Tokens are sorted by expert in a Triton kernel.

import dataclasses
import json
import random

import datasets
import tokenizers
import torch
from records import SAVED, STEPS, Record
from torchtitan.config import ConfigManager
from torchtitan.hf_datasets import DatasetConfig, text_datasets
from torchtitan.models import llama3, qwen3
from torchtitan.models.moe import MoEArgs
from torchtitan.tools.logging import init_logger
from torchtitan.train import Trainer

WORDS = ["<s>", "</s>", *(f"w{number}" for number in range(62))]
_SMALL = {"dim": 32, "n_layers": 2, "n_heads": 4, "vocab_size": len(WORDS)}

llama3.llama3_args["tiny"] = dataclasses.replace(
    llama3.llama3_args["debugmodel"], multiple_of=16, **_SMALL
)
qwen3.qwen3_args["tiny"] = dataclasses.replace(
    qwen3.qwen3_args["debugmodel_moe"],
    n_kv_heads=2,
    head_dim=8,
    moe_inter_dim=16,
    moe_args=MoEArgs(num_experts=4, num_shared_experts=0, top_k=2, use_grouped_mm=False),
    **_SMALL,
)


def _text(path):
    chance = random.Random(0)
    lines = [" ".join(chance.choices(WORDS[2:], k=40)) for _ in range(64)]
    return datasets.Dataset.from_dict({"text": lines})


def _held_out(path):
    """One sequence. torchtitan reads on from one evaluation to the next, and saves no position."""
    return datasets.Dataset.from_dict({"text": [" ".join(WORDS[2:17])] * 64})


for name, loader in (("words", _text), ("held_out", _held_out)):
    text_datasets.DATASETS[name] = DatasetConfig(name, loader, lambda sample: sample["text"])


def _write_tokenizer(folder):
    folder.mkdir()
    numbers = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, unk_token="w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')


def configuration(folder, flags):
    assets = folder / f"tokenizer-{os.environ['RANK']}"
    _write_tokenizer(assets)
    common = f"""--model.name llama3 --model.flavor tiny --debug.seed 0 --metrics.log_freq 1
        --training.dataset words --training.seq_len 16 --training.local_batch_size 2
        --training.steps {STEPS} --optimizer.lr 1e-2 --lr_scheduler.warmup_steps 1
        --activation_checkpoint.mode none --comm.train_timeout_seconds 300"""
    paths = ["--job.dump_folder", str(folder), "--model.hf_assets_path", str(assets)]
    return ConfigManager().parse_args([*common.split(), *paths, *flags])


class RecordingTrainer(Trainer):
    """Its metrics go to a record as well as to the log."""

    def __init__(self, config):
        super().__init__(config)
        self.record, metrics = Record(), self.metrics_processor
        log, log_validation = metrics.log, metrics.log_validation

        def note_loss(step, loss, *args, **kwargs):
            self.record.losses[step] = loss
            if getattr(self.checkpointer, "save_future", None):
                self.record.traits.append("saves in the background")
            log(step, loss, *args, **kwargs)

        def note_evaluation(loss, step):
            self.record.evaluations[step] = loss
            log_validation(loss, step)

        metrics.log, metrics.log_validation = note_loss, note_evaluation


def _keep_weights(model, path):
    shards = {name: p.to_local().flatten().tolist() for name, p in model.named_parameters()}
    path.write_text(json.dumps(shards))


def run(folder, earlier, flags="", waits_before_step=False, keeps_first_weights=False):
    flags = f"""{flags} --checkpoint.enable --checkpoint.interval {SAVED}
        --checkpoint.no-last-save-model-only --validation.enable --validation.dataset held_out
        --validation.freq {SAVED} --validation.steps 1 --validation.seq_len 16
        --validation.local_batch_size 2""".split()
    if earlier:
        flags += ["--checkpoint.initial_load_path", str(earlier / f"checkpoint/step-{SAVED}")]
        flags += ["--checkpoint.no-initial-load-model-only"]
    init_logger()
    trainer = RecordingTrainer(configuration(folder, flags))
    if waits_before_step:  # See test_stock_races.py.
        trainer.optimizers.optimizers[0].register_step_pre_hook(lambda *_: torch.cuda.synchronize())
    if keeps_first_weights:
        _keep_weights(trainer.model_parts[0], folder / f"first-{os.environ['RANK']}.json")
    trainer.train()
    record = trainer.record
    record.evaluations.pop(1, None)  # It evaluates after the first step too.
    trainer.close()
    if trainer.parallel_dims.pp_enabled:
        record.traits.append(type(trainer.pp_schedule).__name__)
    record.finish(*trainer.model_parts)
    torch.distributed.destroy_process_group()
    return record
