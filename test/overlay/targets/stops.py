"""Stops a real command at one of its writes."""

import errno
import itertools
import os
import signal
import sys

from torch_overlay import cli

_WRITES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.utime"}


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def stopped_at(number, fault, argv):
    """Run the command in a child that meets `fault` at that write; None if it has fewer."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return None if code == 100 else code
    seen = itertools.count(1)

    def hook(event, args):
        opens = event == "open" and args[2] & os.O_CREAT
        if (opens or event in _WRITES) and next(seen) == number:
            fault()

    code = 99  # a traceback
    try:
        sys.dont_write_bytecode = True
        sys.addaudithook(hook)
        code = cli.main(argv)
        code = 100 if next(seen) <= number else code
    finally:
        os._exit(code)
