"""A tiny GPT-2 under the framework that its argument names, for torchrun."""

import os
import socket
import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
examples = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (400, 8))]


def trainer():
    from transformers import Trainer, TrainingArguments

    with tempfile.TemporaryDirectory() as folder:
        options = TrainingArguments(
            folder, use_cpu=True, ddp_backend="gloo", gradient_accumulation_steps=2, report_to=[]
        )
        Trainer(model, options, train_dataset=examples).train()


def trainer_fsdp2():
    """Not for torchrun: it forks its two ranks, which then share the imports."""
    from transformers import Trainer, TrainingArguments

    def train(rank):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        options = TrainingArguments("output", save_steps=2, fsdp=True, fsdp_config={"version": 2})
        Trainer(model, options, train_dataset=examples).train()

    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    torch.set_num_threads(1)
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")


def accelerate():
    from accelerate import Accelerator

    accelerator, batches = Accelerator(cpu=True), torch.utils.data.DataLoader(examples, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    wrapped, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    for batch in batches:
        accelerator.backward(wrapped(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()


def lightning():
    from lightning import LightningModule, Trainer

    class Task(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False}
    runner = Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
    runner.fit(Task(), torch.utils.data.DataLoader(examples, 4))


globals()[sys.argv[1]]()
