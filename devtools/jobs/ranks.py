"""Runs in each forked rank: takes one job after another, and sends back its record.

The two ranks compare notes before each collective that Python can see, so that one which fails or
goes astray does not leave the other waiting.
"""

import functools
import gc
import os
import re
import sys
import types
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist

from torch_overlay.testing.devices.placements import SIM_BACKEND
from torch_overlay.testing.sim import simulator
from torch_overlay.testing.standins import standin

_GRACE = 0.5  # seconds for which a rank that has failed waits for the other
_WATCHED = (
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "gather_object",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter_object_list",
)


class RanksDisagree(Exception):
    pass


class _Rank:
    def __init__(self, rank: int, peer: Connection, device: str) -> None:
        self.rank, self.peer, self.device = rank, peer, device
        self.collectives: list[str] = []
        self.meshes: dict[tuple[int, ...], Any] = {}  # a new mesh would cost new process groups
        self.peer_is_done = self.is_inside = False
        for name in _WATCHED:
            if hasattr(dist, name):
                setattr(dist, name, functools.partial(self._call, name, getattr(dist, name)))

    def _call(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.is_inside:
            return function(*args, **kwargs)
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
        is_sized = tensors and "object" not in name
        mine = f"{name} {tensors[0].numel()} {tensors[0].dtype}" if is_sized else name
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

    def run(self, question: dict[str, Any]) -> dict[str, Any]:
        job = sys.modules["job"] = types.ModuleType("job")
        self.collectives, self.peer_is_done = [], False
        exec(compile(question["script"], "job.py", "exec"), vars(job))
        vars(job)["MESHES"] = self.meshes
        error = ""
        try:
            job.run(self.rank, *question["arguments"][self.rank])
        except BaseException as raised:  # as a CheckpointException is
            error = _describe(raised)
        if self.device == "sim":
            torch.sim.synchronize()  # as its process's end would: the next job frees what it left
            if races := torch.sim.take_races():
                error = error or "Race: " + _plain(races[0])
        return dict(job.RECORD, collectives=self.collectives, error=error)

    def wait_for_the_peer(self, *, has_failed: bool) -> bool:
        """Whether it came. It does not if it waits for this rank in a collective out of sight."""
        self.peer.send(None)
        while not self.peer_is_done:
            if has_failed and not self.peer.poll(_GRACE):
                return False
            self.peer_is_done = self.peer.recv() is None
        return True


def _describe(error: BaseException) -> str:
    if failures := getattr(error, "failures", None):
        return _describe(failures[min(failures)][0])
    is_left_alone = re.search(r"(closed|reset) by peer|Broken pipe", str(error))
    if is_left_alone or isinstance(error, (EOFError, RanksDisagree)):
        return f"RanksDisagree: {_plain(str(error))}"
    return f"{type(error).__name__}: {_plain(str(error))}"


def _plain(message: str) -> str:
    """Its first line, less what differs from one run to the next."""
    line = message.strip().partition("\n")[0]
    line = re.sub(r"(?<=\{)[^{}]*(?=\})", lambda m: ", ".join(sorted(m[0].split(", "))), line)
    return re.sub(r"0x[0-9a-f]+|/tmp\S+|\d{9,}", "...", line)[:200]


def serve(rank: int, device: str, store: str, parent: Connection, peer: Connection) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if device == "sim":
        simulator.seat(rank, 2)
    standin.install(device)
    backend = SIM_BACKEND if device == "sim" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(store, 2), rank=rank, world_size=2)
    runner = _Rank(rank, peer, device)
    while True:
        gc.freeze()  # so that a job's own collection has little to search
        question = parent.recv()
        record = runner.run(question)
        has_failed = bool(record["error"])
        try:
            goes_on = runner.wait_for_the_peer(has_failed=has_failed)
        except (EOFError, OSError):
            goes_on = False
        # DDP may have left an all-reduce of its own under way.
        goes_on &= not (has_failed and question["is_ddp"] and record["stage"] == "train")
        parent.send((record, goes_on))
        if not goes_on:
            os._exit(0)  # which ends the other rank's wait with an error
