"""The hooks of a session that has marked tests."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import Any

import pytest

from ..devices import placements
from ..devices.environment import Environment, describe
from ..devices.placements import Member
from ..ranks import warmup
from ..ranks.forks import imports_for_good
from ..ranks.local import LocalStarter
from ..sim.simulator import failing_on_races
from . import internals, plugin_options
from .effects import unobserved
from .ranked_test import CannotRun, RankedTest, Spec, Starter, has_ranks

RANKED = pytest.StashKey[RankedTest]()
MANY_TESTS = 20  # From here on, quicker forks pay for their preparation.


def header(described: dict[str, Any]) -> list[str]:
    devices = ", ".join(
        f"{count} x {name}" if count > 1 else name
        for name, count in Counter(described["devices"]).items()
    )
    lines = [
        f"ranks: torch {described['torch']} (git {described['git_version'][:12]}),"
        f" device {described['device']}, backend {described['backend']}, on {devices}"
    ]
    if described["simulated"]:
        lines.append("ranks: the accelerator is simulated, so this is no run on CUDA or ROCm")
    if described["standin"]:
        lines.append(f"ranks: CPU stand-ins are on: {', '.join(described['standin'])}")
    return lines


class Harness:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._described: dict[str, Any] | None = None
        self._shown = False
        self._preloaded = False
        self._many = False
        self._unusable = ""
        self._launched: Sequence[Member] = ()
        self._starter: Starter | None = None
        if config.getoption("ranks_device") in ("sim", "cuda", "rocm"):
            self.described()  # An absent device stops the run before anything is collected.

    @cached_property
    def environment(self) -> Environment:
        option = self._config.getoption
        with unobserved():
            return describe(option("ranks_device") or "auto", not option("ranks_no_standin"))

    def described(self) -> dict[str, Any]:
        if self._described is None:
            self._described = self.environment.as_json()
        return self._described

    def learn(self, described: dict[str, Any]) -> None:
        self._described = described

    def adopt(self, session: pytest.Session) -> None:
        """Get ready for the session's marked tests."""
        self._many = len(session.items) >= MANY_TESTS
        if hasattr(self._config, "workeroutput"):
            try:
                self._config.workeroutput["ranks_environment"] = self.described()
            except pytest.UsageError as error:  # xdist would show it as a crash of the worker.
                self._unusable = str(error)
                return
        self.described()
        machine = self.environment.machine
        not_probed = machine.build != "cpu" and self._config.getoption("ranks_device") == "cpu"
        if machine.gpus or not_probed or self.environment.device == "sim":
            # Once a plain test has used a GPU or run a backward pass here, forks are useless.
            session.items.sort(key=lambda item: not has_ranks(item))

    def use(self, starter: Starter, launched: Sequence[Member] = ()) -> None:
        """Have a leader or a follower start the ranks."""
        self._starter = starter
        self._config.pluginmanager.register(starter)
        if launched:
            self._launched = launched
            if self.environment.on_gpus:
                nodes = {member.node: member.machine.gpus for member in launched}
                self.described()["devices"] = [gpu for gpus in nodes.values() for gpu in gpus]
                with contextlib.suppress(placements.TooFewDevices):
                    backend = placements.place_members(launched).backend
                    self.described()["backend"] = self.environment.name_of(backend)

    def _start(self) -> Starter:
        if self._starter is None:
            if plugin_options.under_torchrun():
                raise CannotRun("-n does not work under torchrun: pass -n 0")
            if self._unusable:
                raise CannotRun(self._unusable)
            self._starter = LocalStarter(self.environment)
        if not self._preloaded:
            self._preloaded = True
            with unobserved(), imports_for_good():
                from ..releases import preload

                preload()
                if self.environment.machine.build == "cpu":  # Torch may look for GPUs in there.
                    warmup.fill_caches()
            if self._many:
                warmup.use_huge_pages()
        return self._starter

    def run_body(self, item: pytest.Function, size: int, body: Callable[[int], None]) -> None:
        __tracebackhide__ = True
        item.stash[RANKED] = RankedTest(item, self._start())
        item.stash[RANKED].run_body(Spec(size, self._config.getoption("ranks_timeout")), body)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with imports_for_good():  # This is where test files import torch.
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if isinstance(item, pytest.Function) and item.get_closest_marker("ranks"):
            item.stash[RANKED] = RankedTest(item, self._start())
            item.stash[RANKED].take_over()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:  # in each rank, too
        __tracebackhide__ = True
        with failing_on_races():
            return (yield)

    pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        test = item.stash.get(RANKED, None)
        if test is None or "runtest" not in vars(item):  # unmarked, or this is a rank
            return (yield)
        test.before_report(call)
        report = yield
        test.amend(report, call)
        if call.when == "teardown":
            del item.stash[RANKED], item.setup, item.runtest
        return report

    def _header_once(self) -> list[str]:
        if self._shown or self._described is None:
            return []
        self._shown = True
        return header(self._described)

    def pytest_report_header(self) -> list[str]:
        if "torch" in sys.modules:  # Else wait for the workers, or for a marked test.
            self.described()
        return self._header_once()

    def pytest_report_collectionfinish(self) -> list[str]:
        lines = self._header_once()
        if self._launched:
            nodes = len({member.node for member in self._launched})
            lines.append(f"ranks: torchrun launched {len(self._launched)} on {nodes} node(s)")
        return lines

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._header_once():
            terminalreporter.write_line(line)
        reports = (report for kind in terminalreporter.stats.values() for report in kind)
        used = {r.nodeid: r.ranks_backend for r in reports if getattr(r, "ranks_backend", "")}
        counts = Counter(used.values())
        if counts.keys() - {(self._described or {}).get("backend")}:
            tally = ", ".join(f"{count} over {name}" for name, count in counts.most_common())
            terminalreporter.write_line(f"ranks: tests by backend: {tally}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for name, value in (self._described or {}).items():
            text = ", ".join(value) if isinstance(value, list) else str(value)
            internals.add_junit_property(self._config, name, text)
