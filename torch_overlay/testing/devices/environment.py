"""Describe the torch under test and its GPUs, leaving this process safe to fork."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import dataclass, replace
from typing import Any

import pytest

from ..ranks import forks
from ..sim import simulator
from ..sim.native_build import CannotSimulate
from . import fork_safety, placements

_PATIENCE = 300  # seconds for the GPU runtime to start


@dataclass(frozen=True)
class Environment:
    torch: str
    git_version: str
    device: str
    machine: placements.Machine
    standin: tuple[str, ...]

    @property
    def on_gpus(self) -> bool:
        return self.device in ("cuda", "rocm")

    def name_of(self, backend: str) -> str:
        """For reports. Torch calls RCCL by NCCL's name."""
        return "rccl" if (backend, self.device) == ("nccl", "rocm") else backend

    def as_json(self) -> dict[str, Any]:
        """The backend is that of a test on two ranks."""
        machine = self.machine
        backend, devices = "gloo", [f"{platform.machine()} CPU"]
        if self.device == "sim":
            backend, devices = placements.SIM_BACKEND, ["simulated accelerator"]
        elif self.on_gpus:
            shares = len(machine.gpus) == 1 and machine.can_share
            backend, devices = "gloo" if shares or not machine.nccl else "nccl", list(machine.gpus)
        return {
            "torch": self.torch,
            "git_version": self.git_version,
            "python": platform.python_version(),
            "backend": self.name_of(backend),
            "device": self.device,
            "devices": devices,
            "simulated": self.device == "sim",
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
    from ..standins import gloo_probe, standin

    build = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"
    machine = placements.Machine(build)
    if build != "cpu" and requested not in ("cpu", "sim"):
        gpus, free_memory, trouble = _ask_runtime()
        is_bad_fork = "forked subprocess" in trouble and torch.cuda.device_count()
        if is_bad_fork or (trouble and fork_safety.has_started_driver()):
            # "auto" must not take this for having no GPU.
            raise pytest.UsageError(fork_safety.explanation())
        machine = replace(
            machine,
            gpus=gpus,
            trouble=trouble,
            free_memory=free_memory,
            nccl=torch.distributed.is_nccl_available(),
            can_share=bool(gpus) and not gloo_probe.gaps(),
            visibility=tuple(
                f"{name}={os.environ[name]}"
                for name in placements.VISIBILITY_VARIABLES
                if name in os.environ
            ),
        )
    try:
        device = placements.select(requested, machine)
    except placements.DeviceAbsent as error:
        raise pytest.UsageError(str(error)) from None
    if device == "sim":
        try:
            simulator.install()
        except CannotSimulate as error:
            raise pytest.UsageError(f"--device sim: {error}") from None
    needed = standin.needed(device) if use_standin else ()
    return Environment(
        str(torch.__version__), str(torch.version.git_version), device, machine, needed
    )


def _ask_runtime() -> tuple[tuple[str, ...], int, str]:
    """The GPUs' names and free memory, from a child, since a process that asks cannot fork.

    The vendor's runtime applies the visibility variables, just as it will in the ranks.
    """
    import torch

    def survey() -> tuple[tuple[str, ...], int]:
        torch.cuda.init()
        indices = range(torch.cuda.device_count())
        free = [torch.cuda.mem_get_info(index)[0] for index in indices]
        return tuple(map(torch.cuda.get_device_name, indices)), min(free, default=0)

    try:
        return *forks.ask_children([survey], _PATIENCE)[0], ""
    except forks.NoAnswer as error:
        return (), 0, str(error)
