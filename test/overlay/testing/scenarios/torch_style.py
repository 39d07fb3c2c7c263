"""Tests in PyTorch's style, which name CUDA and NCCL, and know nothing of our harness."""

import contextlib
import copy
import os
import time
import unittest
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing._internal import common_distributed as common
from torch.testing._internal.common_device_type import (
    dtypes,
    dtypesIfCUDA,
    instantiate_device_type_tests,
    onlyCUDA,
)
from torch.testing._internal.common_distributed import skip_if_lt_x_gpu
from torch.testing._internal.common_fsdp import FSDPTest, FSDPTestMultiThread, get_devtype
from torch.testing._internal.common_utils import (
    TestCase,
    get_cycles_per_ms,
    instantiate_parametrized_tests,
    parametrize,
)
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase, with_comms


def total_of_ranks(device):
    total = torch.tensor([dist.get_rank() + 1.0], device=device)
    dist.all_reduce(total)
    return total.item()


def train_sharded(case):
    torch.manual_seed(0)
    plain = nn.Linear(4, 4).cuda()
    model = fully_shard(copy.deepcopy(plain))
    for each in (model, plain):
        each(torch.ones(2, 4, device="cuda")).sum().backward()
    case.assertEqual(model.weight.grad.full_tensor(), plain.weight.grad)


class TestSpawning(common.MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        os.environ.update(FROM_SET_UP=str(os.getpid()), BACKEND="gloo", WORLD_SIZE="2")
        self._spawn_processes()

    def join(self):
        store = dist.FileStore(self.file_name, self.world_size)
        dist.init_process_group("nccl", store=store, rank=self.rank, world_size=self.world_size)
        torch.cuda.set_device(self.rank)

    @common.requires_nccl()
    @skip_if_lt_x_gpu(2)
    def test_ddp(self):
        self.join()
        self.assertEqual(os.environ["FROM_SET_UP"], str(os.getppid()))
        layer = nn.Linear(1, 1).to(self.rank)
        model = nn.parallel.DistributedDataParallel(layer, device_ids=[self.rank])
        model(torch.tensor([[float(self.rank)]])).sum().backward()
        self.assertTrue(layer.weight.is_cuda)
        self.assertEqual(layer.weight.device, torch.device("cuda", self.rank))
        self.assertEqual(layer.weight.grad.item(), 0.5)

    def test_fails_on_one_rank(self):
        self.join()
        self.assertEqual(self.rank, 0, "the real assertion")
        dist.barrier()

    @unittest.expectedFailure
    def test_xfails(self):
        assert self.rank == 0

    @common.skip_if_small_worldsize
    def test_skips_by_exit_code(self):
        raise AssertionError

    def test_skips_for_nccl(self):
        dist.ProcessGroupNCCL.Options()


class TestShards(FSDPTest):
    @property
    def world_size(self):
        return min(6, torch.cuda.device_count())

    @skip_if_lt_x_gpu(5)
    def test_more_gpus(self):
        self.assertEqual(total_of_ranks(get_devtype()), 15)

    @parametrize("kind", ["fsdp1", "fsdp2"])
    def test_train(self, kind):
        if kind == "fsdp2":
            return train_sharded(self)
        FSDP(nn.Linear(4, 4).cuda())(torch.ones(2, 4).cuda()).sum().backward()

    def test_fails_in_a_subtest(self):
        self.run_subtests({"number": [1, 2]}, lambda number: self.assertEqual(number, 1))


instantiate_parametrized_tests(TestShards)


class TestByDevice(FSDPTest):
    world_size = 2

    def test_given(self, device):
        self.assertEqual(total_of_ranks(torch.device(device).type), 3)


instantiate_device_type_tests(TestByDevice, globals(), only_for=("cuda",))


class TestSecondByDevice(TestCase):
    def test_second(self, device):
        self.assertTrue(torch.ones(1, device=device).is_cuda)


class TestForOtherDevices(TestCase):
    def test_skips_aloud(self, device):
        raise AssertionError


class TestForEveryDevice(TestCase):
    @onlyCUDA
    @dtypes(torch.float32)
    @dtypesIfCUDA(torch.float16)
    def test_marked_for_cuda(self, device, dtype):
        self.assertEqual(dtype, torch.float16)


instantiate_device_type_tests(TestSecondByDevice, globals(), only_for=("cuda", "xpu"))
instantiate_device_type_tests(TestForOtherDevices, globals(), only_for="xpu")
instantiate_device_type_tests(TestForEveryDevice, globals(), only_for="cuda")


class TestThreads(FSDPTestMultiThread):
    world_size = 2

    def test_threads(self):
        self.assertEqual(total_of_ranks("cuda"), 3)
        model = fully_shard(nn.Linear(4, 4).cuda())
        model(torch.ones(2, 4, device="cuda")).sum().backward()
        self.assertEqual(model.bias.grad.full_tensor().tolist(), [2] * 4)

    def test_fails_in_a_thread(self):
        self.assertEqual(self.rank, 0, "in a thread")


class TestContinuous(common.MultiProcContinuousTest):
    world_size = 2

    @classmethod
    def backend_str(cls):
        return "nccl"

    def test_fails_first(self):
        assert self.rank == 0

    def test_goes_on(self):
        self.assertEqual(total_of_ranks(torch.device("cuda", self.rank)), 3)


class TestTensors(DTensorTestBase):
    @with_comms
    def test_mesh(self):
        whole = torch.arange(8.0)
        shard = distribute_tensor(whole, self.build_device_mesh(), [Shard(0)]).to_local()
        self.assertEqual(shard.tolist(), [2 * self.rank, 2 * self.rank + 1])
        self.assertTrue(shard.is_cuda)

    def test_a_skip_waits_for_a_slow_peer(self):
        arrived = Path(__file__).with_name("the slow peer has arrived")

        @with_comms
        def skipping(case):
            if case.rank == 1:
                time.sleep(0.5)
                arrived.touch()
            case.skipTest("a peer may still be connecting")

        with contextlib.suppress(unittest.SkipTest):
            skipping(self)
        self.assertEqual((arrived.exists(), dist.is_initialized()), (True, False))


class TestOneProcess(TestCase):
    def test_scalers_are_on(self):
        for scaler in (ShardedGradScaler(init_scale=2.0), torch.amp.GradScaler(init_scale=2.0)):
            self.assertEqual(scaler.scale(torch.ones(1, device="cuda")).item(), 2)

    def test_backward(self):
        x = torch.ones(1, device="cuda", requires_grad=True)
        (x * 2).backward()
        self.assertEqual(x.grad.item(), 2)

    @common.requires_nccl_version((2, 10), "for bfloat16")
    def test_after_a_delay(self):
        torch.cuda._sleep(int(100 * get_cycles_per_ms()))
        self.assertEqual(torch.ones(2, device="cuda").sum().item(), 2)

    def test_expected_messages(self):
        kind, kept = torch.ones(1).cuda().device.type, "it is on cuda, not on meta"
        for said in (kind, "CUDA".lower()):
            with self.assertRaisesRegex(ValueError, "it is on cuda, not"):
                raise ValueError(f"it is on {said}, not on meta")
        self.assertEqual(kept, f"it is on {kind}, not on meta")


@pytest.mark.ranks(2)
class TestUnderOurMark(unittest.TestCase):
    @skip_if_lt_x_gpu(2)
    def test_marked(self):
        self.assertEqual(total_of_ranks(self.world.device), 3)
