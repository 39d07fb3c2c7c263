"""Runs a command, and ends all that it started: when it exits, or when standard input closes.

It is a process of its own, so that this holds even if `compare` is killed. Launchers put their
ranks in new sessions, which a process group does not reach, so it adopts the orphans instead.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it has just ended
            if int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(folder.name))
    return found


def _end_all() -> None:
    """With SIGKILL: a job may answer SIGTERM by saving a checkpoint, or by requeueing itself."""
    while children := _children():
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_{pid}_*"):
                with suppress(OSError):  # OpenMP removes it only at a normal exit
                    file.unlink()
        for pid in children:
            os.waitpid(pid, 0)


def main() -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        job = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"OSError: cannot run {sys.argv[1]}: {error.strerror}")
        return 126
    try:
        while job.poll() is None and not select.select([0], [], [], 0.05)[0]:
            pass
    finally:
        _end_all()
    return 1 if job.returncode is None else abs(job.returncode) + 128 * (job.returncode < 0)


if __name__ == "__main__":
    sys.exit(main())
