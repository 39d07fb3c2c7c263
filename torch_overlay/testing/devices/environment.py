"""Describe the torch under test and its GPUs, leaving this process safe to fork."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from typing import Any

import pytest

from ..ranks.forking import fork, reap
from . import seating

GPU_IN_USE = (
    "pytest's own process has used the GPU, so it cannot fork ranks that do. Move that use out of"
    " imports and wider-scoped fixtures, into the test or a function-scoped fixture."
)


@dataclass(frozen=True)
class Environment:
    torch: str
    git_version: str
    device: str
    machine: seating.Machine
    standin: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        on_gpu = self.device != "cpu"
        collectives = "rccl" if self.device == "rocm" else "nccl"
        return {
            "torch": self.torch,
            "git_version": self.git_version,
            "python": platform.python_version(),
            "backend": collectives if on_gpu and self.machine.nccl else "gloo",
            "device": self.device,
            "devices": list(self.machine.gpus) if on_gpu else [f"{platform.machine()} CPU"],
            "standin": list(self.standin),
        }


def describe(requested: str, use_standin: bool) -> Environment:
    """Import torch and settle on a device, or raise a usage error that says why not."""
    if not hasattr(os, "fork"):
        raise pytest.UsageError("tests marked `ranks` need fork(): run them on Linux")
    try:
        import torch
        import torch.distributed
    except (ImportError, OSError) as error:
        raise pytest.UsageError(
            f"tests marked `ranks` need torch, which {sys.executable} cannot import: {error}"
        ) from None
    if not torch.distributed.is_available():
        raise pytest.UsageError(
            f"torch {torch.__version__} has no torch.distributed: build it with USE_DISTRIBUTED=1"
        )
    from ..standins import standin

    build = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"
    machine = seating.Machine(build)
    if build != "cpu" and requested != "cpu":
        gpus, trouble = _ask_runtime()
        if "forked subprocess" in trouble and torch.cuda.device_count():
            raise pytest.UsageError(GPU_IN_USE)  # "auto" must not take this for having no GPU.
        machine = replace(
            machine,
            gpus=gpus,
            trouble=trouble,
            nccl=torch.distributed.is_nccl_available(),
            can_share=not standin.needed("cpu"),
            visibility=tuple(
                f"{name}={os.environ[name]}"
                for name in seating.VISIBILITY_VARIABLES
                if name in os.environ
            ),
        )
    try:
        device = seating.select(requested, machine)
    except seating.DeviceAbsent as error:
        raise pytest.UsageError(str(error)) from None
    needed = standin.needed("cpu") if use_standin and device == "cpu" else ()
    return Environment(
        str(torch.__version__), str(torch.version.git_version), device, machine, needed
    )


def _ask_runtime() -> tuple[tuple[str, ...], str]:
    """List the GPUs from a throwaway child, since a process that has done so cannot fork.

    The vendor's runtime applies the visibility variables, just as it will in the ranks.
    """
    ours, theirs = Pipe()

    def answer() -> None:
        import torch

        try:
            torch.cuda.init()
            names = tuple(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
            theirs.send((names, ""))
        except Exception as error:
            theirs.send(((), " ".join(str(error).split())))

    with ours:
        with theirs:
            pid = fork(answer)
        try:
            return ours.recv()
        except EOFError:
            return (), "the GPU runtime crashed"
        finally:
            reap(pid)
