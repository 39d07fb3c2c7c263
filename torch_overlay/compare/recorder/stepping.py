"""Wraps every optimizer's `step`, writes a file for each call, and halts the job after enough."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import resource
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from . import naming, summaries

_PATIENCE = 60  # seconds that a finished rank waits for the others
_not_compiled = getattr(torch, "_disable_dynamo", lambda function: function)


class Recording:
    def __init__(self, folder: str, steps: int) -> None:
        self.folder, self.steps = folder, steps
        self.rank = int(os.environ.get("RANK") or 0)
        # For each optimizer, its number and how many steps it has taken.
        self.counts: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
        self.optimizers = 0
        self.labels: dict[int, naming.Label] = {}
        self.labelled: list[Any] = []  # keeps their ids from being used again
        self.stepping: Any = None
        self.seconds = 0.0  # spent on the present step's summaries

    def install(self) -> None:
        if "RANK" in os.environ:
            self._write(f"start-{self.rank}", {"world": int(os.environ.get("WORLD_SIZE") or 1)})
        _after(torch.optim.Optimizer, "add_param_group", self._adopt)
        if dist.is_available():
            _after(dist.distributed_c10d, "_update_default_pg", self._join)

    def _join(self, group: Any) -> None:
        if group is None:
            return
        self.rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        # A job that is cut short leaves its file store, which would mislead the next run.
        file = os.path.abspath(store.path) if hasattr(store, "path") else None
        self._write(f"start-{self.rank}", {"world": dist.get_world_size(), "store": file})

    def _count_in(self, optimizer: Any) -> None:
        if optimizer not in self.counts:
            self.counts[optimizer], self.optimizers = [self.optimizers, 0], self.optimizers + 1

    def _adopt(self, optimizer: Any, param_group: Any) -> None:
        self._count_in(optimizer)
        step = type(optimizer).step
        if getattr(step, "is_recorded", False):
            return

        @functools.wraps(step)
        def recorded(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            record = self._begin(optimizer, any(map(callable, (*args, kwargs.get("closure")))))
            if record is None:
                return step(optimizer, *args, **kwargs)
            try:
                result = step(optimizer, *args, **kwargs)
            finally:
                self.stepping = None
            self._end(optimizer, record)
            return result

        vars(recorded)["is_recorded"] = True
        type(optimizer).step = recorded

    @_not_compiled
    def _begin(self, optimizer: Any, has_closure: bool) -> dict[str, Any] | None:
        if self.stepping is not None:
            if self.stepping is not optimizer:  # it works for another, which is recorded
                self.counts.pop(optimizer, None)
            return None
        if _only_fills_the_state():
            return None
        self._count_in(optimizer)  # one that was copied or unpickled is new here
        if self.counts[optimizer][1] >= self.steps:
            self._halt()
        self.stepping, self.seconds, tensors = optimizer, 0.0, {}
        if not self.counts[optimizer][1]:
            tensors["initial weight"] = self._sum_up(optimizer, lambda param: param)
        if not has_closure:  # which is what computes the gradients
            tensors["gradient"] = self._sum_up(optimizer, lambda param: param.grad)
        return tensors

    @_not_compiled
    def _end(self, optimizer: Any, tensors: dict[str, Any]) -> None:
        if "gradient" not in tensors:
            tensors["gradient"] = self._sum_up(optimizer, lambda param: param.grad)
        tensors["weight"] = self._sum_up(optimizer, lambda param: param)
        self.counts[optimizer][1] += 1
        number, step = self.counts[optimizer]
        replicas = {
            name: self.labels[id(param)].replicas
            for param in _params(optimizer)
            for name, _ in naming.parts(self.labels[id(param)].name, param, None)
        }
        record = {"tensors": tensors, "replicas": replicas, "torch": torch.__path__[0]}
        record.update(time=time.monotonic(), recording=self.seconds, memory=_peak_memory())
        self._write(f"step-{self.rank}-{step}-{number}", record)
        if all(count >= self.steps for _, count in self.counts.values()):
            self._halt()

    @torch.no_grad()
    def _sum_up(self, optimizer: Any, pick: Callable[[Any], Any]) -> dict[str, Any]:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        start = time.monotonic()
        if any(id(param) not in self.labels for param in _params(optimizer)):
            known = sorted(self.counts, key=lambda each: self.counts[each][0])
            self.labelled = [param for each in known for param in _params(each)]
            self.labels = naming.labels(self.labelled)
        found = {}
        for param in _params(optimizer):
            whole = None if pick(param) is None else summaries.local(pick(param))
            for name, part in naming.parts(self.labels[id(param)].name, param, whole):
                if part is not None and part.numel() and not part.is_meta:
                    found[name] = summaries.summary(part)
        self.seconds += time.monotonic() - start
        return found

    def _halt(self) -> None:
        """The job must not end either, or a shell script would go on to its next command."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if dist.is_available() and dist.is_initialized():
            with contextlib.suppress(RuntimeError):  # the store's node was stopped, so all are done
                _wait_for_the_other_ranks()
        self._write(f"done-{self.rank}", {})
        while os.path.isdir(self.folder):
            time.sleep(0.2)
        os._exit(0)  # on another node, which `compare` does not reach

    def _write(self, name: str, content: dict[str, Any]) -> None:
        if os.path.isdir(self.folder):  # another node may not share it
            Path(self.folder, f"{name}.json").write_text(json.dumps(content))


def _after(owner: Any, name: str, action: Callable[..., None]) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def call_and_act(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        action(*args, **kwargs)
        return result

    setattr(owner, name, call_and_act)


def _params(optimizer: Any) -> Iterator[Any]:
    return (param for group in optimizer.param_groups for param in group["params"])


def _only_fills_the_state() -> bool:
    """Distributed checkpoints take a step with a rate of zero, to have state to load into."""
    frame: Any = sys._getframe()
    while frame and "/torch/distributed/checkpoint/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def _peak_memory() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _wait_for_the_other_ranks() -> None:
    """Through the store: a collective could be taken for one of the job's own."""
    store, deadline = dist.distributed_c10d._get_default_store(), time.monotonic() + _PATIENCE
    count = store.add("torch-overlay/done", 1)
    while count < dist.get_world_size() and time.monotonic() < deadline:
        time.sleep(0.05)
        count = store.add("torch-overlay/done", 0)
