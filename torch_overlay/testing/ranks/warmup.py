"""Do once, before forking, what would otherwise cost time in every rank."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import sys
import traceback
from pathlib import Path

_HEAP = re.compile(rb"(?m)^(\w+)-(\w+) rw-p \w+ 00:00 0 *(?:\[heap\])?$")
_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25


def fill_caches() -> None:
    """Torch sets these up on first use. Nothing here draws a random number or starts a thread."""
    import torch

    traceback.format_stack()  # torch.manual_seed does, which reads the source of every frame.
    with contextlib.suppress(ImportError):
        from torch._subclasses.fake_tensor import FakeTensorMode  # as DTensor's operations use it

        with FakeTensorMode():
            fake = torch.empty_strided((2,), (1,), device="cpu")
            fake.add_(fake.detach().clone(), alpha=2)


@functools.cache  # A fork has them already.
def use_huge_pages() -> None:
    """Gather this process's heap into huge pages, which a fork copies and frees much faster.

    It takes about half a second, and does nothing before Linux 6.1.
    """
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    with contextlib.suppress(OSError):
        for start, end in _HEAP.findall(Path("/proc/self/maps").read_bytes()):
            first = -(-int(start, 16) // _HUGE_PAGE) * _HUGE_PAGE
            for page in range(first, int(end, 16) - _HUGE_PAGE + 1, _HUGE_PAGE):
                madvise(page, _HUGE_PAGE, _MADV_COLLAPSE)
