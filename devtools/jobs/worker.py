"""Runs in the target's interpreter: takes a job a line, and answers with what each rank saw.

Two forked ranks run one job after another, which is ten times as quick as a fork for each.
"""

import gc
import json
import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from devtools.jobs import ranks, records, signatures
from torch_overlay.testing import releases
from torch_overlay.testing.sim import simulator
from torch_overlay.testing.standins import standin

_DEVICE = sys.argv[-1]
_TICK = 0.05  # seconds between two looks at the ranks
_IDLE_TICKS = 30  # for which both must sleep to have hung. A starved rank does not sleep.
_MOST_TICKS = 2400  # for ranks that spin
_JOBS_FOR_A_PAIR = 300  # what jobs leak stays until their ranks end


class _Pair:
    def __init__(self, folder: str) -> None:
        context = multiprocessing.get_context("fork")
        store = os.path.join(tempfile.mkdtemp(dir=folder), "store")
        self.ends: list[Connection] = []
        self.processes = []
        peers = context.Pipe()
        for rank in range(2):
            ours, theirs = context.Pipe()

            def serve(rank: int = rank, theirs: Connection = theirs) -> None:
                peers[1 - rank].close()  # or this rank would never see the other one end
                ranks.serve(rank, _DEVICE, store, theirs, peers[rank])

            self.ends.append(ours)
            self.processes.append(context.Process(target=serve, daemon=True))
            self.processes[-1].start()
            theirs.close()
        for peer in peers:
            peer.close()
        self.jobs_left = _JOBS_FOR_A_PAIR

    def run(self, question: dict[str, Any]) -> records.Run:
        self.jobs_left -= 1
        for end in self.ends:
            end.send(question)
        found: dict[Connection, records.Record] = {}
        idle = 0
        for _ in range(_MOST_TICKS):
            waiting = [end for end in self.ends if end not in found]
            if not waiting or idle == _IDLE_TICKS:
                break
            ready = wait(waiting, _TICK)
            found |= {end: self._receive(end) for end in waiting if end in ready}
            idle = 0 if ready or self._is_busy() else idle + 1
        if len(found) < 2:
            self.jobs_left = 0
        return [found.get(end) or records.lost(records.HUNG) for end in self.ends]

    def _receive(self, end: Connection) -> records.Record:
        try:
            record, goes_on = end.recv()
        except (EOFError, OSError):
            record, goes_on = records.lost(records.DIED), False
        if not goes_on:
            self.jobs_left = 0
        return dict(record)

    def _is_busy(self) -> bool:
        """Whether a rank's main thread runs, or waits for a core or for the disk."""
        for process in self.processes:
            if process.is_alive():
                status = Path(f"/proc/{process.pid}/stat").read_text()
                if status.rpartition(")")[2].split()[0] in "RD":
                    return True
        return False

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    gc.disable()  # All that is imported here stays, and each collection would walk it again.
    releases.preload()
    if _DEVICE == "sim":
        simulator.install()
    standin.needed(_DEVICE)  # It probes once, here.
    menu = signatures.menu()  # which also imports each wrapper before the fork
    gc.freeze()
    gc.enable()
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = folder  # for what a rank that is killed leaves behind
        pair = _Pair(folder)

        def run(question: dict[str, Any]) -> records.Run:
            nonlocal pair
            found = pair.run(question)
            if pair.jobs_left <= 0:
                pair.stop()
                pair = _Pair(folder)
            return found

        for question in map(json.loads, sys.stdin):
            if question == "menu":
                print("answer", json.dumps(menu), file=answers)
                continue
            found = run(question)
            if any(record["error"] == records.HUNG for record in found):
                found = run(question)  # a hang counts only if it comes again
            print("answer", json.dumps(found), file=answers)
        pair.stop()


if __name__ == "__main__":
    main()
