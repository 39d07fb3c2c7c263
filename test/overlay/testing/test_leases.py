"""Leases among real processes, on a described pool of eight GPUs."""

import contextlib
import subprocess
import sys
import uuid
from multiprocessing.connection import wait

import pytest

from torch_overlay.testing.devices.leases import lease

from .project import ROOT

WORKER = """
import sys
from torch_overlay.testing.devices.leases import lease
print("asking", flush=True)
with lease(sys.argv[1], 8, int(sys.argv[2])) as gpus:
    print(*gpus, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def worker():
    """Call with a count to start a worker that holds that many GPUs until its input closes."""
    pool = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:

        def start(count):
            command = [sys.executable, "-c", WORKER, pool, str(count)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline() == b"asking\n"
            return process

        yield start


def granted(process, seconds=60):
    if not wait([process.stdout], seconds):
        return None
    return [int(gpu) for gpu in process.stdout.readline().split()]


def test_four_pairs_fill_the_machine_and_a_dead_workers_pair_goes_to_the_fifth(worker):
    workers = [worker(2) for _ in range(4)]
    pairs = [granted(each) for each in workers]
    assert sorted(gpu for pair in pairs for gpu in pair) == list(range(8))
    fifth = worker(2)
    assert granted(fifth, seconds=0.3) is None
    workers[2].kill()
    assert granted(fifth) == pairs[2]


def test_two_large_requests_do_not_deadlock(worker):
    small = worker(4)
    assert granted(small) == [0, 1, 2, 3]
    waiting = {each.stdout: each for each in (worker(8), worker(8))}
    small.stdin.close()
    while waiting:
        (ready,) = wait(list(waiting), 60)
        assert granted(waiting[ready]) == list(range(8))
        waiting.pop(ready).stdin.close()


def test_a_lease_ends_with_its_block_and_pools_are_apart():
    pool = uuid.uuid4().hex
    with lease(pool, 4, 2) as first, lease(f"other {pool}", 4, 2) as elsewhere:
        assert first == elsewhere == [0, 1]
    with lease(pool, 4, 2) as again:
        assert again == [0, 1]


def test_more_than_the_pool_is_refused_rather_than_awaited():
    with pytest.raises(ValueError, match="3 of 2"), lease("pool", 2, 3):
        pass


def test_tests_share_gpus_but_take_idle_ones_first():
    pool = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(lease(pool, 2, count, depth=2)) for count in (1, 1, 2)]
    assert held == [[0], [1], [0, 1]]
