"""The library that makes torch call the simulated device ``cuda``. See native/cuda_name.cpp."""

from __future__ import annotations

import ctypes
import hashlib
import platform
import sys
from pathlib import Path

from . import native_build
from .native_build import CannotSimulate

_SOURCE = native_build.SOURCES / "cuda_name.cpp"
_FLAGS = (
    *("-shared", "-fPIC", "-O1", "-std=c++17"),
    *("-fno-threadsafe-statics", "-nodefaultlibs", "-ldl", "-lc"),  # so, no C++ runtime
)


def load() -> None:
    """It has no effect once torch has been imported."""
    if sys.platform != "linux":
        raise CannotSimulate("the simulated device can pass for CUDA only on Linux")
    ctypes.CDLL(str(_compiled()), mode=ctypes.RTLD_GLOBAL)


def _compiled() -> Path:
    facts = (_SOURCE.read_bytes(), _FLAGS, platform.machine())
    name = f"cuda-name-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"
    return native_build.compiled(_SOURCE, native_build.cache_folder() / name, lambda: _FLAGS)
