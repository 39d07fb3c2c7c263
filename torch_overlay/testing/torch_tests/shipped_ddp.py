"""The DDP tests that ship in every wheel of torch, for `--torch-tests`. They come as a mixin."""

import os
import re
import unittest

import torch

# Without a GPU, "cuda" comes to mean the chosen device.
on_gpus = torch.cuda.is_available() and torch.device("cuda").type not in ("cpu", "sim")
os.environ.setdefault("BACKEND", "nccl" if on_gpus else "gloo")
os.environ.setdefault("WORLD_SIZE", "2")

from torch.testing._internal.distributed import distributed_test as shipped  # noqa: E402


class TestDDP(shipped.TestDistBackend, shipped.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()

    @unittest.skipUnless(on_gpus, "its large model takes minutes without a GPU")
    def test_ddp_uneven_inputs(self) -> None:
        super().test_ddp_uneven_inputs()


for name in dir(TestDDP):
    if name.startswith("test") and not re.search("(?i)ddp|DistributedDataParallel", name):
        setattr(TestDDP, name, None)
