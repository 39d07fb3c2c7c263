"""The cases under our harness: fresh ranks for each."""

import pytest

from torch_overlay.testing.world import World

from . import RANKS, TESTS
from .workload import train_and_compare


@pytest.mark.ranks(RANKS)
@pytest.mark.parametrize("case", range(TESTS))
def test_fsdp2(world: World, case: int) -> None:
    train_and_compare(case, world.rank)
