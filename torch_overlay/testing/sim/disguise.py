"""Make the simulated device pass for CUDA in a process of a job. See docs/reference/sim-jobs.md."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import multiprocessing
import os
import re
import signal
import sys

import torch

from . import simulator
from .native_build import CannotSimulate

DEVICES = "TORCH_OVERLAY_SIM_DEVICES"  # set by `--devices`
_DEVICES_BY_DEFAULT = 4
_BETWEEN_PARTS = re.compile(
    r"(?<=simulated device:) | (?=is not ordered after|may reuse)|(?<=\.) (?=[A-Z])"
)


def put_on() -> None:
    """Right after torch has been imported, so that no library has seen it without a GPU."""
    simulator.install()
    if torch.device("sim").type != "cuda" or torch.device("cuda") != torch.device("sim"):
        raise CannotSimulate(
            "this build of torch does not let the simulated device pass for CUDA."
            " Use one from PyPI or conda-forge, and preload none of its libraries"
        )
    from . import cuda_tensors, gpu_code, known_races, library, nccl_backend, torch_cuda

    library.device_count.value = _device_count()
    torch_cuda.replace_functions()
    cuda_tensors.replace_methods()
    nccl_backend.register()
    gpu_code.refuse_graphs_and_extensions()
    gpu_code.profile_the_host_only()
    known_races.wait_for_lightnings_ddp()
    library.call_after_a_race(_PENDING_CALL)
    atexit.register(_end_if_raced)


def _device_count() -> int:
    asked = os.environ.get(DEVICES) or os.environ.get("LOCAL_WORLD_SIZE")
    return int(asked or _DEVICES_BY_DEFAULT)


def _end_if_raced(_: object = None) -> int:
    """An exception could be caught, and a race that is found as memory is freed raises none."""
    from . import library

    races = library.take_races()
    if not races:
        return 0
    report = re.sub(r"\bsim:(?=\d)", "cuda:", races[0])
    report = _BETWEEN_PARTS.sub("\n  ", report)
    is_rank = torch.distributed.is_initialized()
    who = f"rank {torch.distributed.get_rank()}" if is_rank else "the job"
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os.write(2, f"\ntorch-overlay: {who} is stopped by a {report}\n".encode())
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A DataLoader would report its workers.
        for worker in multiprocessing.active_children():
            worker.kill()
    finally:
        os._exit(1)


_PENDING_CALL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_end_if_raced)
