"""Keeps the recorder's tensor work from whatever transforms or watches the job's.

Selective checkpointing would cache it, `torch.func` would wrap it, and a FLOP counter count it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_GUARDS = ("_DisableFuncTorch", "_DisableAutocast")


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Without gradients nothing is saved, so no hook for saved tensors runs either."""
    with contextlib.ExitStack() as stack:
        for _ in range(_count("_len_torch_function_stack")):
            mode = torch._C._pop_torch_function_stack()
            stack.callback(torch._C._push_on_torch_function_stack, mode)
        if _count("_len_torch_dispatch_stack"):
            from torch.utils._python_dispatch import _disable_current_modes

            stack.enter_context(_disable_current_modes())
        for name in _GUARDS:
            guard = getattr(torch._C, name, None)
            if hasattr(guard, "__enter__"):
                stack.enter_context(getattr(torch._C, name)())
        stack.enter_context(torch.no_grad())
        yield


def is_transformed(tensor: Any) -> bool:
    """Such a tensor belongs to a transform of `torch.func`, and has no storage."""
    functorch = getattr(torch._C, "_functorch", None)
    return bool(functorch and functorch.is_functorch_wrapped_tensor(tensor))


def is_captured() -> bool:
    """A read would end up in a TorchScript trace, or fail in a CUDA graph."""
    if torch.jit.is_tracing():
        return True
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _count(stack: str) -> int:
    return getattr(torch._C, stack, int)()
