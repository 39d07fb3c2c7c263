"""Models whose blocks talk through a mutable argument, as shared key and value states do."""

import collections
import types
from collections.abc import Callable
from dataclasses import dataclass
from operator import getitem, setitem
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_overlay.testing.twins import WIDTH


@dataclass
class States:
    seed: Any = None
    hidden: Any = None
    key0: Any = None
    key1: Any = None


@dataclass(frozen=True)
class Store:
    new: Callable[[], Any]
    put: Callable[[Any, str, Any], None]
    get: Callable[[Any, str], Any]


def _append(pairs, name, value):
    pairs.append((name, value))


def _last(pairs, name):
    return dict(pairs)[name]


STORES = {
    "dict": Store(dict, setitem, getitem),
    "dataclass": Store(States, setattr, getattr),
    "list": Store(list, _append, _last),
    "user-dict": Store(collections.UserDict, setitem, getitem),
    "namespace": Store(types.SimpleNamespace, setattr, getattr),
}


class Writer(nn.Module):
    """Adds the keys of earlier blocks to its output, and the first two write one of their own.

    Without ``x``, it takes its input from the store and leaves its output there.
    """

    def __init__(self, store, index, checkpointed=False):
        super().__init__()
        self.store, self.index, self.checkpointed = store, index, checkpointed
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH) if index < 2 else None

    def forward(self, x=None, *, states):
        if self.checkpointed:
            return checkpoint(self.compute, x, states, use_reentrant=False)
        return self.compute(x, states)

    def compute(self, x, states):
        source = self.store.get(states, "hidden") if x is None else x
        output = self.linear(source).tanh()
        for earlier in range(self.index):
            key = self.store.get(states, f"key{earlier}")
            assert key is not None, "the write was lost"
            output = output + key
        if self.key is not None:
            # After the output, so that its backward runs before any hook on the output.
            self.store.put(states, f"key{self.index}", self.key(source).tanh())
        if x is not None:
            return output
        self.store.put(states, "hidden", output)
        return None


class Outer(Writer):
    """A unit whose writing is done by a unit inside it."""

    def __init__(self, store, index):
        super().__init__(store, 2)
        self.inner = Writer(store, index)

    def compute(self, x, states):
        self.store.put(states, "hidden", self.linear(self.store.get(states, "hidden")))
        self.inner(states=states)


class Sharing(nn.Module):
    """Three blocks that get the same store.

    It starts empty, or ``seeded`` with an fp32 tensor that mixed precision must cast. If
    ``carried``, the activations travel in it too, and the blocks return nothing.
    """

    def __init__(self, store, seeded=False, carried=False, nested=False, checkpointed=False):
        super().__init__()
        self.store, self.seeded, self.carried = store, seeded, carried
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(
            Outer(store, index) if nested else Writer(store, index, checkpointed)
            for index in range(3)
        )

    def forward(self, x):
        states, seed, x = self.store.new(), x.float(), self.stem(x)
        if self.seeded:
            self.store.put(states, "seed", seed)
        if self.carried:
            self.store.put(states, "hidden", x)
        for block in self.blocks:
            x = block(states=states) if self.carried else block(x, states=states)
        if self.seeded:
            assert self.store.get(states, "seed") is seed, "a cast shows in the caller's store"
        return self.store.get(states, "hidden") if self.carried else x


class _Scripted(nn.Module):
    def __init__(self, script):
        super().__init__()
        self.script, self.linear = script, nn.Linear(WIDTH, WIDTH)

    def forward(self, *args, **kwargs):
        return self.script(self.linear, *args, **kwargs)


def scripted(script):
    """A module with one layer, whose forward is ``script(layer, *args, **kwargs)``."""
    return _Scripted(script)
