"""Keep the GPU driver out of pytest's own process, and notice when something starts it there.

A process that has started the driver cannot fork one that uses a GPU.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..ranks import forks
from .placements import VISIBILITY_VARIABLES

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_COUNT = "_cuda_getDeviceCount"
# The driver opens these as it starts. The management libraries, which are harmless, do not.
DRIVER_FILES = ("/dev/nvidia-uvm", "/dev/kfd")
_PATIENCE = 120  # seconds


def counting_apart(count: Callable[[], int]) -> Callable[[], int]:
    """``count``, run in a throwaway child, once for each setting of the visibility variables."""
    known: dict[object, int] = {}

    def apart() -> int:
        if has_started_driver():
            return count()
        visible = tuple(map(os.environ.get, VISIBILITY_VARIABLES))
        if visible not in known:
            try:
                known[visible] = forks.ask_children([count], _PATIENCE)[0]
            except forks.NoAnswer:
                return count()  # for torch's own error
        return known[visible]

    return apart


class Shield:
    """Makes ``torch.cuda.is_available()`` and ``device_count()`` safe, as in a skipif.

    Torch asks NVML or amdsmi if told to. Without those, or with MIG, it asks the driver.
    """

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        if _ASK_NVML not in os.environ:
            os.environ[_ASK_NVML] = "1"
            self._undo.callback(os.environ.pop, _ASK_NVML, None)
        if "torch.cuda" in sys.modules:
            self._cover()
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "torch.cuda":
            self._cover()

    def _cover(self) -> None:
        native = sys.modules.get("torch._C")
        if count := getattr(native, _COUNT, None):
            setattr(native, _COUNT, counting_apart(count))
            self._undo.callback(setattr, native, _COUNT, count)

    def remove(self) -> None:
        self._undo.close()
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def has_started_driver() -> bool:
    """In this process, through torch or through any other library."""
    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        return True
    return any(os.path.realpath(fd) in DRIVER_FILES for fd in Path("/proc/self/fd").glob("*"))


_suspects: list[str] = []


def note(doing: str) -> None:
    """Call it after each thing that may start the driver, so that the first can be named."""
    if not _suspects and has_started_driver():
        _suspects.append(doing)


def explanation() -> str:
    when = f" while {_suspects[0]}" if _suspects else ""
    return (
        f"pytest's own process has used the GPU{when}, so it cannot fork ranks that do. Move that"
        " use out of imports and wider-scoped fixtures, into the test or a function-scoped fixture."
    )
