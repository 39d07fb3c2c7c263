"""Finds a job's processes, and among them a Python that runs without the recorder."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_START_UP = 0.5  # seconds of CPU, after which a Python is past its `sitecustomize`


class Process(NamedTuple):
    pid: int
    program: tuple[bytes, bytes]  # its start time and its stack, which `exec` moves
    cpu_seconds: float


def by_parent() -> dict[int, list[Process]]:
    found = defaultdict(list)
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has just ended
            facts = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            seconds = int(facts[11]) / os.sysconf("SC_CLK_TCK")
            found[int(facts[1])].append(Process(int(pid), (facts[19], facts[25]), seconds))
    return found


class RollCall:
    """The recorder maps a file, the mark, into memory. That outlasts a fork, and no `exec`."""

    def __init__(self) -> None:
        self._recorded: set[object] = set()

    def absentee(self, mark: str, *, needs_fences: bool) -> str | None:
        """The command line of one. With no fences to keep, only a Python with torch matters."""
        children = by_parent()
        waiting = children.pop(os.getpid(), [])
        while waiting:
            process = waiting.pop()
            waiting += children.pop(process.pid, [])
            with suppress(OSError):
                # Twice, since the map of a process that ends is cut short.
                if all(self._is_absent(process, mark, needs_fences) for _ in range(2)):
                    words = Path(f"/proc/{process.pid}/cmdline").read_bytes()
                    return words.replace(b"\0", b" ").decode(errors="replace").strip()[:200]
        return None

    def _is_absent(self, process: Process, mark: str, needs_fences: bool) -> bool:
        if (process.pid, process.program) in self._recorded:
            return False
        mapped = Path(f"/proc/{process.pid}/maps").read_bytes()
        if os.fsencode(mark) in mapped:
            self._recorded.add((process.pid, process.program))
            return False
        if b"/libtorch_python." in mapped:
            return True
        is_python = Path(f"/proc/{process.pid}/exe").readlink().name.startswith("python")
        return needs_fences and is_python and bool(mapped) and process.cpu_seconds > _START_UP
