"""How far two records are apart, and how far a job's own noise goes. Pure."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_overlay.compare.trials import KINDS, Spot, Summary, Trial

# Of a tensor's norm. The sums in a summary are rounded, and by how much depends on addresses.
_ROUNDING = 1e-4
_MARGIN = 8  # times the noise, which is estimated from only a few numbers
LOUDEST = 0.05  # of a typical tensor's norm: under more noise, no change could be told


@dataclass(frozen=True)
class Difference:
    step: int
    rank: int | None
    parameter: str | None = None  # none where one side did not get through the step
    kind: str | None = None
    relative: float | None = None  # to the norm; none where one side lacks it, or is not finite


@dataclass(frozen=True)
class Noise:
    """How far two runs of one job on one torch are apart, relative to each tensor's norm."""

    largest: dict[tuple[str, str], float] = field(default_factory=dict)  # by kind and parameter
    typical: dict[str, float] = field(default_factory=dict)  # by kind, of those that differ
    level: float = 0  # the median of all tensors, for the step and kind where that is highest

    def covers(self, spot: Spot, relative: float, precision: float) -> bool:
        if not self.largest:
            return False
        own = self.largest.get((spot.kind, spot.parameter), 0)
        return relative <= max(_MARGIN * max(own, self.typical.get(spot.kind, 0)), precision, 1e-5)


def distance(a: Summary | None, b: Summary | None) -> float | None:
    """Relative to the larger norm. None if they are equal to the bit."""
    if a is None or b is None:
        return None if a is b else math.inf
    if not all(map(math.isfinite, (*a, *b))):
        return None if a.checksum == b.checksum else math.inf
    projected = math.hypot(a.first - b.first, a.second - b.second) / math.sqrt(2)
    relative = max(projected, abs(a.norm - b.norm)) / (max(a.norm, b.norm) or 1)
    return None if a.checksum == b.checksum and relative < _ROUNDING else relative


def noise(one: Trial, other: Trial) -> Noise:
    largest: dict[tuple[str, str], float] = {}
    by_kind, by_step = defaultdict(list), defaultdict(list)
    for spot, relative in _distances(one, other):
        by_step[spot.step, spot.kind].append(relative or 0)
        if relative is not None:
            key = spot.kind, spot.parameter
            largest[key] = max(relative, largest.get(key, 0))
            by_kind[spot.kind].append(relative)
    level = max(map(statistics.median_high, by_step.values()), default=0)
    return Noise(
        largest,
        {kind: min(statistics.median(each), LOUDEST) for kind, each in by_kind.items()},
        math.inf if math.inf in largest.values() else level,
    )


def first(one: Trial, other: Trial, beyond: Noise | None = None) -> Difference | None:
    for spot, relative in _distances(one, other):
        if relative is None:
            continue
        precision = (one.tensors.get(spot) or other.tensors[spot]).precision
        if not (beyond and beyond.covers(spot, relative, precision)):
            size = relative if math.isfinite(relative) else None
            return Difference(spot.step, spot.rank, spot.parameter, spot.kind, size)
    if one.length != other.length or bool(one.failure) != bool(other.failure):
        error = one.error or other.error
        return Difference(min(one.length, other.length) + 1, error.rank if error else None)
    return None


def in_order(spots: dict[Spot, Summary]) -> list[Spot]:
    """By time, then by rank. Parameters stay in their optimizer's order."""
    return sorted(spots, key=lambda spot: (spot.step, KINDS.index(spot.kind), spot.rank))


def _distances(one: Trial, other: Trial) -> Iterator[tuple[Spot, float | None]]:
    """Over the steps that both took."""
    length = min(one.length, other.length)
    for spot in in_order(one.tensors | other.tensors):
        if spot.step <= length:
            yield spot, distance(one.tensors.get(spot), other.tensors.get(spot))
