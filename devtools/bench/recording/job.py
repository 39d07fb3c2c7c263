"""`job.py MODEL BATCH STEPS FILE`: trains, and adds each step's CPU times and memory to the file.

MODEL is `distilgpt2`, which runs under DDP so that patched lines do, or the mebibytes of one bare
parameter. That has no activations, whose peak would hide what recording takes.
"""

import json
import resource
import sys
import time

import torch


def main(name: str, batch: str, steps: str, path: str) -> None:
    torch.set_num_threads(1)  # idle threads spin, which would count as work
    if name == "distilgpt2":
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.AdamW(model.parameters())
    else:
        weight = torch.nn.Parameter(torch.ones(int(name) << 8, 1024))
        weight.grad, optimizer = torch.ones_like(weight), torch.optim.SGD([weight], lr=0.1)
    for _ in range(int(steps)):
        start = time.process_time()
        if name == "distilgpt2":
            optimizer.zero_grad()
            tokens = torch.randint(50_000, (int(batch), 128))
            model(tokens, labels=tokens).loss.backward()
        middle = time.process_time()
        optimizer.step()
        end = time.process_time()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        with open(path, "a") as file:
            print(json.dumps([end - start, end - middle, peak]), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
