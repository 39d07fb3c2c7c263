"""Hands this process over to a user's command, and deals with the signals meant for either."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NoReturn

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """This leaves signals, the terminal and the exit status to the command."""
    sys.stdout.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], list(command), variables)


def wait_for(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Where there is work to do afterwards. Returns the exit status, or minus the signal."""
    sys.stdout.flush()
    child = subprocess.Popen(command, env=variables, close_fds=False)

    def pass_on(number: int, frame: object) -> None:
        if number in _PASSED_ON or not os.isatty(0):  # a terminal tells the child itself
            child.send_signal(number)

    for number in (*_PASSED_ON, *_FROM_THE_KEYBOARD):
        signal.signal(number, pass_on)
    return child.wait()


def end_alike(status: int) -> int:
    """Die of the signal that the command died of, if any."""
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


@contextmanager
def ending_in_order() -> Iterator[None]:
    """SIGTERM and SIGHUP then stop child processes and remove files, as Ctrl-C does."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
                previous = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, previous)
        yield
