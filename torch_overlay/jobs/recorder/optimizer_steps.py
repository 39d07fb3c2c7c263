"""Wraps every optimizer's `step`, writes a file for each call, and halts the job after enough.

A step of the job lasts until an optimizer is called again, or one is called that is newer than it.
A call inside another optimizer's closure belongs to that one's step.
"""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import sys
import time
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import asides, import_hooks, labels, presence, settings, summaries
from .awaited_save import AwaitedSave
from .callers import not_compiled
from .halts import Halt
from .idle_optimizers import Age, IdleOptimizers
from .milestones import Milestones
from .other_models import OtherModels
from .preludes import Prelude
from .probes import Probes

_OTHER_MODELS = "others"  # stands for them all among the suffixes of models


class _Call(NamedTuple):
    optimizer: Any
    has_closure: bool


class Recording:
    def __init__(self, orders: settings.Orders) -> None:
        self.orders = orders
        self.rank = int(os.environ.get("RANK") or 0)
        self.optimizers: weakref.WeakKeyDictionary[Any, Age] = weakref.WeakKeyDictionary()
        self.copies: weakref.WeakKeyDictionary[Any, Age] = weakref.WeakKeyDictionary()
        self.labels = labels.Labels()
        self.other_models = OtherModels()
        self.milestones = Milestones(
            orders, lambda: self.step, self.labels.names, self._held, self._forget_the_steps
        )
        self.prelude = Prelude(orders)
        self.weights: dict[str, Any] = {}  # after the latest step, on the way to a save
        self.step = self.calls = 0
        self.save = AwaitedSave(orders)
        self.halt = Halt(orders)
        self.trained: set[str] = set()  # the names of the parameters that have had a step
        self.seen_models: set[str] = set()  # whose buffers this step has recorded
        self.idle = IdleOptimizers(orders, self.optimizers, self._names)
        self.stepping: list[_Call] = []  # the outermost first
        self.is_done = False
        self.seconds = 0.0  # spent on summaries since the last record
        self.probes = Probes(orders, self.labels, self._position) if orders.checks else None

    def install(self) -> None:
        if "RANK" in os.environ:
            world = int(os.environ.get("WORLD_SIZE") or 1)
            self.orders.write(f"start-{self.rank}", {"world": world, "pid": os.getpid()})
        if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" and not self.orders.checks:
            self.orders.write(f"restarted-{self.rank}", {})
        import_hooks.after_call(torch.optim.Optimizer, "add_param_group", self._adopt)
        if not self.orders.checks:
            import_hooks.after_call(torch.optim.Optimizer, "__setstate__", self._note_a_copy)
        if dist.is_available():
            import_hooks.after_call(dist.distributed_c10d, "_update_default_pg", self._join)
        self.milestones.install()
        self.prelude.install()
        if self.probes:
            self.probes.install()

    def _position(self) -> tuple[int, int]:
        """The rank, and the steps that it has finished."""
        return self.rank, self.step - bool(self.stepping)

    def _held(self) -> dict[str, Any] | None:
        """What a job that resumes from a save at this point should start with, if that shows."""
        return {"rank": self.rank, "weights": self.weights} if self.save.would_show else None

    def _forget_the_steps(self) -> None:
        """Those that a resumed job takes before its load only make a state to load into."""
        if self.stepping or self.is_done:
            return
        for path in self.orders.files(f"step-{self.rank}-*"):
            os.unlink(path)
        for optimizer in list(self.optimizers):
            self.optimizers[optimizer] = Age(made_in=0)
        for age in self.copies.values():
            age.made_in = 0
        self.step = 0
        self.trained.clear()

    def _join(self, result: Any, group: Any) -> None:
        if group is None:
            return
        self.rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        # A job that is cut short leaves its file store, which would mislead the next run.
        file = os.path.realpath(store.path) if hasattr(store, "path") else None
        start = {"world": dist.get_world_size(), "store": file, "pid": os.getpid()}
        self.orders.write(f"start-{self.rank}", start)
        self.idle.note_the_kinds(self.rank)

    def _adopt(self, result: Any, optimizer: Any, param_group: Any) -> None:
        self.optimizers.setdefault(optimizer, Age(self.step))
        self._wrap_step(optimizer)
        if not self.step:
            self.idle.note_the_kinds(self.rank)

    def _note_a_copy(self, result: Any, optimizer: Any, state: Any) -> None:
        """One that is unpickled or copied. `load_state_dict` comes here too, with no defaults."""
        if "defaults" in state:
            self.copies[optimizer] = Age(self.step)
            self._wrap_step(optimizer)

    def _adopt_the_copies(self, stepping: Any) -> None:
        """But for snapshots of an optimizer that the job has, which may never step."""
        originals = [_outline(each) for each in list(self.optimizers)]
        for copy, age in list(self.copies.items()):
            if copy is stepping or _outline(copy) not in originals:
                self.optimizers.setdefault(copy, age)
        self.copies.clear()

    def _wrap_step(self, optimizer: Any) -> None:
        step = type(optimizer).step
        if getattr(step, "is_recorded", False):
            return

        @functools.wraps(step)
        def recorded(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            record = self._begin(optimizer, any(map(callable, (*args, kwargs.get("closure")))))
            if record is None:
                return step(optimizer, *args, **kwargs)
            if self.probes and "closure" in kwargs:
                kwargs["closure"] = self._reading(kwargs["closure"], optimizer, record)
            elif self.probes and args:
                args = self._reading(args[0], optimizer, record), *args[1:]
            try:
                result = step(optimizer, *args, **kwargs)
            finally:
                self.stepping.pop()
            self._end(optimizer, record)
            return result

        vars(recorded)["is_recorded"] = True
        type(optimizer).step = import_hooks.as_generated(recorded)

    def _reading(self, closure: Any, optimizer: Any, record: dict[str, Any]) -> Any:
        """A closure that records its gradients, before the optimizer uses them as scratch."""
        if not isinstance(closure, (types.FunctionType, types.MethodType, functools.partial)):
            return closure

        @functools.wraps(closure)
        def read_after(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            self._read_gradients(optimizer, record)
            return loss

        return read_after

    @not_compiled
    def _read_gradients(self, optimizer: Any, record: dict[str, Any]) -> None:
        if self._is_watched():
            found = self._sum_up(self._parts(optimizer, lambda param: param.grad))
            if any(norm for _, norm, *_ in found.values()):  # else the backward is yet to come
                record["gradient"] = found

    @not_compiled
    def _begin(self, optimizer: Any, has_closure: bool) -> dict[str, Any] | None:
        if any(call.optimizer is optimizer for call in self.stepping):
            return None
        if any(_works_for(call, optimizer) for call in self.stepping):
            self.optimizers.pop(optimizer, None)
            return None
        if _only_fills_the_state() or _has_overflowed(optimizer):
            return None
        if not has_closure and self.prelude.takes(optimizer, _params(optimizer)):
            return None
        if self.copies:
            self._adopt_the_copies(optimizer)
        age = self.optimizers.setdefault(optimizer, Age(self.step))  # it may be a copy
        if not self.prelude.is_over:
            presence.report_the_end(self.orders, self.rank)
            self.step = age.made_in = self.prelude.end(self.rank)
        if not self.stepping and self.step in (age.last_call, age.made_in):
            self.save.announce(self.rank, self.step + 1)
            self._finish_if_enough()
            self.step += 1
            self.seen_models.clear()
            if not self.is_done:
                self.halt.note_a_step()
        is_first, age.last_call = not age.last_call, self.step
        if self.is_done:
            return None
        self._label(optimizer)
        self.stepping.append(_Call(optimizer, has_closure))
        tensors = {}
        if self.probes and is_first:
            self.probes.before_first_step(optimizer)
        if self.probes:
            self.probes.before_step(list(_params(optimizer)))
        # `check` judges the weights that a step computed with: a job may sync them after the last.
        if not self._names(optimizer) <= self.trained or (self.probes and self._is_watched()):
            tensors["initial weight"] = self._sum_up(self._parts(optimizer, lambda param: param))
        if not has_closure and self._is_watched():  # a closure is what computes the gradients
            tensors["gradient"] = self._sum_up(self._parts(optimizer, lambda param: param.grad))
        return tensors

    @not_compiled
    def _end(self, optimizer: Any, tensors: dict[str, Any]) -> None:
        self.save.look_before(self.step)  # a closure may have waited for the rank that saved
        replicas = {}
        if self._is_watched() or tensors:
            if "gradient" not in tensors:
                tensors["gradient"] = self._sum_up(self._parts(optimizer, lambda p: p.grad))
            if self._needs_new_weights():
                tensors["weight"] = self._sum_up(self._parts(optimizer, lambda param: param))
            tensors["buffer"] = self._sum_up(self._buffers(optimizer))
            if not self.orders.checks and _OTHER_MODELS not in self.seen_models:
                self.seen_models.add(_OTHER_MODELS)
                tensors["buffer"].update(self._other_buffers())
            if self.stepping:  # the closure may yet change them
                self.seen_models.clear()
            for param in _params(optimizer):
                for name, _ in labels.parts(self.labels[param].name, param, None):
                    replicas[name] = self.labels[param].replicas
            if self.probes:
                self.probes.after_step(list(_params(optimizer)), self._optimized())
        if self.orders.goal == settings.TO_SAVE or not self.save.would_show:
            weights = tensors.get("weight") or self._sum_up(self._parts(optimizer, lambda p: p))
            self.weights.update(weights)
            self.save.note_weights(tensors.get("initial weight", {}), weights)
        self.trained |= self._names(optimizer)
        self.calls += 1
        record = {"tensors": tensors, "replicas": replicas, "torch": torch.__path__[0]}
        record.update(time=time.monotonic(), recording=self.seconds, memory=_peak_memory())
        age = self.optimizers.get(optimizer)
        if age and not age.has_trained and "weight" in tensors:
            age.note_a_step(tensors)
            if age.has_trained and tensors["weight"]:  # a rank with no part of them cannot tell
                record["trained"] = self.idle.in_words(optimizer)
        self.orders.write(f"step-{self.rank}-{self.step}-{self.calls}", record)
        self.seconds = 0.0
        if self.stepping:
            return
        if all(age.last_call in (0, self.step) for age in self.optimizers.values()):
            self._finish_if_enough()

    def _needs_new_weights(self) -> bool:
        """`check` sees them as the next step begins, which will do unless it compares two runs."""
        orders = self.orders
        return not orders.checks or orders.goal != settings.STEPS or orders.is_resumed

    def _label(self, optimizer: Any) -> None:
        if any(param not in self.labels for param in _params(optimizer)):
            self.labels.add(self._optimized())

    def _optimized(self) -> list[Any]:
        return [param for each in list(self.optimizers) for param in _params(each)]

    def _names(self, optimizer: Any) -> set[str]:
        self._label(optimizer)
        return {self.labels[param].name for param in _params(optimizer)}

    def _parts(self, optimizer: Any, pick: Callable[[Any], Any]) -> Iterator[tuple[str, Any]]:
        for param in _params(optimizer):
            whole = None if pick(param) is None else summaries.local(pick(param))
            yield from labels.parts(self.labels[param].name, param, whole)

    def _buffers(self, optimizer: Any) -> Iterator[tuple[str, Any]]:
        for param in _params(optimizer):
            model = self.labels[param].model
            if model and model.suffix not in self.seen_models:
                self.seen_models.add(model.suffix)
                for name, buffer in labels.buffers(model):
                    yield name, summaries.local(buffer)

    @asides.aside()
    def _other_buffers(self) -> dict[str, Any]:
        """A search is too slow for every step. The second finds a model that was made late."""
        start = time.monotonic()
        if self.step in (1, self.orders.steps):
            models = (self.labels[each].model for each in self._optimized() if each in self.labels)
            self.other_models.search(filter(None, models))
        found = self.other_models.sum_up()
        self.seconds += time.monotonic() - start
        return found

    @asides.aside()
    def _sum_up(self, tensors: Iterator[tuple[str, Any]]) -> dict[str, Any]:
        if torch.cuda.is_initialized() and not summaries.IS_SIMULATED:
            torch.cuda.synchronize()
        start, found = time.monotonic(), {}
        for name, tensor in tensors:
            if tensor is not None and tensor.numel() and not tensor.is_meta:
                found[name] = summaries.summary(tensor)
        self.seconds += time.monotonic() - start
        return found

    def _is_watched(self) -> bool:
        """The way to a save can be long, and the checkpoint shows where it led."""
        expected = self.orders.expected_save  # a rank may learn of the save only steps later
        if expected is not None and self.step > expected:
            return True
        return self.step <= self.orders.steps or not self.save.is_pending

    def _finish_if_enough(self) -> None:
        if not self.is_done and self.step and self._has_enough():
            self.is_done = True
            if self.orders.goal == settings.TO_SAVE:
                self.milestones.finish_uploads()
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            for rank in (self.rank, *self.save.ranks_past(self.step)):
                self.orders.write(f"done-{rank}", {})
        # A rank that still waits for an optimizer of its own needs this one in its collectives.
        if self.is_done and self.halt.ranks_with("idle") <= self.halt.ranks_with("done"):
            if self.probes:  # `check` matches the ranks' collectives up to here
                if not self.save.ranks_past(self.step):  # they have not parted from it
                    self.probes.before_halt()
                self.orders.halt()
            self.halt.hold(self.orders.goal == settings.TO_SAVE and not self.save.is_pending)

    def _has_enough(self) -> bool:
        orders = self.orders
        if self.save.is_pending:
            return self.step > orders.step_limit
        if orders.goal == settings.TO_SAVE:
            return True
        start = self.save.after or 0
        self.idle.note(self.rank, made_before=start + orders.steps)
        return self.step >= start + (orders.step_limit if self.idle.found else orders.steps)


def _params(optimizer: Any) -> Iterator[Any]:
    return (param for group in optimizer.param_groups for param in group["params"])


def _outline(optimizer: Any) -> tuple[type, list[Any]]:
    return type(optimizer), [param.shape for param in _params(optimizer)]


def _works_for(outer: _Call, inner: Any) -> bool:
    """As a wrapper's own optimizer does. A closure may step one that has other parameters."""
    if not outer.has_closure:
        return True
    return set(map(id, _params(inner))) <= set(map(id, _params(outer.optimizer)))


def _only_fills_the_state() -> bool:
    """Distributed checkpoints take a step with a rate of zero, to have state to load into."""
    frame: Any = sys._getframe()
    while frame and "/torch/distributed/checkpoint/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def _has_overflowed(optimizer: Any) -> bool:
    """A GradScaler then leaves out the call, but for a fused optimizer, whose kernel skips it."""
    flag = getattr(optimizer, "found_inf", None)
    if not isinstance(flag, torch.Tensor):
        return False
    return bool(summaries.unnoticed(summaries.local(flag)).any())


def _peak_memory() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
