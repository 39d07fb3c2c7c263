"""What one run of the job gave, read from the files that its ranks wrote."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch_overlay.explain.logs import LogEntry

KINDS = ("initial weight", "gradient", "weight")  # in the order in which a step has them


class Summary(NamedTuple):
    """Of one rank's part of a tensor: see `recorder.summaries`."""

    checksum: int
    norm: float
    first: float
    second: float
    precision: float


class Spot(NamedTuple):
    step: int
    kind: str
    rank: int
    parameter: str


@dataclass(frozen=True)
class Trial:
    label: str
    fixes: tuple[str, ...] = ()
    failure: str = ""  # why it did not get through its steps
    error: LogEntry | None = None  # the first in its log, if it failed
    world: int = 1
    steps: dict[int, int] = field(default_factory=dict)  # taken, by each rank that was seen
    tensors: dict[Spot, Summary] = field(default_factory=dict)  # a gradient of None has none
    replicas: dict[tuple[int, str], str] = field(default_factory=dict)  # by rank and parameter
    step_seconds: float | None = None  # the median, without the recording
    recording_seconds: float | None = None
    peak_memory: int | None = None  # of the largest rank

    @property
    def length(self) -> int:
        """The steps that every rank took, of those that took any."""
        return min(filter(None, self.steps.values()), default=0)

    @property
    def result(self) -> str:
        return "failed" if self.failure else "ran" if self.length else "no step"


def numbers_in(folder: Path, kind: str) -> list[tuple[int, ...]]:
    """Of the files of that kind. The first is the rank; for a step, the second is its number."""
    return [tuple(map(int, path.stem.split("-")[1:])) for path in folder.glob(f"{kind}-*.json")]


def contents(folder: Path, kind: str) -> Iterator[tuple[tuple[int, ...], Any]]:
    for numbers in sorted(numbers_in(folder, kind)):
        path = folder / f"{'-'.join([kind, *map(str, numbers)])}.json"
        with suppress(ValueError):  # the rank died as it wrote
            yield numbers, json.loads(path.read_bytes())


def read(folder: Path, label: str, fixes: tuple[str, ...]) -> Trial:
    starts = {rank: start["world"] for (rank,), start in contents(folder, "start")}
    steps = dict.fromkeys(starts, 0)
    tensors: dict[Spot, Summary] = {}
    replicas: dict[tuple[int, str], str] = {}
    memory = []
    ends: dict[tuple[int, int], float] = {}
    recording: dict[tuple[int, int], float] = defaultdict(float)
    for (rank, step, _), record in contents(folder, "step"):
        steps[rank] = step
        for kind, named in record["tensors"].items():
            tensors |= {Spot(step, kind, rank, n): Summary(*each) for n, each in named.items()}
        replicas |= {(rank, name): group for name, group in record["replicas"].items()}
        ends[rank, step] = max(record["time"], ends.get((rank, step), 0))
        recording[rank, step] += record["recording"]
        memory.append(record["memory"])
    later = [(before, now) for before, now in pairwise(ends) if before[0] == now[0]]
    return Trial(
        label,
        fixes,
        world=max(starts.values(), default=1),
        steps=steps,
        tensors=tensors,
        replicas=replicas,
        step_seconds=_median([ends[now] - ends[before] - recording[now] for before, now in later]),
        recording_seconds=_median([recording[now] for _, now in later]),
        peak_memory=max(memory, default=None),
    )


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None
