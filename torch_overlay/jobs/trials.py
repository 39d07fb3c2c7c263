"""What one run of the job gave, read from the files that its ranks wrote."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from torch_overlay.explain.logs import LogEntry
from torch_overlay.jobs.recorder import line_marks, settings

KINDS = ("initial weight", "gradient", "weight", "buffer")  # in their order within a step
MILESTONES = ("save", "load", "evaluation")
TOOK_NO_STEP = ", which took no step"  # ends the words for an idle optimizer of such a rank
Records = dict[str, Any]  # the content of each file, by its name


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


class Note(NamedTuple):
    """Something that was seen for `check`: see `recorder.probes`."""

    topic: str
    rank: int
    step: int  # the steps that the rank had finished
    content: dict[str, Any]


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
    # By rank and parameter too. An optimizer is known by the first of its parameters.
    optimizers: dict[tuple[int, str], str] = field(default_factory=dict)
    step_seconds: float | None = None  # the median, without the recording
    recording_seconds: float | None = None
    peak_memory: int | None = None  # of the largest rank
    exercised: tuple[str, ...] = ()  # the fixes whose lines ran
    reached: frozenset[str] = frozenset()  # of the milestones
    idle: tuple[str, ...] = ()  # optimizers that never trained, in words
    saved_after: int | None = None  # the step that its first save followed
    saved_to: str = ""
    saves_late: bool = False  # on another thread, so the save may be of an earlier step
    saved_weights: dict[tuple[int, str], Summary] = field(default_factory=dict)  # of its savers
    is_resumed: bool = False  # the steps after that save are those of a second start
    notes: tuple[Note, ...] = ()
    is_done: bool = False  # every rank that took steps got to the end of its last
    is_cut_off: bool = False  # a rank that took steps neither had enough, nor ended by itself
    is_uneven: bool = False  # a rank had to go past its steps for another to get through its own
    has_crashed: bool = False  # a Python of the job ended with an error
    has_ended: bool = False  # its command returned before it could be stopped

    def notes_on(self, topic: str) -> list[Note]:
        return [note for note in self.notes if note.topic == topic]

    @property
    def length(self) -> int:
        """The steps that every rank took, of those that took any."""
        return min(filter(None, self.steps.values()), default=0)

    @property
    def has_gradients(self) -> bool:
        """Any that is finite and not zero."""
        norms = (each.norm for spot, each in self.tensors.items() if spot.kind == "gradient")
        return any(0 < norm < math.inf for norm in norms)

    @property
    def stands_still(self) -> bool:
        """Whether it has weights, and each step left them as they were at first."""
        initial: dict[tuple[int, str], int] = {}
        unmoved = []
        for spot in sorted(self.tensors):
            if spot.kind == "initial weight":
                initial.setdefault((spot.rank, spot.parameter), self.tensors[spot].checksum)
            elif spot.kind == "weight":
                first = initial.get((spot.rank, spot.parameter))
                unmoved.append(self.tensors[spot].checksum == first)
        return bool(unmoved) and all(unmoved)

    @property
    def result(self) -> str:
        return "failed" if self.failure else "ran" if self.length else "no step"


def names_in(folder: Path, kind: str) -> list[tuple[int, ...]]:
    """The numbers in the names of that kind's files: the rank and, for a step, its number."""
    return [_numbers(path.stem) for path in folder.glob(f"{kind}-*.json")]


def collect(folder: Path, fixes: Sequence[str]) -> Records:
    records: Records = {}
    for path in folder.glob("*-*.json"):
        with suppress(ValueError, FileNotFoundError):  # the rank died as it wrote, or is at it
            records[path.stem] = json.loads(path.read_bytes())
    for path in folder.glob(f"{line_marks.PREFIX}*"):
        for name, has_run in zip(fixes, path.read_bytes(), strict=False):
            if has_run:
                records[f"exercised-{name}"] = True
    return records


def of_kind(records: Mapping[str, Any], kind: str) -> Iterator[tuple[tuple[int, ...], Any]]:
    names = [name for name in records if name.startswith(f"{kind}-")]
    for name in sorted(names, key=_numbers):
        yield _numbers(name), records[name]


def read(records: Records, label: str, fixes: tuple[str, ...]) -> Trial:
    worlds = {rank: start["world"] for (rank,), start in of_kind(records, "start")}
    steps = dict.fromkeys(worlds, 0)
    tensors: dict[Spot, Summary] = {}
    replicas: dict[tuple[int, str], str] = {}
    memory = []
    for (rank, step, _), record in of_kind(records, "step"):
        steps[rank] = step
        for kind, named in record["tensors"].items():
            for name, summary in named.items():
                tensors[Spot(step, kind, rank, name)] = Summary(*summary)
        for name, group in record["replicas"].items():
            replicas[rank, name] = group
        memory.append(record["memory"])
    step_seconds, recording_seconds = _usual_seconds(records)
    saves = [save for _, save in of_kind(records, "save")]
    saved_after, saved_to = min(map(itemgetter("step", "path"), saves), default=(None, ""))
    stepping = {rank for rank, count in steps.items() if count}
    done, ended = _ranks_with(records, "done"), _ranks_with(records, "ended")
    return Trial(
        label,
        fixes,
        world=max(worlds.values(), default=1),
        steps=steps,
        tensors=tensors,
        replicas=replicas,
        optimizers=_optimizers(records),
        step_seconds=step_seconds,
        recording_seconds=recording_seconds,
        peak_memory=max(memory, default=None),
        exercised=tuple(name for name in fixes if f"exercised-{name}" in records),
        reached=frozenset(name for name in MILESTONES if f"reached-{name}" in records),
        idle=_idle_optimizers(records) + _of_idle_ranks(records, stepping),
        saved_after=saved_after,
        saved_to=saved_to,
        saves_late=any(save["is_late"] for save in saves),
        saved_weights={} if saved_after is None else _saved_weights(records, saved_after),
        notes=tuple(Note(**note) for _, note in of_kind(records, "note")),
        is_done=stepping <= done,
        is_cut_off=not stepping <= done | ended,
        is_uneven=settings.UNEVEN in records,
        has_crashed=any(of_kind(records, "crashed")),
    )


def _ranks_with(records: Records, kind: str) -> set[int]:
    return {rank for (rank,), _ in of_kind(records, kind)}


def _usual_seconds(records: Records) -> tuple[float | None, float | None]:
    """Of a step after the first, without its recording; and of that recording."""
    ends: dict[tuple[int, int], float] = {}
    recording: dict[tuple[int, int], float] = defaultdict(float)
    for (rank, step, _), record in of_kind(records, "step"):
        ends[rank, step] = max(record["time"], ends.get((rank, step), 0))
        recording[rank, step] += record["recording"]
    of_steps, of_recordings = [], []
    for before, now in pairwise(ends):
        if before[0] == now[0]:  # the same rank
            of_steps.append(ends[now] - ends[before] - recording[now])
            of_recordings.append(recording[now])
    return _median(of_steps), _median(of_recordings)


def _optimizers(records: Records) -> dict[tuple[int, str], str]:
    found: dict[tuple[int, str], str] = {}
    for (rank, *_), record in of_kind(records, "step"):
        names = list(record["tensors"].get("weight", ()))
        found |= {(rank, name): names[0] for name in names}
    return found


def _idle_optimizers(records: Records) -> tuple[str, ...]:
    """One rank's shard may get only zeros while another's trains."""
    idle = {each for _, listed in of_kind(records, "idle") for each in listed}
    trained = {record.get("trained") for _, record in of_kind(records, "step")}
    return tuple(sorted(idle - trained))


def _of_idle_ranks(records: Records, stepping: set[int]) -> tuple[str, ...]:
    found = []
    for (rank, _), kinds in of_kind(records, "built"):
        if stepping and rank not in stepping:
            found += [f"{kind} of rank {rank}{TOOK_NO_STEP}" for kind in kinds]
    return tuple(dict.fromkeys(found))


def _saved_weights(records: Records, step: int) -> dict[tuple[int, str], Summary]:
    found = {}
    for _, save in of_kind(records, "save"):
        if save["step"] == step:
            for name, summary in save["weights"].items():
                found[save["rank"], name] = Summary(*summary)
    return found


def continued(first: Trial, second: Trial) -> Trial:
    """One trial of a run to a save, and of the run that started from it."""
    offset = first.saved_after or 0
    tensors = {spot: summary for spot, summary in first.tensors.items() if spot.step <= offset}
    for spot, summary in second.tensors.items():
        tensors[spot._replace(step=spot.step + offset)] = summary
    later_notes = [note._replace(step=note.step + offset) for note in second.notes]
    ran = {*first.exercised, *second.exercised}
    stepping = [rank for rank, count in first.steps.items() if count]
    return replace(
        first,
        failure=second.failure and f"as it resumes: {second.failure}",
        error=second.error,
        steps=first.steps | {rank: offset + second.steps.get(rank, 0) for rank in stepping},
        tensors=tensors,
        exercised=tuple(name for name in first.fixes if name in ran),
        reached=first.reached | second.reached,
        idle=second.idle,
        is_uneven=first.is_uneven or second.is_uneven,
        is_resumed=True,
        notes=(*first.notes, *later_notes),
    )


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, name.split("-")[1:]))


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None
