"""Notices a job's saves, loads and evaluations."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import callers, import_hooks
from .settings import Orders

_DEEPEST = 4  # of the dictionaries in a checkpoint


class Milestones:
    def __init__(
        self,
        orders: Orders,
        step: Callable[[], int],
        names: set[str],
        held: Callable[[], dict[str, Any] | None],
        on_resume: Callable[[], None],
    ) -> None:
        """`step` counts the steps, `names` has the parameters', and `held` is noted with a save.

        A save for which `held` gives None is passed over.
        A resumed start calls `on_resume` at the first load that may fill an optimizer's state.
        """
        self.on_resume, self.awaits_its_state = on_resume, orders.is_resumed
        self.orders, self.step, self.names, self.held = orders, step, names, held
        self.reached: set[str] = set()
        self.has_saved = False
        self.uploads: list[Any] = []  # the futures of saves in the background

    def install(self) -> None:
        after, after_call = import_hooks.after, import_hooks.after_call
        after_call(torch.serialization, "save", self._on_file)
        torch.save = torch.serialization.save
        after("safetensors.torch", lambda module: after_call(module, "save_file", self._on_file))
        after("torch.distributed.checkpoint.state_dict_saver", self._watch_saver)
        after("torch.distributed.checkpoint.state_dict_loader", self._watch_loader)
        after_call(torch.nn.Module, "load_state_dict", self._on_load)
        after_call(torch.optim.Optimizer, "load_state_dict", self._on_load_of_optimizer)
        after_call(torch.nn.Module, "train", self._on_mode)
        if self.orders.resume_from:
            after("transformers.trainer", self._resume_trainer)

    def finish_uploads(self) -> None:
        for upload in self.uploads:
            getattr(upload, "upload_completion", upload).result()

    def _watch_saver(self, saver: Any) -> None:
        for name in ("save", "save_state_dict", "async_save"):
            import_hooks.after_call(saver, name, self._on_shards)

    def _watch_loader(self, loader: Any) -> None:
        for name in ("load", "load_state_dict"):
            import_hooks.after_call(loader, name, self._on_load_of_state)

    def _on_file(self, result: Any, /, *args: Any, **kwargs: Any) -> None:
        named = [kwargs[name] for name in ("obj", "tensors", "f", "filename") if name in kwargs]
        content, place, *_ = (*args, *named)
        endings = {name.rpartition(".")[2] for name in self.names} | {"weight", "param_groups"}
        if self.step() and _holds_training_state(content, endings, _DEEPEST):
            self._saved(place)

    def _on_shards(self, result: Any, /, *args: Any, **kwargs: Any) -> None:
        if hasattr(result, "result") or hasattr(result, "upload_completion"):
            self.uploads = [result]
        if self.step():
            writer = kwargs.get("storage_writer")
            self._saved(kwargs.get("checkpoint_id") or getattr(writer, "path", None))

    def _on_load(self, /, *args: Any, **kwargs: Any) -> None:
        if not callers.is_traced():
            self._reach("load")

    def _on_load_of_optimizer(self, result: Any, optimizer: Any, /, *_: Any, **__: Any) -> None:
        if optimizer.state:  # accelerate gives each new optimizer its own empty state
            self._reach("load")
        self._may_resume()

    def _on_load_of_state(self, /, *args: Any, **kwargs: Any) -> None:
        self._reach("load")
        self._may_resume()

    def _may_resume(self) -> None:
        """A module's own load says less: a job may copy weights that way in every step."""
        if self.awaits_its_state:
            self.awaits_its_state = False
            self.on_resume()

    def _on_mode(self, result: Any, module: Any, /, *args: Any, **kwargs: Any) -> None:
        if callers.is_traced() or module.training or "evaluation" in self.reached:
            return
        # A frozen backbone or teacher is put in that mode for training too.
        if self.step() and any(param.requires_grad for param in module.parameters()):
            self._reach("evaluation")

    def _saved(self, place: Any) -> None:
        path = os.path.abspath(place) if isinstance(place, (str, os.PathLike)) else ""
        held = self.held()
        if held is not None and not self.has_saved:
            self.has_saved = True  # each saver tells of its first, since their counts may differ
            save = {"step": self.step(), "path": str(path), "is_late": _may_be_late(), **held}
            self.orders.write(f"save-{os.getpid()}", save)
            self.orders.write("saved", {})
        self._reach("save")

    def _reach(self, name: str) -> None:
        if name not in self.reached:
            self.reached.add(name)
            self.orders.write(f"reached-{name}", {})

    def _resume_trainer(self, module: Any) -> None:
        """Hugging Face's Trainer resumes only when it is told to."""
        found = re.match(r".*/checkpoint-\d+(?=/|$)", self.orders.resume_from or "")
        if not found:
            return
        train, checkpoint = module.Trainer.train, found[0]

        @functools.wraps(train)
        def resumed(trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kw: Any) -> Any:
            return train(trainer, checkpoint, *args, **kw)

        module.Trainer.train = resumed


def _may_be_late() -> bool:
    """Whether the job's own thread writes a copy, which it may have taken some steps ago."""
    if threading.current_thread() is threading.main_thread():
        return False
    return not any(callers.is_in(frame, "distributed/checkpoint/") for frame in callers.frames())


def _holds_training_state(content: Any, endings: set[str], depth: int) -> bool:
    """`endings` are the last parts of such a state's keys. A job also saves metrics and data."""
    if isinstance(content, (torch.nn.Module, torch.nn.Parameter)):
        return True
    if isinstance(content, Mapping):
        if any(str(key).rpartition(".")[2] in endings for key in content):
            return True
        content = list(content.values())
    if not depth or not isinstance(content, (list, tuple)):
        return False
    return any(_holds_training_state(each, endings, depth - 1) for each in content)
