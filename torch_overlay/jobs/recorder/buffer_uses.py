"""Notes shared buffers as a forward is about to use them, since a job may sync them just before."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from . import callers, labels, summaries


class BufferUses:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.watched: dict[int, tuple[Any, dict[str, str]]] = {}  # by a module's id
        self.noted: set[int] = set()  # in this step

    def watch(self, module: Any, name: str, label: str) -> None:
        """A hook on the module itself would be copied and pickled with it."""
        if not self.watched:
            torch.nn.modules.module.register_module_forward_pre_hook(self._before_forward)
        if id(module) not in self.watched or self.watched[id(module)][0]() is not module:
            self.watched[id(module)] = weakref.ref(module), {}
        self.watched[id(module)][1][name] = label

    def next_step(self) -> None:
        self.noted.clear()

    def _before_forward(self, module: Any, args: Any) -> None:
        if callers.is_traced() or id(module) not in self.watched or id(module) in self.noted:
            return
        self.noted.add(id(module))
        reference, names = self.watched[id(module)]
        found = {}
        for name, label in names.items() if reference() is module else ():
            buffer = labels.entry(module._buffers, name)
            if buffer is not None and summaries.is_readable(summaries.local(buffer)):
                found[label] = summaries.summary(summaries.local(buffer))
        self.note("buffers in use", values=found)
