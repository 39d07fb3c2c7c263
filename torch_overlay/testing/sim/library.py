"""The compiled device, loaded. Importing this compiles it if need be."""

import ctypes
import threading

from . import native_build


class MemoryUse(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("bytes", "peak_bytes", "blocks", "peak_blocks")]


def _load() -> ctypes.CDLL:
    path = native_build.library(native_build.TorchBuild.imported())
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise native_build.CannotSimulate(
            f"the simulated device does not load: {error}. Delete {path.parent}, and name in CXX"
            " a compiler that is no newer than this Python's C++ runtime"
        ) from None


_NATIVE = _load()
_NATIVE.sim_device_count.restype = ctypes.POINTER(ctypes.c_int)
_NATIVE.sim_host_waits.restype = ctypes.POINTER(ctypes.c_uint64)
_NATIVE.sim_usage.restype = ctypes.POINTER(MemoryUse)
_NATIVE.sim_random_state.restype = ctypes.POINTER(ctypes.c_uint64 * 2)
_NATIVE.sim_take_races.restype = ctypes.c_char_p
_NATIVE.sim_device_bytes.restype = ctypes.c_int64
if threading.current_thread() is threading.main_thread():
    _NATIVE.sim_note_main_thread()

device_count: ctypes.c_int = _NATIVE.sim_device_count().contents
host_waits: ctypes.c_uint64 = _NATIVE.sim_host_waits().contents
device_bytes: int = _NATIVE.sim_device_bytes()


def call_after_a_race(function: object) -> None:
    """The main thread calls it as soon as it can. The caller keeps it alive."""
    _NATIVE.sim_call_after_a_race(ctypes.pythonapi.Py_AddPendingCall, function)


def memory_use(index: int) -> MemoryUse:
    return _NATIVE.sim_usage(index).contents


def random_state(index: int) -> "ctypes.Array[ctypes.c_uint64]":
    """The seed and the offset of a device's default generator, to read or write."""
    return _NATIVE.sim_random_state(index).contents


def use_host_kernel(operation: str, *, widens: bool) -> None:
    _NATIVE.sim_use_host_kernel(operation.encode(), widens)


def sleep(milliseconds: float) -> None:
    _NATIVE.sim_sleep(ctypes.c_double(milliseconds))


def take_races() -> list[str]:
    return _NATIVE.sim_take_races().decode().splitlines()
