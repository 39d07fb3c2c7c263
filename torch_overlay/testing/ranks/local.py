"""Start ranks on this machine."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import pytest

from ..devices import fork_safety, placements
from ..devices.environment import Environment
from ..devices.leases import lease
from ..session.ranked_test import BACKEND, OWN_GROUP, CannotRun, Spec
from .forks import store_path
from .process import ForkedRank
from .protocol import Seat
from .rank import RankMain
from .supervisor import Supervisor


class LocalStarter:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def start(
        self, item: pytest.Function, spec: Spec, into: Supervisor, cleanup: contextlib.ExitStack
    ) -> None:
        if self._environment.device == "sim":
            placement = placements.simulated(spec.size)
        else:
            placement = self._book(item, spec.size, cleanup)
        store = cleanup.enter_context(store_path())
        for rank, gpu in enumerate(placement.gpus):
            seat = Seat(rank, spec.size, placement.backend, gpu, spec.timeout, store)
            seat = replace(seat, is_shared=placement.is_shared)
            into.ranks.append(fork_rank(item, seat, self._environment))

    def _book(
        self, item: pytest.Item, size: int, cleanup: contextlib.ExitStack
    ) -> placements.Placement:
        machine = self._environment.machine
        try:
            count = placements.gpus_needed(self._environment.device, machine, size)
        except placements.TooFewDevices as error:
            skip_for_devices(item, str(error))
        if count and OWN_GROUP in item.stash:  # Such a test picks GPUs by their numbers.
            count = len(machine.gpus)
        booked: Sequence[int] = range(count)
        worker = getattr(item.config, "workerinput", {})
        pool = item.config.getoption("ranks_pool") or worker.get("testrunuid")
        if count and pool:
            depth = placements.tests_per_gpu(machine.free_memory)
            booked = cleanup.enter_context(lease(pool, len(machine.gpus), count, depth))
        return placements.place(machine, size, booked)


def skip_for_devices(item: pytest.Item, reason: str) -> NoReturn:
    if item.config.getoption("ranks_require_devices"):
        raise CannotRun(f"--require-devices: {reason}")
    raise pytest.skip.Exception(reason, _use_item_location=True)


def fork_rank(item: pytest.Function, seat: Seat, environment: Environment) -> ForkedRank:
    import torch

    if environment.on_gpus:
        fork_safety.note(f"setting up {item.nodeid}")
        if torch.cuda.is_initialized():
            raise CannotRun(fork_safety.explanation())
    item.stash[BACKEND] = environment.name_of(seat.backend)
    main = RankMain(item, seat, environment)
    return ForkedRank(main, capture=item.config.getoption("capture", "no") != "no")
