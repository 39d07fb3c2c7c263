"""The cases under MultiProcContinuousTest: the same ranks and group for all."""

from torch.testing._internal import common_distributed

from . import RANKS
from .workload import add_test_methods, train_and_compare


class TestContinuous(common_distributed.MultiProcContinuousTest):
    world_size = RANKS

    @classmethod
    def backend_str(cls) -> str:
        return "gloo"

    @classmethod
    def device_type(cls) -> str:
        return "cpu"

    def run_case(self, case: int) -> None:
        train_and_compare(case, self.rank)


add_test_methods(TestContinuous)
