"""Ends a process together with all that it started.

The pytest plugin and a job's keeper import this, so it needs only the standard library.
"""

import fcntl
import os
import select
import signal
import sys
from contextlib import suppress


def kill(pid: int) -> None:
    """Kill a child that is not reaped yet, and the process group that it leads, if any.

    With SIGKILL: a job may answer SIGTERM by saving a checkpoint, or by requeueing itself.
    """
    for send in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def reap(pid: int) -> int:
    """Wait for a child, and clean up after it while its id is reserved. Returns its exit code."""
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    remove_openmp_file(pid)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def end(*pids: int) -> None:
    """Kill these children and their groups, all before the first wait, and reap them."""
    for pid in pids:
        kill(pid)
    for pid in pids:
        reap(pid)


def remove_openmp_file(pid: int) -> None:
    """LLVM's and Intel's OpenMP register each process in a file that only a normal exit removes."""
    for folder in ("/dev/shm", "/tmp"):
        for name in (f"__KMP_REGISTERED_LIB_{pid}", f"__KMP_REGISTERED_LIB_{pid}_{os.getuid()}"):
            with suppress(OSError):
                os.unlink(f"{folder}/{name}")


def hold_lifeline(read_end: int) -> None:
    """Have the kernel kill this process group as soon as the pipe's other end closes.

    That takes no thread and no watchdog, works when the parent got SIGKILL, and, unlike
    PR_SET_PDEATHSIG, reaches the processes that a test started.
    """
    if sys.platform == "linux":
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
    poll = select.poll()
    poll.register(read_end)
    if poll.poll(0):  # It closed before the signal was set up.
        os._exit(1)
