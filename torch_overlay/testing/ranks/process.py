"""One forked rank, as its parent sees it. Its files have no names, so none can be left behind."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import random
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import ClassVar

from torch_overlay.system import process_trees

from .forks import fork, nameless_file
from .protocol import Outcome, Phase, Raising, Result

# Schedulers and users' handlers claim SIGUSR1 and SIGUSR2.
STACK_SIGNAL = signal.SIGRTMIN + 7 if sys.platform == "linux" else signal.SIGUSR2
STACK_WAIT = 2.0


class _Log:
    """A file that a rank writes and its parent reads piece by piece."""

    def __init__(self) -> None:
        self.file = nameless_file()
        self._offset = 0

    def read(self) -> str:
        fd = self.file.fileno()
        data = os.pread(fd, max(0, os.fstat(fd).st_size - self._offset), self._offset)
        self._offset += len(data)
        return data.decode(errors="replace")


class ForkedRank:
    # A child must close the parent's ends of every rank's pipes, or they would never read EOF.
    _open: ClassVar[set[ForkedRank]] = set()

    def __init__(self, main: Callable[[Connection], None], capture: bool) -> None:
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        self._stacks = _Log()
        self._logs = {"stdout": _Log(), "stderr": _Log()} if capture else {}
        self._gone = False
        self._open.add(self)
        seeded = random.getstate()

        def child() -> None:
            random.setstate(seeded)  # Python seeds it anew in a fork, unlike torch and NumPy.
            gc.freeze()  # A collection would otherwise copy every page of the parent's heap.
            os.setpgid(0, 0)
            for rank in self._open:
                rank._close_pipes()
            self._open.clear()
            process_trees.hold_lifeline(lifeline)
            _take_turns()
            self._redirect()
            main(theirs)

        try:
            self._pid = fork(child)
        except OSError:
            self._free()
            raise
        finally:
            theirs.close()
            os.close(lifeline)
        with contextlib.suppress(OSError):  # Both sides do it, so that neither has to be first.
            os.setpgid(self._pid, self._pid)

    def _redirect(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        for fd, (name, log) in enumerate(self._logs.items(), start=1):
            os.dup2(log.file.fileno(), fd)
            # Logging handlers hold on to pytest's capture file, so that has to move as well.
            stream = getattr(sys, name)
            with contextlib.suppress(AttributeError, OSError, ValueError):
                os.dup2(fd, stream.fileno())
            stream = os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)
            stream.reconfigure(write_through=True)
            setattr(sys, name, stream)
        faulthandler.enable(self._stacks.file)
        faulthandler.register(STACK_SIGNAL, self._stacks.file)

    def begin(self, phase: Phase) -> None:
        with contextlib.suppress(OSError):  # receive() reports its death.
            self._connection.send(phase)

    def wakeup_fd(self) -> int | None:
        return self._connection.fileno()

    def receive(self) -> list[Raising | Result]:
        if self._gone:
            return []
        # Asked first, so that its last words are read. WNOWAIT keeps its group id reserved.
        ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        news: list[Raising | Result] = []
        with contextlib.suppress(EOFError, OSError):
            while self._connection.poll():
                news.append(self._connection.recv())
        if ended is not None:
            self._gone = True
            news.append(Result(Outcome.DIED, _cause_of_death(ended)))
        return news

    def stack(self) -> str:
        """Every thread's Python stack: now, or at the time of a crash."""
        if self._gone:
            return self._stacks.read()
        os.kill(self._pid, STACK_SIGNAL)
        text = ""
        deadline = time.monotonic() + STACK_WAIT
        while time.monotonic() < deadline:
            time.sleep(0.02)
            more = self._stacks.read()
            if text.endswith("\n") and not more:
                break
            text += more
        return text

    def output(self) -> dict[str, str]:
        return {name: log.read() for name, log in self._logs.items()}

    def kill(self) -> None:
        process_trees.kill(self._pid)

    def close(self) -> None:
        process_trees.end(self._pid)
        self._free()

    def _close_pipes(self) -> None:
        self._connection.close()
        os.close(self._lifeline)

    def _free(self) -> None:
        self._open.discard(self)
        self._close_pipes()
        for log in (self._stacks, *self._logs.values()):
            log.file.close()


def _take_turns() -> None:
    """gloo's thread spins while another holds its lock, so it should not preempt that one."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _cause_of_death(status: os.waitid_result) -> str:
    number = status.si_status
    if status.si_code == os.CLD_EXITED:
        return f"exited with code {number}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(number, 'a signal')} (signal {number})"
