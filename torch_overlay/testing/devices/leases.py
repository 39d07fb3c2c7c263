"""Book GPUs among the workers of one ``pytest -n`` run, or the runs that share a pool."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import socket
import time
from collections.abc import Iterator

POLL = 0.02


def _claim(name: str) -> socket.socket | None:
    """Bind a name in Linux's abstract namespace: no file, and freed when its holders die."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0torch-overlay/{hashlib.sha256(os.fsencode(name)).hexdigest()}")
    except OSError as error:
        claim.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return claim


@contextlib.contextmanager
def lease(pool: str, total: int, count: int) -> Iterator[list[int]]:
    """Wait for ``count`` of the pool's ``total`` GPUs, and hold them.

    Only the worker at the turnstile gathers GPUs. So two never each hold half of what they
    need, and a stream of small tests cannot starve a large one that has reached it.
    """
    if count > total:
        raise ValueError(f"cannot lease {count} of {total} GPUs")
    held: list[int] = []
    with contextlib.ExitStack() as claims:
        while (turnstile := _claim(f"{pool}/turnstile")) is None:
            time.sleep(POLL)
        with turnstile:
            while True:
                for gpu in range(total):
                    if len(held) < count and (claim := _claim(f"{pool}/{gpu}")):
                        claims.enter_context(claim)
                        held.append(gpu)
                if len(held) == count:
                    break
                time.sleep(POLL)
        yield sorted(held)
