"""Shows that a process has the recorder, and how it came to its end, unless it was killed."""

from __future__ import annotations

import atexit
import mmap
import os
import sys
from contextlib import suppress
from typing import Any

from . import import_hooks, settings

_marks: list[mmap.mmap] = []


def show(orders: settings.Orders) -> None:
    """See `processes.RollCall`."""
    with open(os.path.join(orders.folder, settings.SETTINGS), "rb") as file:
        _marks.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def show_to_the_last() -> None:
    """Python frees its modules as it ends, while torch's libraries stay."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_marks))


def report_a_crash(orders: settings.Orders) -> None:
    """A pipe hides the exit status, and an error in the log may be one that the job got over."""

    def report(error: BaseException | None) -> None:
        with suppress(OSError):
            orders.write(f"crashed-{os.getpid()}", _types_behind(error))

    def on_exit(status: object = None, /) -> None:
        if status:
            report(sys.exc_info()[1])

    def at_the_end() -> None:
        if uncaught := getattr(sys, "last_value", None):
            report(uncaught)

    def after_a_child(status: int, /, *args: Any, **kwargs: Any) -> None:
        if status and not os.path.exists(orders.path(f"crashed-{os.getpid()}")):
            report(None)

    def watch_children(module: Any) -> None:
        import_hooks.after_call(module.BaseProcess, "_bootstrap", after_a_child)

    atexit.register(at_the_end)
    import_hooks.before_call(sys, "exit", on_exit)
    import_hooks.after("multiprocessing.process", watch_children)


def _types_behind(error: BaseException | None) -> list[str]:
    """Its own, and those of the errors that led to it."""
    chain: list[BaseException] = []
    while error is not None and not any(error is each for each in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return [type(each).__name__ for each in chain]


def report_the_end(orders: settings.Orders, rank: int) -> None:
    pid = os.getpid()

    def report() -> None:
        if os.getpid() == pid:
            with suppress(OSError):
                orders.write(f"ended-{rank}", {})

    atexit.register(report)
    if "multiprocessing.util" in sys.modules:  # its forks skip `atexit`
        sys.modules["multiprocessing.util"].Finalize(None, report, exitpriority=0)
