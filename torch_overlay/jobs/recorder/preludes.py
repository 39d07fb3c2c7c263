"""Tells which calls of `step` come before a job trains, as those that wind a schedule forward.

Once training has begun every call counts, with gradients or without. Else a rank with an empty
shard or an idle expert would fall behind, and wait for ranks that have halted.
"""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from . import callers, import_hooks, summaries
from .settings import Orders


class Prelude:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.is_over = self.has_run_a_backward = False
        self.calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        import_hooks.before_call(torch.autograd, "backward", self._on_backward)

    def takes(self, optimizer: Any, params: Iterable[Any]) -> bool:
        """Whether this call, which has no closure, is a part of it."""
        if self.is_over or self.has_run_a_backward:
            return False
        if any(map(self._has_a_gradient, params)) or self._missed_steps():
            return False
        self.calls[optimizer] = self.calls.get(optimizer, 0) + 1
        return True

    def end(self, rank: int) -> int:
        """Returns how many of its calls were steps for another rank, while this one sat idle."""
        self.is_over = True
        missed = self._missed_steps()
        self.orders.write(f"prelude-{rank}", self._length() - missed)
        return missed

    def _on_backward(self, *args: Any, **kwargs: Any) -> None:
        if not callers.is_traced():
            self.has_run_a_backward = True

    def _has_a_gradient(self, param: Any) -> bool:
        """A job that resumes may step with zeros, to have a state to load into."""
        if param.grad is None:
            return False
        if not self.orders.is_resumed:
            return True
        local = summaries.local(param.grad)
        return summaries.is_readable(local) and bool(summaries.summary(local)[1])

    def _length(self) -> int:
        return max(self.calls.values(), default=0)

    def _missed_steps(self) -> int:
        lengths = [self._length()]
        for path in self.orders.files("prelude-*"):
            with contextlib.suppress(ValueError), open(path) as file:  # still being written
                lengths.append(json.load(file))
        return self._length() - min(lengths)
