"""Under torchrun, rank 0 runs the session, and has the others fork a rank for each test."""

from __future__ import annotations

import contextlib
import itertools
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import pytest

from ..devices import placements
from ..devices.environment import Environment
from ..ranks.forks import flush_output
from ..ranks.local import fork_rank, skip_for_devices
from ..ranks.protocol import Order, Outcome, Phase, Raising, Result, Seat, SharedFolder
from ..ranks.supervisor import Supervisor
from ..session import internals
from ..session.ranked_test import JOIN_TIMEOUT, CannotRun, Spec
from . import links

# A follower only relays, so one that is silent for this long is frozen or cut off.
REPLY_TIMEOUT = 30.0


class RemoteRank:
    """The rank that a follower has forked. The follower runs each method on its ForkedRank."""

    def __init__(self, launched_rank: int, connection: Connection) -> None:
        self.launched_rank = launched_rank
        self._connection = connection
        self.lost = False

    def tell(self, name: str, *arguments: object) -> None:
        try:
            self._connection.send((name, arguments))
        except OSError:
            self._lose()

    def reply(self, timeout: float = REPLY_TIMEOUT) -> Any:
        """The follower's next answer, or None once it is lost."""
        with contextlib.suppress(OSError, EOFError):
            if self._connection.poll(timeout):
                return self._connection.recv()
        self._lose()
        return None

    def _lose(self) -> None:
        self.lost = True
        self._connection.close()

    def _ask(self, name: str) -> Any:
        self.tell(name)
        return self.reply()

    def begin(self, phase: Phase) -> None:
        self.tell("begin", phase)

    def receive(self) -> list[Raising | Result]:
        answer = self._ask("receive")
        if answer is None:
            cause = f"was lost: the pytest of launched rank {self.launched_rank} stopped answering"
            return [Result(Outcome.DIED, cause)]
        their_now, news = answer
        offset = time.monotonic() - their_now  # Each machine has a clock of its own.
        return [replace(each, at=each.at + offset) for each in news]

    def wakeup_fd(self) -> None:
        return None

    def stack(self) -> str:
        return self._ask("stack") or ""

    def output(self) -> dict[str, str]:
        return self._ask("output") or {}

    def kill(self) -> None:
        self.tell("kill")

    def close(self) -> None:
        self.tell("close")


class Leader:
    def __init__(self, environment: Environment, me: placements.Member, size: int) -> None:
        self._environment = environment
        self._meeting, found = links.gather(size)
        self._followers = {rank: RemoteRank(rank, found[rank][0]) for rank in sorted(found)}
        self.members = [me, *(found[rank][1] for rank in sorted(found))]
        self._numbers = itertools.count()
        self._session: pytest.Session | None = None
        self._troubles: list[str] = []

    def check_members(self) -> None:
        for rank, member in enumerate(self.members):
            if member.device != self._environment.device:
                raise pytest.UsageError(
                    f"launched rank 0 would run on {self._environment.device} and rank {rank} on"
                    f" {member.device}: pass the same --device on every node"
                )

    def start(
        self, item: pytest.Function, spec: Spec, into: Supervisor, cleanup: contextlib.ExitStack
    ) -> None:
        try:
            chosen = placements.choose_members(self.members, spec.size)
            placement = placements.place_members([self.members[rank] for rank in chosen])
        except placements.TooFewDevices as error:
            skip_for_devices(item, str(error))
        store = f"{self._meeting.prefix}/test/{next(self._numbers)}"
        seats = [
            Seat(
                rank,
                spec.size,
                placement.backend,
                gpu,
                spec.timeout,
                store,
                True,
                placement.is_shared,
            )
            for rank, gpu in enumerate(placement.gpus)
        ]
        cleanup.callback(self._stop_if_any_is_lost, item.session)
        into.ranks.append(fork_rank(item, seats[0], self._environment))
        tmp_path = internals.get_tmp_path(item)
        folder = SharedFolder.of(tmp_path) if tmp_path else None
        remotes = [self._followers[rank] for rank in chosen[1:]]
        for remote, seat in zip(remotes, seats[1:], strict=True):
            remote.tell("start", Order(item.nodeid, seat, folder))
        into.ranks.extend(remotes)
        refusals = [
            f"launched rank {remote.launched_rank} could not start the test: {refusal}"
            for remote in remotes
            if (refusal := remote.reply(max(JOIN_TIMEOUT, spec.timeout)))
        ]
        if refusals:
            raise CannotRun("\n".join(refusals))

    def _stop_if_any_is_lost(self, session: pytest.Session) -> None:
        for rank, follower in self._followers.items():
            if follower.lost:
                session.shouldfail = f"launched rank {rank} is gone"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session = session
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            return  # Ctrl-C may have cut a conversation in half, and must not wait for fixtures.
        for follower in self._followers.values():
            follower.tell("finish")
        for rank, follower in self._followers.items():
            troubles = follower.reply(JOIN_TIMEOUT)
            troubles = ["it ended early"] if troubles is None else troubles
            self._troubles += [f"launched rank {rank}: {trouble}" for trouble in troubles]
        if self._troubles and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for trouble in self._troubles:
            terminalreporter.write_line(f"ERROR on {trouble}", red=True)

    def pytest_unconfigure(self) -> None:
        """Last of all, for torchrun kills us as soon as a follower exits with a failure."""
        flush_output()
        status = self._session.exitstatus if self._session else pytest.ExitCode.INTERNAL_ERROR
        for follower in self._followers.values():
            follower.tell("exit", int(status))
