"""What the recorder adds for `check`. Each probe writes notes, and the launcher judges them."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import fresh_state, import_hooks
from .arguments import Arguments
from .checkpoint_keys import CheckpointKeys
from .clippings import Clippings
from .collective_calls import CollectiveCalls
from .flat_views import FlatViews
from .frozen_params import FrozenParams
from .labels import Labels
from .model_survey import ModelSurvey
from .reductions import Reductions
from .resets import Resets
from .settings import Orders
from .split_backwards import SplitBackwards
from .ties import Ties


class Probes:
    def __init__(self, orders: Orders, labels: Labels, position: Callable[[], tuple[int, int]]):
        """`position` gives the rank, and the steps that it has finished."""
        self.orders, self.labels, self.position = orders, labels, position
        self.numbers = itertools.count()
        self.loaded: weakref.WeakSet[Any] = weakref.WeakSet()  # of the optimizers
        self.ties = Ties()
        self.frozen = FrozenParams(self.note)
        self.arguments = Arguments(self.note)
        self.survey = ModelSurvey(labels, self.ties, self.arguments, self.note)
        self.calls = CollectiveCalls(orders.folder, position, self.note)

    def install(self) -> None:
        self.ties.install()
        import_hooks.after_call(torch.optim.Optimizer, "load_state_dict", self._on_load)
        CheckpointKeys(self.note, is_resumed=self.orders.is_resumed).install()
        if dist.is_available():
            self.calls.install()
            self.arguments.install()
            FlatViews(self.note).install()
            Reductions(self.note).install()
            Resets(self.note).install()
            self.frozen.install()
            Clippings(self.note).install()
            SplitBackwards(self.note).install()

    def note(self, topic: str, **content: Any) -> None:
        rank, step = self.position()
        name = f"note-{rank}-{os.getpid()}-{next(self.numbers)}"
        self.orders.write(name, {"topic": topic, "rank": rank, "step": step, "content": content})

    def _on_load(self, result: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        if optimizer.state:  # accelerate loads each new optimizer's empty one
            self.loaded.add(optimizer)
        else:
            self.loaded.discard(optimizer)

    def before_first_step(self, optimizer: Any) -> None:
        """A state that was loaded may be that of a real step, whose gradients were zero."""
        if optimizer not in self.loaded and (params := fresh_state.with_a_false_step(optimizer)):
            names = [self.labels[param].name for param in params if param in self.labels]
            self.note("false step", names=names)

    def before_step(self, stepped: list[Any]) -> None:
        self.survey.meet(stepped)
        self.frozen.before_step(stepped)

    def after_step(self, stepped: list[Any], optimized: list[Any]) -> None:
        self.survey.take(stepped, optimized, self.position()[1])

    def before_halt(self) -> None:
        self.calls.halt()
