"""Times single calls of the release's traversals and of ours, taking turns in one process.

Runs on stock torch. Its argument is a folder with the patched files.
"""

import ast
import functools
import importlib.util
import json
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.distributed import utils as stock_utils
from torch.distributed.fsdp import _common_utils
from torch.nn.parallel import distributed as ddp
from torch.utils._pytree import tree_flatten

ROUNDS = 15
ROUND_SECONDS = 0.003
LEAVES = (100, 1_000, 10_000)

Walk = Callable[[Any], Any]


@dataclass
class Nested:
    key: Any
    value: Any


def _load(name: str, folder: Path) -> Any:
    path = folder / f"{name.replace('.', '/')}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_ddp_finder(folder: Path, containers: Any) -> Any:
    """DDP's patched `_find_tensors` alone, since its module cannot be imported twice."""
    tree = ast.parse((folder / "torch/nn/parallel/distributed.py").read_bytes())
    tree.body = [node for node in tree.body if getattr(node, "name", "") == "_find_tensors"]
    names = vars(containers) | vars(ddp)
    exec(compile(tree, "distributed.py", "exec"), names)
    return names["_find_tensors"]


def _best_microseconds(walks: list[Walk], nest: Any) -> list[float]:
    timers = [timeit.Timer(functools.partial(w, nest), timer=time.thread_time) for w in walks]
    counts = [max(1, int(ROUND_SECONDS * 5 / max(timer.timeit(5), 1e-6))) for timer in timers]
    rounds = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [min(seconds) * 1e6 for seconds in zip(*rounds, strict=True)]


def _tensors(count: int) -> list[Any]:
    return [torch.ones(1, requires_grad=True) for _ in range(count)]


def main() -> None:
    containers = _load("torch.distributed._containers", Path(sys.argv[1]))
    utils = _load("torch.distributed.utils", Path(sys.argv[1]))
    find_for_ddp = _load_ddp_finder(Path(sys.argv[1]), containers)
    cpu, other = torch.device("cpu"), torch.ones(1)

    def flatten(nest: Any) -> list[Any]:
        return [t for t in tree_flatten(nest)[0] if torch.is_tensor(t) and t.requires_grad]

    def apply(module: Any, function: Walk) -> Walk:
        return lambda nest: module._apply_to_tensors(function, nest)

    # Each job: the release's own way, then ours. The replacement costs nothing to make.
    jobs: dict[str, list[Walk]] = {
        "find, FSDP2": [
            getattr(_common_utils, "collect_grad_tensors", flatten),
            lambda nest: [t for t in containers.find_tensors(nest) if t.requires_grad],
        ],
        "find, DDP": [
            lambda nest: list(ddp._find_tensors(nest)),
            lambda nest: list(find_for_ddp(nest)),
        ],
        "visit": [apply(module, lambda t: t) for module in (stock_utils, utils)],
        "replace": [apply(module, lambda t: other) for module in (stock_utils, utils)],
        "move": [
            lambda nest: stock_utils._recursive_to(nest, cpu, False),
            lambda nest: utils._recursive_to(nest, cpu, False),
        ],
    }
    nests = {
        "tensor": _tensors(1)[0],
        "tuple of 3": tuple(_tensors(3)),
        "tuple of 100": tuple(_tensors(100)),
        "dict of 100": dict(enumerate(_tensors(100))),
    }
    calls = []
    for job, walks in jobs.items():
        for name, nest in nests.items():
            stock, ours = _best_microseconds(walks, nest)
            calls.append({"job": job, "input": name, "stock_us": stock, "ours_us": ours})
    growth = []
    for leaves in LEAVES:
        layers = [Nested(*_tensors(2)) for _ in range(leaves // 2)]
        stock, ours = (each / leaves for each in _best_microseconds(jobs["replace"], layers))
        growth.append({"leaves": leaves, "stock_us_per_leaf": stock, "ours_us_per_leaf": ours})
    print(json.dumps({"calls": calls, "growth": growth}))


if __name__ == "__main__":
    main()
