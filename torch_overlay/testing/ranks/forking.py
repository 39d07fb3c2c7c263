"""Fork a child that never returns into pytest, and that dies with its parent."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import select
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()


@contextlib.contextmanager
def imports_for_good() -> Iterator[None]:
    """Keep the collector off torch's modules: it would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


def fork(child: Callable[[], None]) -> int:
    """Run ``child`` in a new process and return its id."""
    flush_output()
    with warnings.catch_warnings():
        # Python 3.12 warns about any thread, such as the idle pool of numpy's BLAS.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        child()
        code = 0
    except BaseException:
        traceback.print_exc()
        flush_output()
    finally:
        os._exit(code)


def remove_openmp_file(pid: int) -> None:
    """LLVM's and Intel's OpenMP register each process in a file that only a normal exit removes."""
    for folder in ("/dev/shm", "/tmp"):
        for name in (f"__KMP_REGISTERED_LIB_{pid}", f"__KMP_REGISTERED_LIB_{pid}_{os.getuid()}"):
            with contextlib.suppress(OSError):
                os.unlink(f"{folder}/{name}")


def reap(pid: int) -> int:
    """Wait for a child, and clean up after it while its id is reserved. Returns its exit code."""
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    remove_openmp_file(pid)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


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
