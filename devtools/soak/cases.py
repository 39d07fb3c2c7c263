"""The soak's tests. Loaded as a plugin too, to sample pytest's process after each of them."""

import ctypes
import json
import os
import resource
import signal
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from torch_overlay.testing.world import World

from . import COUNT_VARIABLE, SAMPLES_VARIABLE, Case, plan


def pytest_runtest_logfinish() -> None:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        has_child = True
    except ChildProcessError:
        has_child = False
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    sample = [pages * resource.getpagesize(), len(os.listdir("/proc/self/fd")), has_child]
    with open(os.environ[SAMPLES_VARIABLE], "a") as file:
        print(json.dumps(sample), file=file)


def marks(case: Case) -> list[pytest.MarkDecorator]:
    ranks = pytest.mark.ranks(case.size, timeout=1 if case.kind == "hang" else 60)
    return [ranks, pytest.mark.xfail(raises=KeyError)] if case.kind == "xfail" else [ranks]


CASES = plan(int(os.environ[COUNT_VARIABLE]))


@pytest.mark.parametrize("case", [pytest.param(c, marks=marks(c), id=str(c)) for c in CASES])
def test_soak(world: World, case: Case) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if case.kind == "skip":
        pytest.skip("not today")
    if world.rank == case.rank:
        match case.kind:
            case "xfail":
                raise KeyError(world.rank)
            case "raise":
                raise ValueError(f"raised on {world.rank}")
            case "segfault":
                ctypes.string_at(0)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                os._exit(0)
            case "hang":
                time.sleep(600)
    total = torch.tensor([case.number])
    dist.all_reduce(total)
    assert total.item() == case.number * world.size
