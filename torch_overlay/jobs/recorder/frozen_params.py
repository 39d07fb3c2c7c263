"""Notes a parameter that the job froze, that torch then made trainable, and that now trains."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from . import callers, import_hooks, labels
from .ties import Slot


class FrozenParams:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.thawed: dict[Any, tuple[Slot, str]] = {}  # with a note's topic, by the slot's key
        self.watched: set[type] = set()

    def install(self) -> None:
        import_hooks.before_call(torch.nn.Module, "register_parameter", self._on_register)

    def before_step(self, stepped: list[Any]) -> None:
        if not self.thawed:
            return
        trained = {id(param) for param in stepped if param.grad is not None}
        found: dict[str, list[Any]] = {}
        for key, (slot, topic) in list(self.thawed.items()):
            if id(slot.param) in trained:
                del self.thawed[key]
                found.setdefault(topic, []).append(slot.param)
        for topic, params in found.items():
            self.note(topic, names=labels.names_of(params))

    def _on_register(self, module: Any, name: str, param: Any) -> None:
        if callers.is_traced() or "_parameters" not in vars(module):
            return
        old = labels.entry(module._parameters, name)
        if old is None or not isinstance(param, torch.Tensor):
            return
        is_thawed = param.requires_grad and not old.requires_grad
        if not (is_thawed or self.thawed):
            return
        slot = Slot(weakref.ref(module), name)
        caller = next(each for each in callers.frames() if each.f_code.co_name != "__setattr__")
        if not callers.is_in(caller, ""):  # the job has put in a parameter of its own
            self.thawed.pop(slot.key, None)
        elif is_thawed and callers.is_in(caller, "distributed/tensor/"):
            is_norm = type(caller.f_locals.get("self")).__name__ == "SequenceParallel"
            self.thawed[slot.key] = slot, "thawed norm" if is_norm else "thawed"
            self._watch_choices(type(param))

    def _watch_choices(self, kind: type) -> None:
        """A job may unfreeze the parameter on purpose, which leaves no trace: it is trainable."""
        if kind not in self.watched:
            self.watched.add(kind)
            import_hooks.before_call(kind, "requires_grad_", self._on_choice)
            import_hooks.before_call(kind, "__setattr__", self._on_assignment)

    def _on_assignment(self, tensor: Any, name: str, value: Any) -> None:
        if name == "requires_grad":
            self._on_choice(tensor)

    def _on_choice(self, tensor: Any, /, *args: Any, **kwargs: Any) -> None:
        if callers.is_traced() or not isinstance(tensor, torch.nn.Parameter):
            return
        for key, (slot, _) in list(self.thawed.items()):
            if slot.holds(tensor):
                del self.thawed[key]
