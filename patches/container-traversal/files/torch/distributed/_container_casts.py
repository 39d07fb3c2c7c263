"""
Casts and moves the tensors in containers that the usual pass does not enter.

It runs after that pass, so whatever it finds to do is a change of behaviour.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.distributed._behavior_changes import (
    describe,
    name_arguments,
    warn_if_costly,
    warn_of_change,
)
from torch.distributed._container_search import search
from torch.distributed._containers import ATOMS
from torch.distributed._nest import Nest


__all__: list[str] = []


class Conversion:
    """A cast to a dtype, or a move to a device. ``fn`` does it to one tensor."""

    def __init__(
        self, fix: str, to: Any, fn: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self._fix, self._to, self._fn = fix, to, fn

    def of_inputs(self, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return args, kwargs
        values = self._convert(name_arguments(args, kwargs))
        if values is None:
            return args, kwargs
        return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :]))

    def of_any(self, obj: Any) -> Any:
        """``obj`` is the positional arguments, the keyword arguments or just one."""
        if type(obj) is dict:
            return self.of_inputs((), obj)[1]
        if type(obj) is tuple:
            return self.of_inputs(obj, {})[0]
        return self.of_inputs((obj,), {})[0][0]

    def of_output(self, output: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return output
        return (self._convert({"the output": output}) or [output])[0]

    def _is_needed(self, tensor: Tensor) -> bool:
        if isinstance(self._to, torch.dtype):
            return tensor.is_floating_point() and tensor.dtype != self._to
        return tensor.device != self._to and not tensor.is_meta

    def _convert(self, named: dict[str, Any]) -> list[Any] | None:
        holding = []
        for name, value in named.items():
            if type(value) not in ATOMS and not isinstance(value, Tensor):
                found = search(value, self._is_needed)
                warn_if_costly(self._fix, found, name, value)
                if found.tensors:
                    holding.append((name, value))
        if not holding:
            return None
        # All at once, so that what they share stays shared
        nest = Nest([value for _, value in holding])
        new = {
            key: self._fn(tensor) if self._fn else tensor.to(self._to)
            for key, tensor in nest.tensors.items()
            if self._is_needed(tensor)
        }
        verb = "cast" if isinstance(self._to, torch.dtype) else "moved"
        warn_of_change(
            self._fix,
            f"{verb} a tensor in {describe(*holding[0])} to {self._to}, and so copied "
            "the containers around it. Stock torch leaves it as it is",
        )
        nest.replace(new)
        return [new.get(id(value), value) for value in named.values()]
