"""The cases under MultiProcessTestCase: fresh ranks for each, which import torch again."""

import torch.distributed as dist
from torch.testing._internal import common_distributed

from . import RANKS
from .workload import add_test_methods, train_and_compare


class TestSpawn(common_distributed.MultiProcessTestCase):
    world_size = RANKS

    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()

    def run_case(self, case: int) -> None:
        store = dist.FileStore(self.file_name, RANKS)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=RANKS)
        train_and_compare(case, self.rank)
        dist.barrier()
        dist.destroy_process_group()


add_test_methods(TestSpawn)
