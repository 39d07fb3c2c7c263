"""Finds the optimizers that have yet to train, for which a run goes on past its steps.

Each rank decides from what it saw itself, so that every run of a job takes the same steps.
"""

from __future__ import annotations

import gc
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .settings import Orders

WITHOUT_GRADIENTS = ", which steps without gradients"


@dataclass
class Age:
    made_in: int  # the job's step
    last_call: int = 0
    has_trained: bool = False
    weights: Any = None  # after its latest step, until it has trained

    def note_a_step(self, tensors: dict[str, Any]) -> None:
        """A loss whose weight is still zero gives zeros, on which only the decay moves weights."""
        gradients, weights = tensors["gradient"], tensors["weight"]
        before, self.weights = self.weights or tensors.get("initial weight", weights), weights
        if gradients:
            self.has_trained = any(0 < norm < math.inf for _, norm, *_ in gradients.values())
        else:  # it may need none, or this rank may hold no part of its parameters
            self.has_trained = not weights or _checksums(weights) != _checksums(before)


class IdleOptimizers:
    def __init__(
        self, orders: Orders, ages: Mapping[Any, Age], names_of: Callable[[Any], set[str]]
    ) -> None:
        self.orders, self.ages, self.names_of = orders, ages, names_of
        self.found: list[str] = []

    def note(self, rank: int, made_before: int) -> None:
        idle = list(self._search(made_before))
        if idle and idle != self.found:
            gc.collect()  # one that the job has dropped is not waited for
            idle = list(self._search(made_before))
        if idle and idle != self.found:
            self.orders.write(f"idle-{rank}", idle)
        elif self.found and not idle:
            os.unlink(self.orders.path(f"idle-{rank}"))
        self.found = idle

    def note_the_kinds(self, rank: int) -> None:
        """A rank that takes no step never gets to `note`. It may learn its number only later."""
        kinds = sorted({type(optimizer).__name__ for optimizer in list(self.ages)})
        if kinds:
            for path in self.orders.files(f"built-*-{os.getpid()}.json"):
                os.unlink(path)
            self.orders.write(f"built-{rank}-{os.getpid()}", kinds)

    def in_words(self, optimizer: Any) -> str:
        """Two may be of one kind and have the same parameters, such as one for each loss."""
        name = self._name(optimizer)
        alike = [each for each in list(self.ages) if self._name(each) == name]
        place = alike.index(optimizer) + 1
        which = f" (number {place})" if place > 1 else ""
        how = WITHOUT_GRADIENTS if self.ages[optimizer].last_call else ""
        return f"{name}{which}{how}"

    def _name(self, optimizer: Any) -> str:
        first, *others = sorted(self.names_of(optimizer)) or [""]
        more = f" and {len(others)} more" if others else ""
        return f"{type(optimizer).__name__} of {first}{more}"

    def _search(self, made_before: int) -> Iterator[str]:
        # A wrapper such as SAM shares its very groups with the optimizer that steps for it.
        trained: set[int] = set()
        for optimizer, age in list(self.ages.items()):
            # `check` judges the gradients itself.
            if age.has_trained or (age.last_call and self.orders.checks):
                trained.update(map(id, optimizer.param_groups))
        for optimizer, age in list(self.ages.items()):
            is_trained = trained.issuperset(map(id, optimizer.param_groups))
            if not is_trained and age.made_in < made_before and self.names_of(optimizer):
                yield self.in_words(optimizer)


def _checksums(summaries: dict[str, Any]) -> list[int]:
    return [checksum for checksum, *_ in summaries.values()]
