"""Finds parameters that several ranks should hold alike, and do not. Pure."""

from collections import defaultdict
from dataclasses import dataclass

from torch_overlay.compare import differences
from torch_overlay.jobs.trials import KINDS, Spot, Summary, Trial

UNWRAPPED = "unwrapped"  # as `recorder.labels` has it


@dataclass(frozen=True)
class Apart:
    """Where a parameter's replicas first differ."""

    step: int
    parameter: str
    kind: str
    ranks: tuple[int, int]


def apart(trial: Trial) -> list[Apart]:
    found: dict[str, Apart] = {}
    groups = groups_of(trial)
    for step in sorted({spot.step for spot in trial.tensors if spot.step <= trial.length}):
        for kind in KINDS[:-1]:  # ranks may well keep buffers of their own
            for (name, _), ranks in groups.items():
                if name not in found and (pair := _unequal(trial, step, kind, name, ranks)):
                    found[name] = Apart(step, name, kind, pair)
    return list(found.values())


def differ(one: Summary | None, other: Summary | None) -> bool:
    """Beyond rounding, since tensor parallelism computes some replicas on each rank."""
    relative = differences.distance(one, other)
    return relative is not None and relative > max(1e-6, one.precision if one else 0)


def are_seen(trial: Trial) -> bool:
    return any(len(ranks) > 1 for ranks in groups_of(trial).values())


def groups_of(trial: Trial) -> dict[tuple[str, str], list[int]]:
    """Parameters under no wrapper count as replicas if every one of them starts out as one."""
    groups = defaultdict(list)
    for (rank, name), group in trial.replicas.items():
        if group:
            groups[name, group].append(rank)
    plain = {key: ranks for key, ranks in groups.items() if key[1] == UNWRAPPED}
    if any(_unequal(trial, 1, KINDS[0], name, ranks) for (name, _), ranks in plain.items()):
        return {key: ranks for key, ranks in groups.items() if key not in plain}
    return groups


def _unequal(
    trial: Trial, step: int, kind: str, name: str, ranks: list[int]
) -> tuple[int, int] | None:
    first, *others = (trial.tensors.get(Spot(step, kind, rank, name)) for rank in ranks)
    for rank, other in zip(ranks[1:], others, strict=True):
        if differ(first, other):
            return ranks[0], rank
    return None
