"""Have PyTorch's base classes use our ranks where they would spawn their own processes.

The rest of their protocol stays: ``setUp`` and ``tearDown`` run in pytest's process, and each rank
makes an instance of its own and joins the group as the class has it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import types
import unittest
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from ..ranks.forks import store_path
from ..session.failures import RankCrashed

Body = Callable[[int], None]  # what a rank does, given its number
RunRanks = Callable[[int, Body], None]
_PATIENCE_OF_A_SKIP = timedelta(seconds=10)


def continuous_class(common: Any) -> Any:
    """Torch 2.8 has it under another spelling. Before that, a script had to launch its ranks."""
    names = ("MultiProcContinuousTest", "MultiProcContinousTest")
    classes = (getattr(common, name, None) for name in names)
    return next((each for each in classes if hasattr(each, "_worker_run_main_wait")), None)


def take_over(common: Any, run_ranks: RunRanks) -> tuple[type, ...]:
    """``common`` is the module ``common_distributed``. Returns the classes that have ranks."""
    for name in ("MultiProcessTestCase", "MultiThreadedTestCase"):
        if hasattr(common, name):  # pytest makes one for this method, which old releases look up.
            getattr(common, name).runTest = None
    _take_over_spawning(common.MultiProcessTestCase, run_ranks)
    if continuous := continuous_class(common):
        _take_over_continuous(continuous, run_ranks)
    return tuple(filter(None, (common.MultiProcessTestCase, continuous)))


def _take_over_spawning(base: Any, run_ranks: RunRanks) -> None:
    def start_processes(self: Any, proc: Any) -> None:
        self.processes = []

    def run_test(self: Any, test_name: str, parent_pipe: Any) -> None:
        __tracebackhide__ = True
        _meet_before_a_skip_disconnects()
        getattr(self, test_name)()

    def join_processes(self: Any, test: Any) -> None:
        __tracebackhide__ = True
        expected = getattr(self, "special_return_code_checks", {}).get(test, 0)
        options = {"fake_pg": True} if getattr(self, "fake_pg", False) else {}

        def body(rank: int) -> None:
            __tracebackhide__ = True
            try:
                type(self)._run(rank, self._current_test_name(), self.file_name, None, **options)
            except SystemExit as leaving:
                if (leaving.code or 0) != expected:
                    raise

        with contextlib.ExitStack() as stack:
            stack.callback(_remove, self.file_name)
            if test in getattr(self, "skip_return_code_checks", ()) or expected:
                stack.enter_context(contextlib.suppress(RankCrashed))
            run_ranks(int(self.world_size), body)

    base._start_processes, base._join_processes = start_processes, join_processes
    base.run_test = run_test


def _meet_before_a_skip_disconnects() -> None:
    """``with_comms`` destroys the group as a test skips, while a peer may still be connecting."""
    import torch.distributed as dist

    destroy = dist.destroy_process_group

    @functools.wraps(destroy)
    def meet_and_destroy(*args: Any, **kwargs: Any) -> None:
        is_skipping = isinstance(sys.exc_info()[1], unittest.SkipTest)
        if is_skipping and dist.is_initialized() and dist.get_backend() != "fake":
            store = dist.distributed_c10d._get_default_store()
            keys = [f"skipping/{rank}" for rank in range(dist.get_world_size())]
            with contextlib.suppress(RuntimeError):  # A peer that does not skip is reported later.
                store.set(keys[dist.get_rank()], "yes")
                store.wait(keys, _PATIENCE_OF_A_SKIP)
        destroy(*args, **kwargs)

    dist.destroy_process_group = meet_and_destroy


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


def _take_over_continuous(base: Any, run_ranks: RunRanks) -> None:
    def spawn_processes(cls: Any, world_size: int) -> None:
        cls.processes, cls.task_queues, cls.completion_queues, cls.rdvz_file = [], [], [], ""

    def on_fresh_ranks(case: Any) -> None:
        __tracebackhide__ = True
        cls, size = type(case), int(case.world_size)

        def body(rank: int) -> None:
            __tracebackhide__ = True
            cls.rank, cls.world_size = rank, size
            cls._init_pg(rank, size, path)
            cls._run_test_given_id(case.id())

        with store_path() as path:
            run_ranks(size, body)

    def wrap(self: Any, test: Callable[[], None]) -> Any:
        @functools.wraps(test)
        def wrapper(case: Any) -> None:
            __tracebackhide__ = True
            if case.rank == case.MAIN_PROCESS_RANK:
                on_fresh_ranks(case)
            else:
                test()

        return types.MethodType(wrapper, self)

    base._spawn_processes, base._worker_run_main_wait = classmethod(spawn_processes), wrap


def order_threaded_collectives(synchronize: Callable[[], None]) -> None:
    """One thread copies for all, on its own stream, which the others know nothing of."""
    from torch.testing._internal.distributed.multi_threaded_pg import Collective

    join = Collective.join

    def ordered(*args: Any, **kwargs: Any) -> Any:
        synchronize()
        try:
            return join(*args, **kwargs)
        finally:
            synchronize()

    Collective.join = ordered
