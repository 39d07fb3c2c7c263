"""Book GPUs among the workers of one ``pytest -n`` run, or the runs that share a pool."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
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
def lease(pool: str, total: int, count: int, depth: int = 1) -> Iterator[list[int]]:
    """Wait for a place on ``count`` of the pool's ``total`` GPUs, and hold them.

    Each GPU has ``depth`` places, and an idle GPU is taken before one that has to be shared.
    Only the worker at the turnstile gathers places. So two never each hold half of what they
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
                for place, gpu in itertools.product(range(depth), range(total)):
                    if len(held) == count or gpu in held:
                        continue
                    if claim := _claim(f"{pool}/{gpu}/{place}"):
                        claims.enter_context(claim)
                        held.append(gpu)
                if len(held) == count:
                    break
                time.sleep(POLL)
        yield sorted(held)
