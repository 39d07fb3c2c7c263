"""Notes a gradient that is a partial sum, and that clipping leaves while it shrinks the others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from . import callers, labels, samples

_WITNESSES = 8  # other gradients, which show whether there was anything to clip
_SHRUNK = 0.95  # a factor that no dtype rounds away
_TINY = 1e-5  # below which float16 may


class Clippings:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.noted: set[int] = set()  # the ids of parameters

    def install(self) -> None:
        callers.around(torch.nn.utils.clip_grad, "_clip_grads_with_norm_", self._on_clip)
        callers.around(torch.nn.utils, "clip_grads_with_norm_", self._on_clip)

    def _on_clip(self, clip: Any, /, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        params = [parameters] if torch.is_tensor(parameters) else list(parameters)
        partial = [p for p in params if labels.is_partial(p.grad) and id(p) not in self.noted]
        if not partial:
            return clip(params, *args, **kwargs)
        whole = [p for p in params if p.grad is not None and not labels.is_partial(p.grad)]
        witnesses = whole[:_WITNESSES]
        before = {id(param): _size(param.grad) for param in partial + witnesses}
        result = clip(params, *args, **kwargs)
        if not any(_size(param.grad) < _SHRUNK * before[id(param)] for param in witnesses):
            return result
        still_partial = [param for param in partial if labels.is_partial(param.grad)]
        if left := [p for p in still_partial if _TINY < _size(p.grad) == before[id(p)] < math.inf]:
            self.noted.update(map(id, left))
            self.note("unclipped", names=labels.names_of(left))
        return result


def _size(gradient: Any) -> float:
    return max(map(abs, samples.head(gradient)), default=0.0)
