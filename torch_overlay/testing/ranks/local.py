"""Start ranks on this machine."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import NoReturn

import pytest

from ..devices import seating
from ..devices.environment import GPU_IN_USE, Environment
from ..devices.leases import lease
from ..session.ranked_test import CannotRun, Spec
from .process import ForkedRank, nameless_file
from .protocol import Seat
from .rank import RankMain
from .supervisor import Supervisor


class LocalStarter:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def start(
        self, item: pytest.Function, spec: Spec, into: Supervisor, cleanup: contextlib.ExitStack
    ) -> None:
        machine = self._environment.machine
        try:
            count = seating.gpus_needed(self._environment.device, machine, spec.size)
        except seating.TooFewDevices as error:
            skip_for_devices(item, str(error))
        booked: Sequence[int] = range(count)
        worker = getattr(item.config, "workerinput", None)
        if count and worker:
            booked = cleanup.enter_context(lease(worker["testrunuid"], len(machine.gpus), count))
        placement = seating.place(machine, spec.size, booked)
        store = cleanup.enter_context(_store_path())
        for rank, gpu in enumerate(placement.gpus):
            seat = Seat(rank, spec.size, placement.backend, gpu, spec.timeout, store)
            into.ranks.append(fork_rank(item, seat, self._environment))


def skip_for_devices(item: pytest.Item, reason: str) -> NoReturn:
    if item.config.getoption("ranks_require_devices"):
        raise CannotRun(f"--require-devices: {reason}")
    raise pytest.skip.Exception(reason, _use_item_location=True)


def fork_rank(item: pytest.Function, seat: Seat, environment: Environment) -> ForkedRank:
    import torch

    if seat.gpu is not None and torch.cuda.is_initialized():
        raise CannotRun(GPU_IN_USE)
    main = RankMain(item, seat, use_standin=bool(environment.standin))
    return ForkedRank(main, capture=item.config.getoption("capture", "no") != "no")


@contextlib.contextmanager
def _store_path() -> Iterator[str]:
    if os.path.isdir("/proc/self/fd"):
        with nameless_file() as file:
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield os.path.join(folder, "store")
