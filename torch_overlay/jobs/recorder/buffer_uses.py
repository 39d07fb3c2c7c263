"""Notes shared buffers as a forward is about to use them, since a job may sync them just before.

No hook runs in a compiled module. Its buffers are noted as an eager module around it begins.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import asides, callers, labels, summaries


class _Buffer(NamedTuple):
    owner: Any  # a weak reference
    name: str
    label: str


class BufferUses:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.watched: dict[int, tuple[Any, list[_Buffer]]] = {}  # all in a module, by its id
        self.noted: set[tuple[str, bool]] = set()  # in this step, and whether at the owner

    def watch(self, root: Any, buffers: list[tuple[Any, str, str]]) -> None:
        """Each is an owner, a name and a label. A module's own hook would be copied with it."""
        if buffers and not self.watched:
            torch.nn.modules.module.register_module_forward_pre_hook(self._before_forward)
        owned: dict[int, list[_Buffer]] = {}
        for owner, name, label in buffers:
            owned.setdefault(id(owner), []).append(_Buffer(weakref.ref(owner), name, label))
        for module in root.modules() if buffers else ():
            within = [each for inner in module.modules() for each in owned.get(id(inner), ())]
            if within:
                self.watched[id(module)] = weakref.ref(module), within

    def next_step(self) -> None:
        self.noted.clear()

    def _before_forward(self, module: Any, args: Any) -> None:
        if not callers.is_traced() and id(module) in self.watched:
            self._note_buffers(module)

    @callers.not_compiled
    def _note_buffers(self, module: Any) -> None:
        reference, within = self.watched[id(module)]
        if reference() is not module or asides.is_captured():
            return
        for is_own in (False, True):
            due = [each for each in within if (each.owner() is module) == is_own]
            due = [each for each in due if (each.label, is_own) not in self.noted]
            if due:
                self.noted.update((each.label, is_own) for each in due)
                self.note("buffers in use", values=_summaries(due), is_own=is_own)


@asides.aside()
def _summaries(buffers: list[_Buffer]) -> dict[str, list[float]]:
    found = {}
    for owner, name, label in buffers:
        buffer = labels.entry(getattr(owner(), "_buffers", {}), name)
        if buffer is None or torch.nn.parameter.is_lazy(buffer) or asides.is_transformed(buffer):
            continue
        if summaries.is_readable(summaries.local(buffer)):
            found[label] = summaries.summary(summaries.local(buffer))
    return found
