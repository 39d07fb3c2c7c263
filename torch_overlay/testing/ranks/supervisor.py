"""Take a test's ranks through its phases in step, and stop them when one goes wrong."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait

from .protocol import Outcome, Phase, Raising, Rank, Result

# After a failure, how long the others get to fail on their own account.
GRACE = 0.25
# After a rank has lost a peer, how long that peer gets to say why it left.
ECHO_GRACE = 1.5
# After a failure, how long the ranks that are not stuck get to tear their fixtures down.
CLEANUP = 0.75
# How long a rank that has raised gets to format its report.
FORMATTING = 20.0
# How long ranks that skipped wait for the rest before leaving, which frees a blocked peer.
SKIP_PATIENCE = 1.0

STOPPING = (Outcome.FAILED, Outcome.XFAILED, Outcome.DIED)


@dataclass
class Round:
    """What the ranks did in one phase. A rank without a result was still running at the end."""

    phase: Phase
    size: int
    results: dict[int, Result] = field(default_factory=dict)
    stacks: dict[int, str] = field(default_factory=dict)
    timeout: float | None = None  # set if it ran out

    def having(self, *outcomes: Outcome) -> list[int]:
        """The ranks with one of these outcomes, earliest first."""
        ranks = [rank for rank, result in self.results.items() if result.outcome in outcomes]
        return sorted(ranks, key=lambda rank: self.results[rank].at)


class Supervisor:
    def __init__(self, size: int) -> None:
        self.ranks: list[Rank] = []
        self._idle = set(range(size))
        self.failed = False

    def run(self, phase: Phase, timeout: float) -> Round:
        """Run a phase on the ranks that are still there."""
        round_ = Round(phase, len(self.ranks))
        running, self._idle = self._idle, set()
        for index in sorted(running):
            self.ranks[index].begin(phase)
        raised: dict[int, float] = {}
        deadline = time.monotonic() + (CLEANUP if self.failed else timeout)
        while running:
            for index in sorted(running):
                self._listen(index, round_, raised)
            running -= round_.results.keys()
            now = time.monotonic()
            stopping = round_.having(*STOPPING)
            limit = deadline
            if stopping and not self.failed:
                for result in map(round_.results.__getitem__, stopping):
                    limit = min(limit, result.at + (ECHO_GRACE if result.is_echo else GRACE))
            elif not self.failed:
                self._dismiss_skippers(round_, now)
            formatting = [raised[index] + FORMATTING for index in running & raised.keys()]
            limit = max([limit, *formatting])
            if not running or now >= limit:
                break
            self._wait([self.ranks[index] for index in running], limit - now)
        if running and not round_.having(*STOPPING) and not self.failed:
            round_.timeout = timeout
            round_.stacks = {index: self.ranks[index].stack() for index in sorted(running)}
        self.failed |= bool(running or round_.having(*STOPPING))
        for index in running:
            self.ranks[index].kill()
        return round_

    def _listen(self, index: int, round_: Round, raised: dict[int, float]) -> None:
        for news in self.ranks[index].receive():
            if isinstance(news, Raising):
                raised.setdefault(index, news.at)
            elif index not in round_.results:
                round_.results[index] = replace(news, at=raised.get(index, news.at))
                if news.outcome is Outcome.DIED:
                    round_.stacks[index] = self.ranks[index].stack()
                else:
                    self._idle.add(index)

    def _dismiss_skippers(self, round_: Round, now: float) -> None:
        """A peer may be slow to reach the same skip, or be waiting in a collective for ever."""
        for index in round_.having(Outcome.SKIPPED):
            if index in self._idle and now > round_.results[index].at + SKIP_PATIENCE:
                self._idle.remove(index)
                rank = self.ranks[index]
                rank.begin(Phase.TEARDOWN)
                deadline = time.monotonic() + CLEANUP
                while not rank.receive() and (left := deadline - time.monotonic()) > 0:
                    self._wait([rank], left)
                rank.kill()

    @staticmethod
    def _wait(ranks: Sequence[Rank], seconds: float) -> None:
        fds = [fd for rank in ranks if (fd := rank.wakeup_fd()) is not None]
        # A dead rank's pipe stays open if it had forked, so even pipes are not waited on for long.
        wait(fds, min(seconds, 0.1 if len(fds) == len(ranks) else 0.005))

    def close(self) -> None:
        ranks, self.ranks, self._idle = self.ranks, [], set()
        with contextlib.ExitStack() as stack:
            for rank in ranks:
                stack.callback(rank.close)
            for rank in ranks:
                rank.kill()
