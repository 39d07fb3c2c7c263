"""Tells an inexact resume from the rounding of DDP's buckets. Pure.

DDP lays its buckets out anew after its first step, and a resumed job takes a first step again. With
three ranks or more, the layout decides in which order a gradient's parts are added up.
"""

import math
import statistics
from collections import defaultdict

from torch_overlay.compare import differences
from torch_overlay.compare.differences import Difference
from torch_overlay.jobs.trials import KINDS, Spot, Trial

REMARK = (
    "a difference after the resume of under 5% of a gradient or an update, or later in few "
    "tensors: DDP rounds otherwise in a job's first step"
)
_LOADED, _GRADIENT, _WEIGHT, _ = KINDS
_CANCELLED = 32  # roundings of the largest gradient


def may_show(resumed: Trial, whole: Trial) -> bool:
    first = (resumed.saved_after or 0) + 1
    found = (each for each in differences.every(resumed, whole) if each.step == first)
    return bool(resumed.notes_on("buckets")) and any(each.kind == _GRADIENT for each in found)


def beyond(found: list[Difference], resumed: Trial, whole: Trial) -> list[Difference]:
    """Later steps are judged by most tensors, since rounding soon rules one that is only noise."""
    first = (resumed.saved_after or 0) + 1
    drowned = _drowned(found, whole, first)
    large = {each for each in found if _is_large(each, resumed, whole)}
    large = {each for each in large if each.parameter not in drowned}
    places = {Spot(d.step, str(d.kind), d.rank or 0, str(d.parameter)) for d in large}
    shares = defaultdict(list)
    for spot in whole.tensors:
        shares[spot.step, spot.kind].append(spot in places)

    def counts(each: Difference) -> bool:
        if each.kind == _LOADED:  # in a later step, the weights of the one before
            return each.step == first
        is_common = statistics.median_high(shares.get((each.step, str(each.kind)), [True]))
        return each in large and (each.step == first or is_common)

    return list(filter(counts, found))


def _drowned(found: list[Difference], whole: Trial, step: int) -> set[str]:
    """Whose gradients cancel between the ranks, as a bias's does before SyncBatchNorm."""
    gradients = {
        (spot.rank, spot.parameter): summary
        for spot, summary in whole.tensors.items()
        if (spot.step, spot.kind) == (step, _GRADIENT)
    }
    largest = max((each.norm for each in gradients.values()), default=0)
    names = set()
    for each in found:
        own = gradients.get((each.rank or 0, str(each.parameter)))
        is_off = (each.step, each.kind) == (step, _GRADIENT) and each.relative is not None
        if own and is_off and own.norm <= _CANCELLED * own.precision * largest:
            names.add(str(each.parameter))
    return names


def _is_large(found: Difference, resumed: Trial, whole: Trial) -> bool:
    spot = Spot(found.step, str(found.kind), found.rank or 0, str(found.parameter))
    if found.relative is None:
        return True
    if found.kind != _WEIGHT:
        return found.relative > differences.LOUDEST
    weight = whole.tensors[spot]
    update = differences.update(spot, resumed, whole)
    # In a narrow dtype, a value near a tie moves by a whole step of the grid, or not at all.
    share = max(differences.LOUDEST, 4 * math.sqrt(weight.precision))
    return found.relative > max(share * update, weight.precision)
