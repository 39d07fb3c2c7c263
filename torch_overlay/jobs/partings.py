"""Follows the ranks' collectives while the job runs, and finds where they part."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from torch_overlay.jobs.recorder import settings

_LATECOMERS = 1  # seconds for the other ranks of a group, once two have parted
_STANDSTILL = 5  # seconds without any call, after which ranks that wait for each other are stuck


@dataclass(frozen=True)
class RankCall:
    rank: int
    step: int  # the steps that the rank had finished
    call: str
    bytes: int | None = None  # if all ranks must pass as many
    unit: str | None = None  # FSDP's, on whose behalf it is made; empty for the root
    gradients: Sequence[str] | None = None  # that FSDP2 reduces in it
    line: str = ""
    number: int | None = None  # of the unit or DDP model, in the order of their making

    def matches(self, other: "RankCall") -> bool:
        sizes = {self.bytes, other.bytes} - {None}
        numbers = {self.number, other.number} - {None}
        own, others = ((each.call, each.unit, each.gradients) for each in (self, other))
        return own == others and len(sizes) < 2 and len(numbers) < 2


Parting = list[RankCall]  # what each rank was about to do


@dataclass
class _Channel:
    """One process group's calls."""

    members: list[int]
    counts: Counter[int] = field(default_factory=Counter)  # by rank
    open: dict[int, Parting] = field(default_factory=dict)  # by number: not all have made them yet


@dataclass
class Lookout:
    folders: Sequence[Path]
    is_waived: Callable[[Parting], bool]
    waived: list[Parting] = field(default_factory=list)
    _channels: dict[str, _Channel] = field(default_factory=dict)
    _offsets: Counter[Path] = field(default_factory=Counter)
    _halts: dict[int, RankCall] = field(default_factory=dict)
    _parted: Parting | None = None
    _heard_at: float = field(default_factory=time.monotonic)

    def look(self) -> Parting | None:
        if not self._parted:
            self._read()
            if self._parted:
                self._wait_for_latecomers(self._parted)
        for parting in (*self._left_behind(), *self._deadlocks()):
            if not self._parted and not self._waive(parting):
                self._parted = parting
        return self._parted and sorted(self._parted, key=lambda each: each.rank)

    def _waive(self, parting: Parting) -> bool:
        is_waived = self.is_waived(parting)
        if is_waived and not self.waived:
            self.waived.append(parting)
        return is_waived

    def _wait_for_latecomers(self, parting: Parting) -> None:
        deadline = time.monotonic() + _LATECOMERS
        while time.monotonic() < deadline and any(each is parting for _, each in self._open()):
            time.sleep(0.05)
            self._read()

    def _read(self) -> None:
        entries = []
        for folder in self.folders:
            for path in folder.glob(f"{settings.CALLS}*"):
                rank = int(path.name.removeprefix(settings.CALLS))
                entries += [(rank, json.loads(line)) for line in self._new_lines(path)]
        if entries:
            self._heard_at = time.monotonic()
        # Each rank's lines stay in order, so a group's first mismatch is met before its later ones.
        for rank, entry in sorted(entries, key=lambda pair: pair[1]["step"]):
            self._add(rank, entry)

    def _new_lines(self, path: Path) -> list[bytes]:
        try:
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                whole, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:  # another node has cleared up
            return []
        self._offsets[path] += len(whole + newline)
        return whole.splitlines()

    def _add(self, rank: int, entry: dict[str, Any]) -> None:
        group, members = entry.pop("group", None), entry.pop("members", [])
        made = RankCall(rank, **entry)
        if made.call == settings.HALT:
            self._halts[rank] = made
            return
        channel = self._channels.setdefault(group, _Channel(members))
        number = channel.counts[rank]
        channel.counts[rank] += 1
        calls = channel.open.setdefault(number, [])
        calls.append(made)
        if not self._parted and not made.matches(calls[0]) and not self._waive(calls):
            self._parted = calls
        if len(calls) == len(channel.members):
            del channel.open[number]

    def _open(self) -> Iterator[tuple[set[int], Parting]]:
        """Each call that some ranks have made, with the ranks that it waits for."""
        for channel in self._channels.values():
            for calls in channel.open.values():
                yield set(channel.members) - {each.rank for each in calls}, calls

    def _left_behind(self) -> Iterator[Parting]:
        """A rank has finished its last step without a call that another made in that step."""
        for absent, calls in self._open():
            halts = [self._halts[rank] for rank in absent if rank in self._halts]
            if halts and 0 < calls[0].step == halts[0].step - 1:
                yield [*calls, *halts]

    def _deadlocks(self) -> Iterator[Parting]:
        """Ranks wait for each other in different groups."""
        if time.monotonic() - self._heard_at < _STANDSTILL:
            return
        waits: dict[int, set[int]] = {}
        first_calls: dict[int, RankCall] = {}
        for absent, calls in self._open():
            for each in calls:
                waits.setdefault(each.rank, set()).update(absent)
                first_calls.setdefault(each.rank, each)
        try:
            TopologicalSorter(waits).prepare()
        except CycleError:
            yield list(first_calls.values())
