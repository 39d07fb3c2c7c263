"""Shows that a process has the recorder, and that a rank came to its end without being killed."""

from __future__ import annotations

import atexit
import mmap
import os
import sys
from contextlib import suppress

from . import settings

_marks: list[mmap.mmap] = []


def show(orders: settings.Orders) -> None:
    """See `processes.RollCall`."""
    with open(os.path.join(orders.folder, settings.SETTINGS), "rb") as file:
        _marks.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def show_to_the_last() -> None:
    """Python frees its modules as it ends, while torch's libraries stay."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_marks))


def report_the_end(orders: settings.Orders, rank: int) -> None:
    pid = os.getpid()

    def report() -> None:
        if os.getpid() == pid:
            with suppress(OSError):
                orders.write(f"ended-{rank}", {})

    atexit.register(report)
    if "multiprocessing.util" in sys.modules:  # its forks skip `atexit`
        sys.modules["multiprocessing.util"].Finalize(None, report, exitpriority=0)
