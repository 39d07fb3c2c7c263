"""Notes where a pipeline stage's weights do not get the gradient that its input backward found.

Zero-bubble schedules split a backward in two. The first half saves the gradient of each operation
that uses a weight. The second must run that operation with it, and add to each weight once. Each
group of weights is watched in its first backward.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from . import callers, import_hooks, labels, samples


class _Operation:
    """A node of the graph, with a few values of each gradient that it should get."""

    def __init__(self, node: Any, saved: Any, weights: list[Any], topic: str) -> None:
        self.weights, self.topic = weights, topic
        self.expected = list(map(_glance, saved))
        self.runs: list[bool] = []  # whether each had them. Other groups may pass through it
        self.hook = node.register_hook(self._on_run)

    def _on_run(self, results: Any, gradients: Any) -> None:
        self.runs.append(all(map(_may_be_equal, self.expected, map(_glance, gradients))))

    @property
    def is_misled(self) -> bool:
        return bool(self.runs) and not any(self.runs)


class SplitBackwards:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.seen: set[frozenset[int]] = set()  # the ids of each group's weights

    def install(self) -> None:
        import_hooks.after("torch.distributed.pipelining._backward", self._watch)

    def _watch(self, module: Any) -> None:
        callers.around(module, "stage_backward_weight", self._on_second_half)

    def _on_second_half(self, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        groups = self._unseen(args[1] if len(args) > 1 else kwargs.get("param_groups", ()))
        weights = [weight for group in groups for weight in _weights(group)]
        counts = Counter(map(id, weights))
        faults = {"added twice": [weight for weight in weights if counts[id(weight)] > 1]}
        operations = [each for group in groups for each in _operations(group)]
        try:
            result = run(*args, **kwargs)
        finally:
            for operation in operations:
                operation.hook.remove()
        for operation in operations:
            if operation.is_misled:
                faults.setdefault(operation.topic, []).extend(operation.weights)
        for topic, params in faults.items():
            if params:
                self.note(topic, names=labels.names_of(params))
        return result

    def _unseen(self, groups: Any) -> list[Any]:
        found = []
        for group in groups:
            key = frozenset(map(id, _weights(group)))
            if key not in self.seen and group.get("grads") and "intermediates" in group:
                self.seen.add(key)
                found.append(group)
        return found


def _weights(group: Any) -> list[Any]:
    return [node.variable for node in group.get("params", ()) if hasattr(node, "variable")]


def _operations(group: Any) -> Iterator[_Operation]:
    for node, saved in zip(group["intermediates"], group["grads"]):  # noqa: B905 - Python 3.8
        outputs = [place for place, each in enumerate(saved or ()) if each is not None]
        if not outputs:
            continue
        if outputs != [0]:
            topic = "outputs mixed"
        else:
            topic = "uses mixed" if len(group["intermediates"]) > 1 else "gradient altered"
        yield _Operation(node, saved, _weights(group), topic)


def _glance(gradient: Any) -> tuple[Any, list[float]]:
    """A DTensor's placements, and the first values."""
    if gradient is None:
        return None, []
    return getattr(gradient, "placements", None), samples.head(gradient)


def _may_be_equal(one: tuple[Any, list[float]], other: tuple[Any, list[float]]) -> bool:
    (placements, values), (other_placements, other_values) = one, other
    if not all(map(math.isfinite, values + other_values)):
        return True
    if not (values and other_values):  # no gradient is one of zeros
        return not any(values + other_values)
    return placements != other_placements or values == other_values
