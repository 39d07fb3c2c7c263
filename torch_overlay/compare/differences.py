"""How far two records are apart, and how far a job's own noise goes. Pure."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise

from torch_overlay.jobs.trials import KINDS, Spot, Summary, Trial

# Of a tensor's norm. The sums in a summary are rounded, and by how much depends on addresses.
_ROUNDING = 1e-4
_MARGIN = 8  # times the noise, which is estimated from only a few numbers
_SHARE_OF_AN_UPDATE = 0.1
_DRIFT = 3  # steps in which a single weight must go further off
_FINEST = 5e-7  # that the float32 sums of a summary can tell
LOUDEST = 0.05  # of a tensor's norm: under more noise, no change could be told
_OTHER_MODEL = " (other model: "  # in a buffer's name, as `recorder.other_models` has it


@dataclass(frozen=True)
class Difference:
    step: int
    rank: int | None
    parameter: str | None = None  # none where one side did not get through the step
    kind: str | None = None
    relative: float | None = None  # to the norm; none where one side lacks it, or is not finite


@dataclass(frozen=True)
class Noise:
    """How far runs of one job on one torch are apart, relative to each tensor's norm."""

    largest: dict[tuple[str, str], float] = field(default_factory=dict)  # by kind and parameter
    level: float = 0  # the median of all tensors, for the step and kind where that is highest
    allows_rounding: bool = False  # even though no tensor was seen to vary

    @property
    def loud(self) -> list[str]:
        """The parameters and buffers of which too little can be told."""
        return sorted({name for (_, name), own in self.largest.items() if own > LOUDEST})

    def covers(self, spot: Spot, relative: float, rounding: float) -> bool:
        if not self.largest and not self.allows_rounding:
            return False
        own = self.largest.get((spot.kind, spot.parameter), 0)
        if own > LOUDEST and self.level > LOUDEST:
            return True
        return relative <= max(_MARGIN * own, rounding)


ROUNDING_ONLY = Noise(allows_rounding=True)


def distance(a: Summary | None, b: Summary | None) -> float | None:
    """Relative to the larger norm. None if they are equal to the bit."""
    if a is None or b is None:
        return None if a is b else math.inf
    if not all(map(math.isfinite, (*a, *b))):
        return None if a.checksum == b.checksum else math.inf
    projected = math.hypot(a.first - b.first, a.second - b.second) / math.sqrt(2)
    relative = max(projected, abs(a.norm - b.norm)) / (max(a.norm, b.norm) or 1)
    return None if a.checksum == b.checksum and relative < _ROUNDING else relative


def noise(runs: Sequence[Trial]) -> Noise:
    largest: dict[tuple[str, str], float] = {}
    by_step = defaultdict(list)
    for one, other in combinations(runs, 2):
        for spot, relative in _distances(one, other):
            if spot.kind != "buffer":
                by_step[spot.step, spot.kind].append(relative or 0)
            if relative is not None:
                key = spot.kind, spot.parameter
                largest[key] = max(relative, largest.get(key, 0))
    return Noise(largest, max(map(statistics.median_high, by_step.values()), default=0))


def every(one: Trial, other: Trial, beyond: Noise | None = None) -> Iterator[Difference]:
    distances = dict(_distances(one, other))
    other_updates = _other_updates(distances, one, other, beyond) if beyond else set()
    for spot, relative in distances.items():
        if relative is None:
            continue
        rounding = max((one.tensors.get(spot) or other.tensors[spot]).precision, 1e-5)
        if not (beyond and beyond.covers(spot, relative, rounding)) or spot in other_updates:
            size = relative if math.isfinite(relative) else None
            yield Difference(spot.step, spot.rank, spot.parameter, spot.kind, size)
    if one.length != other.length or bool(one.failure) != bool(other.failure):
        error = one.error or other.error
        yield Difference(min(one.length, other.length) + 1, error.rank if error else None)


def _other_updates(
    distances: dict[Spot, float | None], one: Trial, other: Trial, beyond: Noise
) -> set[Spot]:
    """The weights whose update differs by over a tenth, where chance does not explain that.

    A step often moves a weight by less than its dtype's precision, which would hide a lost
    optimizer state. But then few elements move, and by chance one more may in a few tensors.
    """
    is_off: dict[Spot, bool] = {}
    for spot, relative in distances.items():
        if spot.kind == "weight" and (size := update(spot, one, other)):
            limit = max(_SHARE_OF_AN_UPDATE * size, _FINEST)
            is_off[spot] = not beyond.covers(spot, relative or 0, limit)
    off = [spot for spot in is_off if is_off[spot]]
    return _in_a_majority(is_off, one) | _drifting(off, distances)


def _in_a_majority(is_off: dict[Spot, bool], trial: Trial) -> set[Spot]:
    """Of a step's weights, or of those that one optimizer has on one rank, if it has several."""
    steps, optimizers = defaultdict(list), defaultdict(list)
    for spot in is_off:
        steps[spot.step].append(spot)
        optimizer = trial.optimizers.get((spot.rank, spot.parameter))
        optimizers[spot.step, spot.rank, optimizer].append(spot)
    found: set[Spot] = set()
    for group in (*steps.values(), *(each for each in optimizers.values() if len(each) > 1)):
        off = [spot for spot in group if is_off[spot]]
        if 2 * len(off) > len(group):
            found.update(off)
    return found


def _drifting(off: list[Spot], distances: dict[Spot, float | None]) -> set[Spot]:
    """An element that has moved by chance stays as far off. A wrong update goes further."""
    by_weight = defaultdict(list)
    for spot in off:
        by_weight[spot.rank, spot.parameter].append(spot)
    found: set[Spot] = set()
    for spots in by_weight.values():
        gaps = [distances[spot] or 0 for spot in spots[:_DRIFT]]
        least = _SHARE_OF_AN_UPDATE * gaps[0]
        if len(gaps) == _DRIFT and all(later - gap > least for gap, later in pairwise(gaps)):
            found.update(spots)
    return found


def update(spot: Spot, one: Trial, other: Trial) -> float:
    """How far that step has moved the weight, in the run where that is further. 0 if not known."""
    sizes = [0.0]
    for trial in (one, other):
        # An optimizer need not have been called in the step before.
        earlier = (spot._replace(step=step) for step in range(spot.step - 1, 0, -1))
        before = trial.tensors.get(spot._replace(kind=KINDS[0]))
        before = before or next(filter(None, map(trial.tensors.get, earlier)), None)
        if before and spot in trial.tensors:
            sizes.append(distance(before, trial.tensors[spot]) or 0)
    return max(sizes)


def first(one: Trial, other: Trial, beyond: Noise | None = None) -> Difference | None:
    return next(every(one, other, beyond), None)


def lasting(ones: Sequence[Trial], others: Sequence[Trial], beyond: Noise) -> Difference | None:
    """The first that shows in the same place between every two runs of the two sides."""
    return next(iter(_in_every_pair(ones, others, beyond)), None)


def _in_every_pair(
    ones: Sequence[Trial], others: Sequence[Trial], beyond: Noise
) -> list[Difference]:
    found, *repeats = ([*every(one, other, beyond)] for one in ones for other in others)
    for repeat in repeats:
        places = {replace(difference, relative=None) for difference in repeat}
        found = [each for each in found if replace(each, relative=None) in places]
    return found


def outlier(ones: Sequence[Trial], others: Sequence[Trial], beyond: Noise) -> Difference | None:
    """The first by which a single one of the others is far from all the ones, as after a race."""
    for other in others:
        for difference in _in_every_pair(ones, [other], beyond):
            if difference.relative is None or difference.relative > LOUDEST:
                return difference
    return None


def in_order(spots: dict[Spot, Summary]) -> list[Spot]:
    """By time, then by rank. Parameters stay in their optimizer's order."""
    return sorted(spots, key=lambda spot: (spot.step, KINDS.index(spot.kind), spot.rank))


def _distances(one: Trial, other: Trial) -> Iterator[tuple[Spot, float | None]]:
    """Over the steps that a rank took in both, and for a rank that only one has."""
    on_one_side = {spot.rank for spot in one.tensors} ^ {spot.rank for spot in other.tensors}
    for spot in in_order(one.tensors | other.tensors):
        if _OTHER_MODEL in spot.parameter and not (spot in one.tensors and spot in other.tensors):
            continue  # the garbage collector decides how long a model outlives its use
        length = min(one.steps.get(spot.rank, 0), other.steps.get(spot.rank, 0))
        is_lacking = spot.rank in on_one_side and not (one.failure or other.failure)
        if spot.step <= length or is_lacking:
            yield spot, distance(one.tensors.get(spot), other.tensors.get(spot))
