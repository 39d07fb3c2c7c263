"""Keeps several nodes in step, each of which runs the same command of ours.

They meet in a folder of the cache. All of them get every node's records, so all decide alike.
"""

import hashlib
import json
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.jobs.surroundings import REMOTE_STARTERS
from torch_overlay.system import atomic, console
from torch_overlay.system.cache import cache_dir

_PAUSE = 0.1  # seconds


class Nodes:
    """A single node. It has nobody to wait for."""

    count, index = 1, 0

    def exchange(self, message: Any) -> list[Any]:
        """Waits for every node's message."""
        return [message]

    def report_failure(self) -> None:
        """Tells the others, before the next exchange, that their ranks wait in vain."""

    def has_failure(self) -> bool:
        return False

    def own(self, path: Path) -> Path:
        """This node's name for a file that every node writes."""
        return self.of_all(path)[self.index]

    def of_all(self, path: Path) -> list[Path]:
        """Each node's name for it."""
        others = [f"{path.stem}.node{index}{path.suffix}" for index in range(1, self.count)]
        return [path, *map(path.with_name, others)]


class _Meeting(Nodes):
    def __init__(self, folder: Path, count: int, name: str, patience: float) -> None:
        self.folder, self.count, self.name, self.patience = folder, count, name, patience
        self.members: list[str] = []
        self.round = 0

    def beat(self, stopped: threading.Event) -> None:
        while True:
            with suppress(OSError):
                self._post(f"{self.name}.alive", time.time())
            if stopped.wait(0.5):
                return

    def gather(self) -> None:
        """A node counts once its beat has changed. One that was killed earlier never does."""
        first: dict[str, Any] = {}
        alive: set[str] = set()
        deadline = time.monotonic() + self.patience
        while len(alive) < self.count:
            if time.monotonic() > deadline:
                raise OverlayError(
                    f"only {len(alive)} of the job's {self.count} nodes came to {self.folder}",
                    "The job was not run. Start this command on every node, and set "
                    "TORCH_OVERLAY_CACHE to a folder that they share.",
                    "Or pass --nodes 1 --in-place to watch this node alone, and let the job write.",
                )
            time.sleep(_PAUSE)
            for path in self.folder.glob("*.alive"):
                beat = self._read(path.name)
                if first.setdefault(path.stem, beat) != beat:
                    alive.add(path.stem)
        self.members = sorted(alive)
        self.index = self.members.index(self.name)

    def exchange(self, message: Any) -> list[Any]:
        self._post(f"{self.name}.{self.round}", [message])
        messages = [self._wait_for(member, f"{member}.{self.round}") for member in self.members]
        (self.folder / f"{self.name}.{self.round - 1}").unlink(missing_ok=True)
        self.round += 1
        return messages

    def report_failure(self) -> None:
        self._post(f"{self.members[0]}.{self.round}.failed", True)

    def has_failure(self) -> bool:
        return bool(self._read(f"{self.members[0]}.{self.round}.failed"))

    def leave(self) -> None:
        """The first node stays until the others have read all, and then clears up."""
        self._post(f"{self.name}.left", [True])
        if self.members and not self.index:
            with suppress(OverlayError):
                for member in self.members:
                    self._wait_for(member, f"{member}.left")
        if not self.index:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _wait_for(self, member: str, name: str) -> Any:
        beat, heard_at = None, time.monotonic()
        while True:
            has_left = self._read(f"{member}.left")
            if found := self._read(name):
                return found[0]
            if (latest := self._read(f"{member}.alive")) != beat:
                beat, heard_at = latest, time.monotonic()
            if has_left or time.monotonic() - heard_at > self.patience:
                number = self.members.index(member)
                raise OverlayError(f"node {number} has stopped", "Its own output says why.")
            time.sleep(_PAUSE)

    def _post(self, name: str, content: Any) -> None:
        atomic.write({self.folder / name: json.dumps(content).encode()}, mode=0o600)

    def _read(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            if name in os.listdir(self.folder):  # on NFS, a look-up that failed is remembered
                return json.loads((self.folder / name).read_bytes())
        return None


def count_of(command: Sequence[str]) -> int:
    """How many copies of our command take part, by Slurm's variables or torchrun's options."""
    if not {*REMOTE_STARTERS, "mpirun", "mpiexec"}.isdisjoint(map(os.path.basename, command)):
        return 1  # the command starts the other nodes itself
    for text in (os.environ.get("SLURM_STEP_NUM_TASKS"), _option(command, "nnodes")):
        if text and text.isdecimal() and int(text) > 1:
            return int(text)
    return 1


@contextmanager
def joined(command: Sequence[str], count: int, patience: float) -> Iterator[Nodes]:
    if count == 1:
        yield Nodes()
        return
    job = [os.environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "MASTER_PORT")]
    job += [_option(command, name) for name in ("rdzv.id", "rdzv.endpoint", "master.port")]
    folder = cache_dir() / f"nodes-{hashlib.sha256(repr(job).encode()).hexdigest()[:16]}"
    place = os.environ.get("SLURM_PROCID") or _option(command, "node.rank") or ""
    meeting = _Meeting(folder, count, f"{place:0>6}-{uuid.uuid4().hex}", patience)
    stopped = threading.Event()
    heart = threading.Thread(target=meeting.beat, args=[stopped])
    heart.start()
    try:
        console.note(f"waiting for all {count} nodes")
        meeting.gather()
        yield meeting
    except BaseException:
        if meeting.members:
            meeting.report_failure()
        raise
    finally:
        stopped.set()
        heart.join()
        meeting.leave()


def _option(command: Sequence[str], name: str) -> str | None:
    found = re.search(rf"--{name}[= ]([\w.:-]+)", " ".join(command))
    return found[1] if found else None
