"""Sums up the buffers of models that no optimizer trains, such as a teacher or a moving average.

A module without any parameter is no model: a metric or a timer may hold anything.
"""

from __future__ import annotations

import contextlib
import gc
import math
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from torch.nn.parameter import is_lazy

from . import labels, summaries

MARK = " (other model: "  # in the name of each such buffer


class OtherModels:
    def __init__(self) -> None:
        self.roots: list[Any] = []  # weak references
        self.trained: list[Any] = []  # likewise

    def search(self, trained: Iterable[labels.Model]) -> None:
        self.trained = list({model.suffix: model.root for model in trained}.values())
        covered = self._covered()
        self.roots = [
            weakref.ref(root)
            for root in labels.outermost(labels.live_modules())
            if _has_parameters(root) and any(_buffers(root, covered))
        ]
        if self.roots:
            gc.collect()  # one that the job has dropped is left out

    def sum_up(self) -> dict[str, Any]:
        """Models of one class have no order that holds in every run, so their values give one."""
        if not self.roots:
            return {}
        covered, alike = self._covered(), defaultdict(list)
        for root in _alive(self.roots):
            for name, buffer in _buffers(root, covered):
                with contextlib.suppress(RuntimeError):  # a packed dtype, or an opaque layout
                    if summaries.is_readable(local := summaries.local(buffer)):
                        alike[type(root).__name__, name].append(summaries.summary(local))
        found = {}
        for (kind, name), values in sorted(alike.items()):
            for number, summary in enumerate(sorted(values, key=_by_value), 1):
                place = f", {number} of {len(values)}" if values[1:] else ""
                found[f"{name}{MARK}{kind}{place})"] = summary
        return found

    def _covered(self) -> set[int]:
        """The ids of the modules whose buffers are recorded with an optimizer's step."""
        return {id(module) for root in _alive(self.trained) for module in _modules(root)}


def _alive(references: list[Any]) -> list[Any]:
    return [module for module in (each() for each in references) if module is not None]


def _modules(root: Any) -> Iterator[Any]:
    return (module for _, module in labels.modules_in(root, "", set()))


def _has_parameters(root: Any) -> bool:
    return any(len(module._parameters) for module in _modules(root))


def _buffers(root: Any, covered: set[int]) -> Iterator[tuple[str, Any]]:
    for prefix, module in labels.modules_in(root, "", set()):
        for name, buffer in () if id(module) in covered else module._buffers.items():
            if buffer is not None and not is_lazy(buffer):
                yield prefix + name, buffer


def _by_value(summary: list[float]) -> tuple[float, float]:
    """A projection comes first, as noise moves it little."""
    checksum, _, projection, *_ = summary
    return (projection if math.isfinite(projection) else math.inf), checksum
