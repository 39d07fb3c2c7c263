"""Empty tests, in turns with the least that any forking harness must do, from one process."""

import os
import time
from pathlib import Path

import pytest
import torch.distributed as dist

from . import EMPTY_TESTS, RANKS


def fork_and_join(store: Path) -> None:
    children = []
    for rank in range(RANKS):
        if not (pid := os.fork()):
            code = 1
            try:
                dist.init_process_group(
                    "gloo", store=dist.FileStore(str(store), RANKS), rank=rank, world_size=RANKS
                )
                dist.barrier()  # Without it, one rank may exit while the other still connects.
                code = 0
            finally:
                os._exit(code)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * RANKS


@pytest.mark.parametrize("kind", [pytest.param("empty", marks=pytest.mark.ranks(RANKS)), "bare"])
@pytest.mark.parametrize("turn", range(EMPTY_TESTS))
def test_cost(turn: int, kind: str, request: pytest.FixtureRequest) -> None:
    if kind == "bare":
        store = request.getfixturevalue("tmp_path") / "store"
        start = time.perf_counter()
        fork_and_join(store)
        request.node.user_properties.append(("bare", time.perf_counter() - start))
