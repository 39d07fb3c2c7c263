"""The process that holds a run's sandbox, starts its command, and ends all that this started.

It is a process of its own, so that it cleans up even if `compare` is killed. Launchers put their
ranks in new sessions, which a process group does not reach, so it adopts the orphans instead.
It answers each line of JSON on its standard input with one line: see `keeper_link`.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from torch_overlay.jobs import namespaces, processes
from torch_overlay.jobs.sandbox import Sandbox
from torch_overlay.jobs.surroundings import Surroundings
from torch_overlay.system import process_trees

_CANNOT_RUN = 126


class _Requests:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._sandbox: Sandbox | None = None
        self._job: subprocess.Popen[bytes] | None = None
        self._roll_call = processes.RollCall()

    def build_sandbox(self, around: dict[str, Any], shared: str) -> dict[str, str]:
        self._sandbox = Sandbox(Surroundings(**around), Path(shared), self._cleanup)
        return self._sandbox.read_only

    def start(self, command: list[str], variables: dict[str, str], log: str) -> None:
        self._job = None
        with open(log, "ab") as output:
            try:
                self._job = subprocess.Popen(
                    command,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    preexec_fn=self._sandbox.enter if self._sandbox else None,
                )
            except subprocess.SubprocessError:
                raise OSError("the job cannot enter its sandbox") from None
            except OSError as error:
                output.write(os.fsencode(f"OSError: cannot run {command[0]}: {error.strerror}\n"))

    def status(self) -> int | None:
        """As a shell gives it. None while the command runs."""
        code = self._job.poll() if self._job else _CANNOT_RUN
        return 128 - code if code and code < 0 else code

    def unrecorded(self, mark: str) -> str | None:
        return self._roll_call.absentee(mark, needs_fences=self._sandbox is not None)

    def stop(self) -> None:
        _end_all()

    def remove(self, path: str) -> None:
        (self._sandbox.inside(Path(path)) if self._sandbox else Path(path)).unlink(missing_ok=True)

    def copy_writes(self, destination: str) -> None:
        if self._sandbox:
            self._sandbox.copy_writes(Path(destination))


def _children() -> list[int]:
    return [child.pid for child in processes.by_parent().get(os.getpid(), [])]


def _end_all() -> None:
    """The children of those that end become ours, and go in the next round."""
    while children := _children():
        process_trees.end(*children)


def main() -> None:
    namespaces.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # as Slurm sends it to every process
    with ExitStack() as cleanup, suppress(BrokenPipeError):
        requests = _Requests(cleanup)
        try:
            for line in sys.stdin:
                name, arguments = json.loads(line)
                try:
                    answer = {"result": getattr(requests, name)(*arguments)}
                except OSError as error:
                    answer = {"error": str(error)}
                print(json.dumps(answer), flush=True)
        finally:
            _end_all()
