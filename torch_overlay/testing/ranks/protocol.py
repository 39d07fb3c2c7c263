"""What ranks and the process that supervises them say to each other."""

from __future__ import annotations

import enum
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

# How gloo and NCCL say that a peer has gone.
PEER_GONE = re.compile(
    r"(?s)\w*(?:Runtime|Dist\w*)Error: .*(?:Connection (?:closed|reset) by peer|Read error \["
    r"|Broken pipe|Socket (?:unexpectedly )?closed|remote process exited|connectFullMesh)"
)


class Phase(enum.Enum):
    """No rank starts a phase until all have finished the one before."""

    JOIN = "join"
    SETUP = "setup"
    CALL = "call"
    TEARDOWN = "teardown"


class Outcome(enum.Enum):
    PASSED = "passed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    FAILED = "failed"
    DIED = "died"


@dataclass(frozen=True)
class Seat:
    """All that one rank needs to join its test's process group."""

    rank: int
    size: int
    backend: str
    gpu: int | None
    timeout: float
    store: str  # the path of a file store, or a key prefix in the launcher's store
    launched: bool = False
    is_shared: bool = False  # some of the test's ranks have the same GPU


@dataclass(frozen=True)
class SharedFolder:
    """The leader's ``tmp_path``, with enough to tell it from a namesake on another machine."""

    path: Path
    identity: tuple[int, int]

    @classmethod
    def of(cls, path: Path) -> SharedFolder:
        status = path.stat()
        return cls(path, (status.st_ino, status.st_mtime_ns))

    def is_here(self) -> bool:
        try:
            return self == self.of(self.path)
        except OSError:
            return False


@dataclass(frozen=True)
class Order:
    """Asks a process that torchrun launched to fork one rank of a test."""

    nodeid: str
    seat: Seat
    folder: SharedFolder | None


@dataclass(frozen=True)
class Raising:
    """Sent at once on an exception, ahead of its Result, which takes a while to format."""

    at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Result:
    """How a phase ended on one rank."""

    outcome: Outcome
    message: str = ""  # "ExceptionType: text", or the reason for a skip
    report: dict[str, Any] | None = None  # the rank's own TestReport, serialised
    effects: dict[str, Any] = field(default_factory=dict)  # see effects.py
    at: float = field(default_factory=time.monotonic)

    @property
    def is_echo(self) -> bool:
        """Whether this is only the effect of something that happened on another rank."""
        return bool(PEER_GONE.match(self.message))


class Rank(Protocol):
    """A running rank, on this machine or another."""

    def begin(self, phase: Phase) -> None: ...

    def receive(self) -> list[Raising | Result]:
        """Return what the rank has said since the last call, without waiting for more."""

    def wakeup_fd(self) -> int | None:
        """A descriptor that turns readable when there is news, or None if one must poll."""

    def stack(self) -> str: ...

    def output(self) -> dict[str, str]:
        """What it wrote to "stdout" and "stderr" since the last call."""

    def kill(self) -> None: ...

    def close(self) -> None:
        """Kill the rank, wait for it and free everything."""
