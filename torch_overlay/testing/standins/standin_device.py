"""Streams, events and devices for FSDP code that expects a GPU."""

import contextlib
import re
import sys
import types
from typing import Any

import torch

_FSDP1 = "torch.distributed.fsdp"
_FSDP2 = ("torch.distributed._composable.fsdp", "torch.distributed.fsdp._fully_shard")


def _nothing(*args: Any, **kwargs: Any) -> None:
    """CPU work is finished when its call returns, so there is never anything to wait for."""


class IdleEvent:
    __init__ = record = wait = synchronize = _nothing

    def query(self) -> bool:
        return True


class IdleStream:
    __init__ = wait_stream = wait_event = synchronize = _nothing

    def record_event(self, event: IdleEvent | None = None) -> IdleEvent:
        return event or IdleEvent()


_STREAM = IdleStream()
CUDA = types.SimpleNamespace(
    Event=IdleEvent,
    Stream=IdleStream,
    current_device=lambda: "cpu",
    current_stream=lambda device=None: _STREAM,
    device_count=lambda: 1,
    is_available=lambda: True,
    stream=lambda stream: contextlib.nullcontext(),
    synchronize=_nothing,
)


class _DeviceType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.device)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        # FSDP spells its device as torch.device("cuda", torch.cuda.current_device()).
        return torch.device("cpu") if args == ("cuda", "cpu") else torch.device(*args, **kwargs)


class _Device(metaclass=_DeviceType):
    """``torch.device``, except that the current GPU is the CPU."""


class _TorchView(types.ModuleType):
    """``torch`` with a few names replaced."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _replace_in(packages: str | tuple[str, ...], **names: Any) -> None:
    """Replace names of ``torch`` for these packages alone.

    Optimizers, autocast and the tests themselves must go on seeing that there is no GPU.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(packages) and "torch" in vars(module):
            if not isinstance(module.torch, _TorchView):
                vars(module)["torch"] = _TorchView("torch")
            vars(module.torch).update(names)


def replace_cuda_in_fsdp1() -> None:
    _replace_in(_FSDP1, cuda=CUDA, device=_Device)
    torch.Tensor.record_stream = _nothing
    torch.Tensor.cuda = lambda self, *args, **kwargs: self

    # The sharded state dict labels each shard with a GPU, and ShardedTensor checks the label.
    shard_utils = sys.modules.get(f"{_FSDP1}._shard_utils")
    if shard_utils is not None:
        metadata = shard_utils.ShardMetadata
        vars(shard_utils)["ShardMetadata"] = lambda offsets, sizes, placement: metadata(
            offsets, sizes, re.sub(r"cuda:\d+", "cpu", placement)
        )


def replace_cuda_in_fsdp2() -> None:
    _replace_in(_FSDP2, cuda=CUDA)
    # It would pick a CUDA mesh for a caller who gives none.
    _replace_in(f"{_FSDP2[0]}._fsdp_init", cuda=torch.cuda)


def complete_cpu_streams() -> None:
    """Give ``torch.cpu`` the parts of the stream interface that it gained later."""
    if not hasattr(torch.cpu, "Event"):
        torch.cpu.Event = IdleEvent
    # In 2.7 record_event exists but returns None, which HSDP's backward refuses.
    for method in ("__init__", "wait_stream", "wait_event", "record_event"):
        setattr(torch.cpu.Stream, method, getattr(IdleStream, method))


def keep_versions_in_copy_out() -> None:
    """Leave version counters alone when FSDP2 refills a parameter, as the CUDA kernel does."""

    def split_with_sizes_copy(*args: Any, out: list[torch.Tensor], **kwargs: Any) -> None:
        torch.split_with_sizes_copy(*args, out=[each.data for each in out], **kwargs)

    _replace_in(_FSDP2, split_with_sizes_copy=split_with_sizes_copy)
