"""What a test's CUDA names mean on the CPU or the simulated accelerator, as it runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import multiprocessing
import os
import types
import unittest
from collections.abc import Callable
from typing import Any

import torch

from ..devices.placements import SIM_BACKEND
from ..standins import standin_device

DEVICES = 4  # as on PyTorch's own machines for these tests
NCCL_VERSION = (2, 26, 2)  # the last before groups could shrink, which gloo's cannot


def _nothing(*args: Any, **kwargs: Any) -> None:
    """The CPU has nothing to select, seed or wait for."""


class _Overlaid:
    """Answers with its own names, and otherwise as the first of ``modules`` that can."""

    def __init__(self, *modules: Any, **names: Any) -> None:
        vars(self).update(names, _modules=modules)

    def __getattr__(self, name: str) -> Any:
        return getattr(next((m for m in self._modules if hasattr(m, name)), torch.cuda), name)


class DeviceNames:
    """Translated code reaches this as ``__device__``."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.backend = SIM_BACKEND if kind == "sim" else "gloo"
        self.count = DEVICES
        shared = {
            "is_available": lambda: True,
            "is_bf16_supported": lambda: True,
            "device_count": lambda: self.count,
            "get_device_capability": lambda device=None: (0, 0),
            "nccl": types.SimpleNamespace(version=lambda: NCCL_VERSION),
            "amp": _Overlaid(
                autocast=functools.partial(_autocast, kind),
                GradScaler=lambda *args, **kwargs: torch.amp.GradScaler(kind, *args, **kwargs),
            ),
        }
        if kind == "sim":
            self.cuda = _Overlaid(torch.sim, **shared)
            self.accelerator = torch.accelerator
            return
        idle = ["set_device", "manual_seed", "manual_seed_all", "synchronize", "empty_cache"]
        idle.append("_sleep")
        self.cuda = _Overlaid(
            standin_device.CUDA,
            device=contextlib.nullcontext,
            current_device=lambda: 0,
            **dict.fromkeys(idle, _nothing),
            **shared,
        )
        self.accelerator = _Overlaid(
            self.cuda,
            current_accelerator=lambda *args, **kwargs: torch.device("cpu"),
            current_device_index=lambda: 0,
            set_device_index=_nothing,
            set_device_idx=_nothing,
        )

    def get_device_module(self, device: Any = None) -> Any:
        is_ours = device is None or self.device(device).type == self.kind
        return self.cuda if is_ours else torch.get_device_module(device)

    def device(self, *args: Any, **kwargs: Any) -> torch.device:
        """``torch.device``, with one CPU for every index."""
        made = torch.device(*map(self.meant, args[:1]), *args[1:], **kwargs)
        return torch.device("cpu") if made.type == "cpu" else made

    def meant(self, value: Any) -> Any:
        """A bare index, where a device is expected."""
        return "cpu" if type(value) is int and self.kind == "cpu" else value

    def move(self, thing: Any, device: Any = None, **options: Any) -> Any:
        """``thing.cuda(device)``."""
        return thing.to(self.kind if device is None else self.meant(device), **options)

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type == self.kind

    def cycles_per_ms(self) -> float:
        """``get_cycles_per_ms``, for ``_sleep``. The CPU has no stream to hold up."""
        return torch.sim.CYCLES_PER_MS if self.kind == "sim" else 1

    def lacking_nccl(self) -> None:
        raise unittest.SkipTest("it uses NCCL's own classes, which take a GPU")

    def adapted(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call one of the functions of ``translation.ADAPTED``."""
        __tracebackhide__ = True
        if name in ("get_context", "spawn"):
            return _forking(function, *args, **kwargs)
        if name.endswith("GradScaler") and not args and _takes_a_device(function):
            kwargs.setdefault("device", self.kind)  # By default it is CUDA's, or else switched off.
        if name == "init_process_group" and args:
            args = (self._backend_for(args[0]), *args[1:])
        if "backend" in kwargs:
            kwargs["backend"] = self._backend_for(kwargs["backend"])
        if self.kind == "cpu":
            kwargs.pop("device_ids", None)
            kwargs.pop("output_device", None)
            if name == "init_process_group":
                kwargs.pop("device_id", None)
            elif name in ("FSDP", "FullyShardedDataParallel"):
                kwargs["device_id"] = torch.device("cpu")  # It refuses a CPU that is not named.
        return function(*args, **kwargs)

    def _backend_for(self, backend: Any) -> Any:
        return self.backend if "nccl" in str(backend).lower() else backend


def _takes_a_device(function: Callable[..., Any]) -> bool:
    return "device" in inspect.signature(function).parameters


def _forking(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A test's own processes are forked. A new interpreter would not translate its CUDA names."""
    __tracebackhide__ = True
    # Or the backward's threads would race to renew torch's thread pool, which can abort.
    os.register_at_fork(after_in_child=functools.partial(torch.set_num_threads, 1))
    if function is torch.multiprocessing.spawn:
        return torch.multiprocessing.start_processes(*args, **{**kwargs, "start_method": "fork"})
    if function == multiprocessing.get_context:
        return function("fork")
    return function(*args, **kwargs)


def _autocast(kind: str, enabled: bool = True, dtype: Any = torch.float16) -> Any:
    return torch.autocast(kind, dtype=dtype, enabled=enabled)
