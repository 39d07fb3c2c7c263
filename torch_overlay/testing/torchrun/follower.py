"""Under torchrun, a rank other than 0 reports nothing itself and does what the leader says."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any, NoReturn

import pytest

from ..devices import placements
from ..devices.environment import Environment
from ..ranks.local import fork_rank
from ..ranks.protocol import Order
from ..ranks.rank import describe_exception
from ..ranks.supervisor import Supervisor
from ..session import internals
from ..session.ranked_test import Spec
from ..session.records import outcome_of
from . import links


class Follower:
    def __init__(
        self,
        environment: Environment,
        me: placements.Member,
        rank: int,
        items: Mapping[str, pytest.Item],
    ) -> None:
        self._environment = environment
        self._items = items
        self._leader = links.report_in(rank, me)
        self._order: Order | None = None  # set until the leader has had an answer to it
        self._troubles: list[str] = []

    def _listen(self) -> tuple[str, tuple[Any, ...]]:
        try:
            name, arguments = self._leader.recv()
        except (OSError, EOFError):
            self._leader_is_gone()
        if name == "exit":
            pytest.exit("rank 0 has the report", arguments[0])
        return name, arguments

    def _answer(self, answer: object) -> None:
        try:
            self._leader.send(answer)
        except OSError:
            self._leader_is_gone()

    def _leader_is_gone(self) -> NoReturn:
        pytest.exit("launched rank 0 is gone", pytest.ExitCode.INTERRUPTED)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        while True:
            name, arguments = self._listen()
            if name == "start":
                self._run(session, *arguments)
            elif name == "finish":
                self._tear_down(session, None)
                self._answer(self._troubles)
            # Anything else is for the rank of a test that we could not start.

    def _run(self, session: pytest.Session, order: Order) -> None:
        item = self._items.get(order.nodeid)
        if item is None or not item.get_closest_marker("ranks"):
            self._answer("it did not collect it. Every node needs the same files and arguments.")
            return
        self._tear_down(session, item)
        self._order = order
        # Which test comes next is not known yet, so keep all but this one's own fixtures.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)

    def _tear_down(self, session: pytest.Session, keep_for: pytest.Item | None) -> None:
        try:
            internals.tear_down(session, keep_for)
        except (Exception, pytest.fail.Exception) as error:
            self._troubles.append(f"a fixture's teardown raised {describe_exception(error)}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._order is not None:  # A skip mark or a fixture ended it before start().
            self._order = None
            self._answer(": ".join(outcome_of(report)))

    def start(
        self, item: pytest.Function, spec: Spec, into: Supervisor, cleanup: contextlib.ExitStack
    ) -> NoReturn:
        """Fork the rank and relay until the leader has done with it."""
        assert self._order is not None
        order = self._order
        if order.folder is not None and order.folder.is_here():
            internals.set_tmp_path(item, order.folder.path)
        rank = fork_rank(item, order.seat, self._environment)
        with contextlib.closing(rank):
            self._order = None
            self._answer("")
            while (message := self._listen())[0] != "close":
                name, arguments = message
                answer = getattr(rank, name)(*arguments)
                if answer is not None:
                    self._answer((time.monotonic(), answer) if name == "receive" else answer)
        pytest.skip("reported by rank 0")
