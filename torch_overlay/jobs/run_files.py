"""Where `--logs` and `--keep` put each run's files, in folders that may hold others too."""

import itertools
import os
import re
from pathlib import Path

from torch_overlay.jobs.nodes import Nodes
from torch_overlay.system import atomic, console


def log(folder: Path, number: int) -> Path:
    return folder.resolve() / f"run-{number}.log"


def writes(folder: Path, number: int) -> Path:
    return folder.resolve() / f"run-{number}"


def up_to(last: int, logs: Path | None, keep: Path | None, nodes: Nodes) -> list[Path]:
    """Those of all nodes. A run that saw them would not start from the disk as the user left it."""
    found = []
    for number in range(1, last + 1):
        if logs:
            found += nodes.of_all(log(logs, number))
        if keep:
            found += nodes.of_all(writes(keep, number))
    return found


def set_earlier_logs_aside(folder: Path, nodes: Nodes) -> None:
    """This node's. They all get the same new ending, so that they still read as one set."""
    earlier = []
    for path in sorted(folder.resolve().iterdir()):
        found = re.match(r"run-(\d+)", path.name)
        if found and path == nodes.own(log(folder, int(found[1]))):
            earlier.append(path)
    if not earlier:
        return
    for ending in itertools.count(1):
        if not any(os.path.lexists(f"{path}.{ending}") for path in earlier):
            break
    for path in earlier:
        atomic.publish(path, Path(f"{path}.{ending}"))
    example = f"{earlier[0].name}.{ending}"
    console.note(f"{folder} holds {len(earlier)} earlier log(s): renamed, as in {example}")
