"""A DDP script for CUDA that copies each batch on a side stream, and does not wait for it.

    torch-overlay run --device sim -- torchrun --nproc-per-node 2 examples/cuda_prefetch.py

See docs/guide/cuda-script-on-a-laptop.md, which mends it.
"""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler


def on_the_gpu(loader):
    copies = torch.cuda.Stream()
    for batch in loader:
        with torch.cuda.stream(copies):
            batch = batch.cuda(non_blocking=True)
        yield batch


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    torch.manual_seed(0)
    data = torch.randn(64, 16)
    loader = DataLoader(data, 8, sampler=DistributedSampler(data), num_workers=1, pin_memory=True)
    model = DistributedDataParallel(torch.nn.Linear(16, 16).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for step, batch in enumerate(on_the_gpu(loader), 1):
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step} on {loss.device}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
