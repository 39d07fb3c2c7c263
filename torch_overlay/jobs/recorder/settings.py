"""What the launcher tells the recorder, and the folder through which the recorder answers."""

from __future__ import annotations

import glob
import json
import os
import time
from typing import Any, NamedTuple, NoReturn

FOLDER = "TORCH_OVERLAY_RECORDS"  # the variable that names it
SETTINGS, REFUSAL = "settings.json", "refusal"  # files in it
REMOTE_START, OTHER_NODES, OBJECT_STORE = "start", "nodes", "store"  # a refusal's first word
CALLS = "calls-"  # and a rank: the file with a line for each of its collectives
HALT = "halt"  # the call in the last line, if the rank has taken all its steps
RELEASED, UNEVEN = "ranks-released", "ranks-uneven"  # records: see Note [Uneven ranks]
# How far a run goes: for some steps, to the job's next save, or for some steps after that.
STEPS, TO_SAVE, PAST_SAVE = "steps", "to save", "past save"


class Orders(NamedTuple):
    folder: str
    goal: str
    steps: int
    step_limit: int
    torch: str  # the folder of the package
    fixes: list[str]
    owners: dict[str, dict[str, list[str]]]  # the fixes of each line, by path and line number
    mounts_outside: str | None  # the launcher's mount namespace, if the job has a sandbox
    boot: str  # tells this machine from others
    has_peers: bool  # whether the other nodes have launchers of their own
    resume_from: str | None  # what the run before this one saved; empty if its path is not known
    checks: bool = False  # whether to record what `check` needs
    expected_save: int | None = None  # the step after which an earlier run saved

    @property
    def is_resumed(self) -> bool:
        return self.resume_from is not None

    def path(self, name: str) -> str:
        return os.path.join(self.folder, f"{name}.json")

    def files(self, pattern: str) -> list[str]:
        return glob.glob(os.path.join(glob.escape(self.folder), pattern))

    def write(self, name: str, content: Any) -> None:
        with open(self.path(name), "w") as file:
            json.dump(content, file)

    def halt(self) -> NoReturn:
        """The job must not end either, or a shell script would go on to its next command."""
        while os.path.isdir(self.folder):
            time.sleep(0.2)
        os._exit(0)  # on another node, which the launcher does not reach

    def refuse(self, kind: str, subject: str) -> NoReturn:
        """The job could catch an exception."""
        with open(os.path.join(self.folder, REFUSAL), "w", errors="replace") as file:
            file.write(f"{kind} {subject}\n")
        self.halt()


def read() -> Orders | None:
    try:
        with open(os.path.join(os.environ[FOLDER], SETTINGS)) as file:
            return Orders(**json.load(file))
    except (KeyError, FileNotFoundError):
        return None


def mounts() -> str:
    return os.readlink("/proc/self/ns/mnt")


def boot() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read()
