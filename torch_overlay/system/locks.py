"""One writer at a time."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(directory: Path, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock on the directory itself: it needs no write access and leaves no file."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"waiting for another command that is using {directory}", file=sys.stderr)
            fcntl.flock(descriptor, mode)
        except OSError as error:
            # Some cluster file systems are mounted without locks.
            if not shared:
                print(
                    f"warning: cannot lock {directory} ({error.strerror}); "
                    "run one command on it at a time",
                    file=sys.stderr,
                )
        yield
    finally:
        os.close(descriptor)
