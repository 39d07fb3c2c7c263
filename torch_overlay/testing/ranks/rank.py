"""The life of a rank: join the group, then run each phase of one test when told to."""

from __future__ import annotations

import contextlib
import functools
import os
import traceback
import unittest
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

import pytest

from torch_overlay.system import process_trees

from ..devices import rank_device, shared_gpu
from ..devices.environment import Environment
from ..session import internals
from ..session.effects import Recorder
from ..session.ranked_test import BODY, OWN_GROUP
from ..sim import simulator
from ..torchrun import links
from ..world import WORLD, World
from . import skip_codes
from .forks import LOOPBACK, flush_output
from .protocol import Outcome, Phase, Raising, Result, Seat

# The supervisor must time out before the group does, for only it can show every stack.
GROUP_TIMEOUT_MARGIN = 600.0


class RankMain:
    def __init__(self, item: pytest.Function, seat: Seat, environment: Environment) -> None:
        self._item = item
        self._seat = seat
        self._environment = environment
        self._answered = False

    def __call__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid = os.getpid()
        internals.detach_from_parent(self._item)
        self._item.config.pluginmanager.register(self)
        self._recorder = Recorder(self._item)
        steps = {
            Phase.JOIN: self._join,
            Phase.SETUP: self._item.setup,
            Phase.CALL: self._call,
            Phase.TEARDOWN: self._teardown,
        }
        # The rank stays until it is killed, so its peers never find a connection closed.
        with contextlib.suppress(EOFError):
            while True:
                phase = connection.recv()
                self._answered = False
                when = "setup" if phase is Phase.JOIN else phase.value
                self._conclude(pytest.CallInfo.from_call(steps[phase], when))  # type: ignore[arg-type]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Only subtests are logged from inside a test. After one fails, ranks are out of step."""
        if report.failed and not self._answered:
            self._answer(Outcome.FAILED, internals.crash_message(report), report)

    def _conclude(self, call: pytest.CallInfo[Any]) -> None:
        if self._answered:
            return
        if call.excinfo is not None:
            self._send(Raising())
        # For a TestCase, this is what fills in call.excinfo.
        report = self._item.ihook.pytest_runtest_makereport(item=self._item, call=call)
        if call.excinfo is None:
            self._answer(Outcome.PASSED, "", report)
        elif report.skipped and not hasattr(report, "wasxfail"):
            self._answer(Outcome.SKIPPED, str(call.excinfo.value), report)
        else:
            outcome = Outcome.XFAILED if report.skipped else Outcome.FAILED
            self._answer(outcome, describe_exception(call.excinfo.value), report)

    def _answer(self, outcome: Outcome, message: str, report: pytest.TestReport) -> None:
        self._answered = True
        data = internals.serialise(report)
        self._send(Result(outcome, message, data, self._recorder.take()))

    def _send(self, message: Raising | Result) -> None:
        if os.getpid() != self._pid:  # The test forked, and its child came back here.
            os._exit(0)
        flush_output()
        self._connection.send(message)

    def _join(self) -> None:
        import torch
        import torch.distributed as dist

        from ..standins import standin

        seat = self._seat
        timeout = timedelta(seconds=seat.timeout + GROUP_TIMEOUT_MARGIN)
        # OpenMP's threads do not survive a fork, and ranks would fight over the cores anyway.
        torch.set_num_threads(1)
        process_trees.remove_openmp_file(os.getpid())  # Now, in case pytest is killed and cannot.
        if not seat.launched or links.on_loopback():
            os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", LOOPBACK)
        has_own_group = OWN_GROUP in self._item.stash
        count = None if has_own_group else seat.size
        device = self._device = rank_device.take(self._environment.device, seat.gpu, count)
        if self._environment.standin:
            standin.install(device.type)
        if has_own_group:
            return
        if seat.launched:
            address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            store = dist.PrefixStore(seat.store, dist.TCPStore(address, port, timeout=timeout))
        else:
            os.environ["LOCAL_RANK"] = str(seat.rank if seat.gpu is None else seat.gpu)
            os.environ["LOCAL_WORLD_SIZE"] = str(seat.size)
            store = dist.FileStore(seat.store, seat.size)
        os.environ.update(RANK=str(seat.rank), WORLD_SIZE=str(seat.size))
        backend = seat.backend
        if seat.is_shared:
            backend = shared_gpu.GLOO_EVERYWHERE
            shared_gpu.gather_eagerly("CUDA")
        dist.init_process_group(
            backend, store=store, rank=seat.rank, world_size=seat.size, timeout=timeout
        )
        rank_device.start_communicator(device)
        world = self._item.stash[WORLD] = World(seat.rank, seat.size, device)
        case = self._item.instance
        if isinstance(case, unittest.TestCase) and not hasattr(case, "world"):
            case.world = world  # type: ignore[attr-defined]

    def _call(self) -> None:
        __tracebackhide__ = True
        item = self._item
        with skip_codes.as_skips():
            if BODY in item.stash:
                with simulator.failing_on_races():
                    item.stash[BODY](self._seat.rank)
            else:
                if isinstance(item.instance, unittest.TestCase):
                    item.obj = self._reporting_before_teardown(item.obj)
                item.ihook.pytest_runtest_call(item=item)
        rank_device.finish_work(
            self._device
        )  # A kernel's error belongs to the test that launched it.

    def _reporting_before_teardown(self, method: Callable[[], object]) -> Callable[[], object]:
        """unittest holds a failure back until tearDown is done, which may wait for a peer."""
        expects_failure = any(
            getattr(owner, "__unittest_expecting_failure__", False)
            for owner in (method, self._item.instance)
        )
        if expects_failure or internals.is_async(method):
            return method

        @functools.wraps(method)
        def wrapper() -> object:
            call = pytest.CallInfo.from_call(skip_codes.as_skips()(method), "call")
            if call.excinfo is None:
                return call.result
            if not call.excinfo.errisinstance((unittest.SkipTest, pytest.skip.Exception)):
                self._conclude(call)
            raise call.excinfo.value

        return wrapper

    def _teardown(self) -> None:
        with simulator.failing_on_races():
            internals.tear_down(self._item.session)
        if self._seat.backend == "nccl":
            import torch.distributed as dist

            if dist.is_initialized():
                dist.destroy_process_group()  # Frees NCCL's files in /dev/shm.


def describe_exception(error: BaseException) -> str:
    """Give "Type: message", with no source lines, for the members of a group too."""
    if isinstance(error, pytest.FixtureLookupError):
        return f"FixtureLookupError: {error.formatrepr().errorstring.splitlines()[0]}"
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = traceback.format_exception_only(error)[-1].strip()
    members = getattr(error, "exceptions", ())
    return "\n".join([text, *map(describe_exception, members if type(members) is tuple else ())])
