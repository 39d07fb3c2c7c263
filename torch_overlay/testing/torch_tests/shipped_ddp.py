"""The DDP tests that ship in every wheel of torch, for `--torch-tests`. They come as a mixin."""

import os
import re

import torch

has_accelerator = torch.cuda.is_available() and torch.device("cuda").type != "cpu"
os.environ.setdefault("BACKEND", "nccl" if has_accelerator else "gloo")
os.environ.setdefault("WORLD_SIZE", "2")

from torch.testing._internal.distributed import distributed_test as shipped  # noqa: E402


class TestDDP(shipped.TestDistBackend, shipped.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()


for name in dir(TestDDP):
    if name.startswith("test") and not re.search("(?i)ddp|DistributedDataParallel", name):
        setattr(TestDDP, name, None)
