"""Runs in the target's interpreter: takes a script a line, and answers with what each rank saw.

Two forked ranks run one job after another, which is ten times as quick as a fork for each. They
compare notes before each collective, so that a rank which fails or goes astray does not leave the
other waiting. DDP's collectives are out of sight, so its failures cost a new pair of ranks.
"""

import functools
import gc
import json
import multiprocessing
import os
import sys
import tempfile
import types
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist

from torch_overlay.testing import releases
from torch_overlay.testing.devices.seating import SIM_BACKEND
from torch_overlay.testing.sim import simulator
from torch_overlay.testing.standins import standin

_DEVICE = sys.argv[-1]
_PATIENCE = 10  # seconds for one job
_WATCHED = (
    "all_gather_into_tensor",
    "all_gather_single",
    "reduce_scatter_tensor",
    "reduce_scatter_single",
    "all_reduce",
)


class RanksDisagree(Exception):
    pass


class _Rank:
    def __init__(self, rank: int, peer: Connection) -> None:
        self.rank, self.peer = rank, peer
        self.collectives: list[str] = []
        self.peer_is_done = self.is_inside = False
        for name in _WATCHED:
            if hasattr(dist, name):
                setattr(dist, name, functools.partial(self._call, name, getattr(dist, name)))

    def _call(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.is_inside:
            return function(*args, **kwargs)
        tensor = next(x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor))
        mine = f"{name} {tensor.numel()} {tensor.dtype}"
        self.collectives.append(mine)
        if self.peer_is_done:
            raise RanksDisagree(f"{mine} against nothing")
        self.peer.send(mine)
        theirs = self.peer.recv()
        self.peer_is_done = theirs is None
        if theirs != mine:
            raise RanksDisagree(f"{mine} against {theirs}")
        self.is_inside = True
        try:
            return function(*args, **kwargs)
        finally:
            self.is_inside = False

    def run(self, script: str) -> dict[str, Any]:
        job = sys.modules["job"] = types.ModuleType("job")
        self.collectives, self.peer_is_done = [], False
        getattr(
            sys.modules.get("torch.distributed._behavior_changes"), "_warned_fixes", set()
        ).clear()
        exec(compile(script, "job.py", "exec"), vars(job))
        record: dict[str, Any] = {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for side, wrapped in (("unwrapped", False), ("wrapped", True)):
                try:
                    record[side] = job.run(self.rank, wrapped)
                except Exception as error:
                    message = str(error).strip().partition("\n")[0][:200]
                    record[side] = {"error": f"{type(error).__name__}: {message}"}
                if _DEVICE == "sim" and (races := torch.sim.take_races()):
                    record[side] = {"error": record[side].get("error") or races[0]}
        warned = any("--safe" in str(each.message) for each in caught)
        record["wrapped"] |= {"collectives": self.collectives, "warned": warned}
        return record

    def wait_for_the_peer(self) -> None:
        self.peer.send(None)
        while not self.peer_is_done:
            self.peer_is_done = self.peer.recv() is None


def _serve(rank: int, store: str, parent: Connection, peer: Connection) -> None:
    torch.set_num_threads(1)
    if _DEVICE == "sim":
        simulator.seat(rank, 2)
    standin.install(_DEVICE)
    backend = SIM_BACKEND if _DEVICE == "sim" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(store, 2), rank=rank, world_size=2)
    runner = _Rank(rank, peer)
    gc.freeze()
    while True:
        script = parent.recv()
        record = runner.run(script)
        parent.send(record)
        if _ends_the_pair(script, record):
            os._exit(0)
        runner.wait_for_the_peer()


def _ends_the_pair(script: str, record: dict[str, Any]) -> bool:
    return "DistributedDataParallel(" in script and "error" in record["wrapped"]


class _Pair:
    def __init__(self, folder: str) -> None:
        context = multiprocessing.get_context("fork")
        store = os.path.join(tempfile.mkdtemp(dir=folder), "store")
        self.ends, self.processes = [], []
        for rank, peer in enumerate(context.Pipe()):
            ours, theirs = context.Pipe()
            self.ends.append(ours)
            self.processes.append(
                context.Process(target=_serve, args=(rank, store, theirs, peer), daemon=True)
            )
            self.processes[-1].start()
            theirs.close()
        self.is_usable = True

    def run(self, script: str) -> list[dict[str, Any]]:
        for end in self.ends:
            end.send(script)
        records = [self._receive(end) for end in self.ends]
        self.is_usable &= not any(_ends_the_pair(script, record) for record in records)
        return records

    def _receive(self, end: Connection) -> dict[str, Any]:
        try:
            if end.poll(_PATIENCE if self.is_usable else 0.1):
                return dict(end.recv())
            error = "the rank hung"
        except (EOFError, OSError):
            error = "the rank died"
        self.is_usable = False
        return {"unwrapped": {"error": error}, "wrapped": {"error": error}}

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    releases.preload()
    if _DEVICE == "sim":
        simulator.install()
    standin.needed(_DEVICE)  # It probes once, here.
    with tempfile.TemporaryDirectory() as folder:
        pair = _Pair(folder)
        for line in sys.stdin:
            print("answer", json.dumps(pair.run(json.loads(line))), file=answers)
            if not pair.is_usable:
                pair.stop()
                pair = _Pair(folder)
        pair.stop()


if __name__ == "__main__":
    main()
