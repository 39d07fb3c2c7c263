"""Findings about values across ranks: replicas that differ, and shards that do not. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from torch_overlay.check.findings import FaultKind, JobFinding, module_of
from torch_overlay.compare import differences, replicas
from torch_overlay.jobs.trials import KINDS, Spot, Summary, Trial

_WEIGHT, _GRADIENT, _, _BUFFER = KINDS
_BY_RANK = Mapping[int, Summary | None]
_BufferKey = tuple[str, str, bool, tuple[int, ...]]  # name, replica group, whether saved, shape
# What is wrong, what to do, and for each of our fixes the trait of the jobs that it bears on.
_CAUSES: dict[str, tuple[str, str, dict[str, str]]] = {
    "start": (
        "replicas start from different weights",
        "Seed all replicas alike before the model is built or drawn, or broadcast its weights: "
        "fully_shard does not, and FSDP1 only with sync_module_states=True.",
        {},
    ),
    "gradient": (
        "replicas step with different gradients, so they drift apart",
        "Call the wrapper and not the module inside it, end each accumulation with a backward "
        "that syncs, and change gradients alike on all ranks.",
        {
            "ddp-container-outputs": "static graph",
            "ddp-static-graph-unused-output": "static graph with several outputs",
            "fsdp1-hybrid-one-rank": "fsdp1 hybrid of single ranks",
        },
    ),
    "unwrapped": (
        "a parameter is under no wrapper, so each rank trains a copy of its own",
        "Put it into the wrapped model, or wrap its module too. If each rank is meant to have its "
        "own, as with experts or tensor parallelism made by hand, waive it.",
        {},
    ),
    "update": (
        "replicas have equal gradients, and yet their weights drift apart",
        "Give every rank the same learning rate and optimizer state, and make any other change to "
        "the weights on all of them.",
        {},
    ),
    "buffer": (
        "ranks hold different values in a buffer, and nothing syncs it",
        "Broadcast or all-reduce the buffer, or use SyncBatchNorm. FSDP never syncs buffers in "
        "training, and DDP only with broadcast_buffers=True.",
        {},
    ),
    "constant buffer": (
        "ranks start with different values in a buffer",
        "Fill the buffer alike on all ranks, also after to_empty, or broadcast it.",
        {"fsdp1-hybrid-buffers": "fsdp1 hybrid"},
    ),
}


@dataclass(frozen=True)
class _Drift:
    cause: str
    step: int
    ranks: tuple[int, ...]


def find(trial: Trial) -> Iterator[JobFinding]:
    yield from _alike_shards(trial)
    traits: dict[str, list[str]] = {}
    for note in trial.notes_on("model"):
        traits |= dict.fromkeys(note.content["names"], note.content["traits"])
    for note in trial.notes_on("several outputs"):
        traits |= {name: ["static graph with several outputs"] for name in note.content["names"]}
    seen = set()
    for name, drift in (*_trained(trial), *_frozen(trial), *_buffers(trial)):
        if drift and name not in seen:
            seen.add(name)
            message, advice, fixes = _CAUSES[drift.cause]
            fix = next(
                (each for each, trait in fixes.items() if trait in traits.get(name, ())), None
            )
            kind, module = FaultKind.REPLICAS_APART, module_of(name)
            yield JobFinding(kind, drift.step, drift.ranks, message, advice, name, module, fix)


def _trained(trial: Trial) -> Iterator[tuple[str, _Drift | None]]:
    unreduced = {
        name for note in trial.notes_on("parameters") for name in note.content["unreduced"]
    }
    beside = _beside_a_wrapper(trial)
    for (name, group), ranks in (replicas.groups_of(trial) | beside).items():
        weights = _history(trial, _WEIGHT, name, ranks)
        gradients = {} if name in unreduced else _history(trial, _GRADIENT, name, ranks)
        drift = _drift(weights, gradients)
        if drift and drift.cause != "update" and (name, group) in beside:
            drift = replace(drift, cause="unwrapped")
        yield name, drift


def _beside_a_wrapper(trial: Trial) -> dict[tuple[str, str], list[int]]:
    """What every rank of a data-parallel job trains outside the wrapper, in one shape."""
    if not any(note.content["is_data_parallel"] for note in trial.notes_on("model")):
        return {}
    shapes: dict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for note in trial.notes_on("parameters"):
        for name, shape in note.content["unwrapped"].items():
            shapes[name][note.rank] = tuple(shape)
    trained = _with_gradients(trial)
    groups = {}
    for name, by_rank in shapes.items():
        is_everywhere = by_rank.keys() == trial.steps.keys()
        if name in trained and is_everywhere and len(set(by_rank.values())) == 1:
            groups[name, replicas.UNWRAPPED] = sorted(by_rank)
    return groups


def not_compared(trial: Trial) -> list[str]:
    """Parameters under no wrapper that several ranks train, perhaps as different parts."""
    compared = replicas.groups_of(trial) | _beside_a_wrapper(trial)
    holders = Counter(
        name for (_, name), group in trial.replicas.items() if group == replicas.UNWRAPPED
    )
    shared = {name for name in _with_gradients(trial) if holders[name] > 1}
    return sorted(name for name in shared if (name, replicas.UNWRAPPED) not in compared)


def _with_gradients(trial: Trial) -> set[str]:
    return {spot.parameter for spot in trial.tensors if spot.kind == _GRADIENT}


def _drift(weights: Mapping[int, _BY_RANK], gradients: Mapping[int, _BY_RANK]) -> _Drift | None:
    """Gradients may differ if the job brings the weights together by other means."""
    uneven = None
    for step in sorted(weights):
        if uneven and _moved_together(weights[uneven.step], weights[step]):
            gradients, uneven = {}, None
        if ranks := _odd_ranks(weights[step]):
            return uneven or _Drift("start" if step == min(weights) else "update", step, ranks)
        if not uneven and (ranks := _odd_ranks(gradients.get(step, {}))):
            uneven = _Drift("gradient", step, ranks)
    # A rank without the gradient may be one that gets the weights from another.
    return uneven if uneven and all(gradients[uneven.step].values()) else None


def _moved_together(before: _BY_RANK, after: _BY_RANK) -> bool:
    first, *others = after.values()
    has_moved = differences.distance(next(iter(before.values())), first) is not None
    return has_moved and all(differences.distance(first, each) is None for each in others)


def _frozen(trial: Trial) -> Iterator[tuple[str, _Drift | None]]:
    groups: dict[tuple[str, str, int], dict[int, Summary]] = defaultdict(dict)
    for note in trial.notes_on("model"):
        for name, (group, summary) in note.content["others"].items():
            if group:
                groups[name, group, note.step][note.rank] = Summary(*summary)
    for (name, _, step), values in groups.items():
        if ranks := _odd_ranks(values):
            yield name, _Drift("start", step, ranks)


def _buffers(trial: Trial) -> Iterator[tuple[str, _Drift | None]]:
    return ((name, drift) for name, drift, is_sure in _uneven_buffers(trial) if is_sure)


def not_seen_in_use(trial: Trial) -> list[str]:
    """Buffers that differ after a step, and that the job may sync before the next."""
    return sorted({name for name, _, is_sure in _uneven_buffers(trial) if not is_sure})


def _uneven_buffers(trial: Trial) -> Iterator[tuple[str, _Drift, bool]]:
    """Each with whether it is known to be used that way."""
    groups = _buffer_groups(trial)
    in_use = _buffers_in_use(trial)
    for (name, _, is_saved, _), members in groups.items():
        used = {rank: summary for rank, summary in in_use[name].items() if rank in members}
        is_used_by_all = len(used) == len(members)
        if is_used_by_all and not _odd_ranks(used):
            continue
        history = _history(trial, _BUFFER, name, sorted(members))
        if not history or not _odd_ranks(history[max(history)]):
            continue
        # A buffer that is not saved, and that changes, is a rank's own scratch.
        if _is_constant(history):
            yield name, _first_drift("constant buffer", history), True
        elif is_saved:
            yield name, _first_drift("buffer", history), is_used_by_all


def _buffer_groups(trial: Trial) -> dict[_BufferKey, set[int]]:
    """The ranks that should hold the same values in a buffer."""
    shapes = {}  # a cache that grows on demand is as long as its rank's inputs
    for note in trial.notes_on("parameters"):
        for name, shape in note.content["unsaved_shapes"].items():
            shapes[name, note.rank] = tuple(shape)
    groups: dict[_BufferKey, set[int]] = defaultdict(set)
    for note in trial.notes_on("model"):
        for name, (group, is_saved) in note.content["buffers"].items():
            shape = shapes.get((name, note.rank), ())
            if group:
                groups[name, group, is_saved, shape].add(note.rank)
    return groups


def _buffers_in_use(trial: Trial) -> defaultdict[str, dict[int, Summary]]:
    """By name and by rank, as each rank last used them."""
    in_use: defaultdict[str, dict[int, Summary]] = defaultdict(dict)
    uses = trial.notes_on("buffers in use")
    for note in sorted(uses, key=lambda note: (note.step, note.content["is_own"])):
        for name, summary in note.content["values"].items():
            if note.step < trial.length:
                in_use[name][note.rank] = Summary(*summary)
    return in_use


def _is_constant(history: Mapping[int, _BY_RANK]) -> bool:
    return len(history) > 1 and all(a == b for a, b in pairwise(history.values()))


def _first_drift(cause: str, history: Mapping[int, _BY_RANK]) -> _Drift:
    """For a history in which the ranks differ at some step."""
    step = min(step for step, values in history.items() if _odd_ranks(values))
    return _Drift(cause, step, _odd_ranks(history[step]))


def _alike_shards(trial: Trial) -> Iterator[JobFinding]:
    holders: dict[tuple[str, str, int, Summary], list[int]] = defaultdict(list)
    for note in trial.notes_on("model"):
        for name, group in note.content["shards"].items():
            summary = trial.tensors.get(Spot(note.step, _WEIGHT, note.rank, name))
            if name in note.content["others"]:
                summary = Summary(*note.content["others"][name][1])
            if summary:
                holders[name, group, note.step, summary].append(note.rank)
    message = "different shards of a weight hold the same values, so it repeats itself"
    advice = (
        "Draw each shard from another seed, and each replica from the same. On the CPU, a DTensor "
        "does not do that for you. Or draw the whole weight before it is sharded."
    )
    seen = set()
    for (name, _, step, _), ranks in holders.items():
        if len(ranks) > 1 and name not in seen:
            seen.add(name)
            kind = FaultKind.SHARDS_ALIKE
            yield JobFinding(kind, step, tuple(ranks), message, advice, name, module_of(name))


def _history(trial: Trial, kind: str, name: str, ranks: Sequence[int]) -> dict[int, _BY_RANK]:
    """By step, for the steps in which any of the ranks has it."""
    history: dict[int, _BY_RANK] = {}
    for step in range(1, trial.length + 1):
        values = {rank: trial.tensors.get(Spot(step, kind, rank, name)) for rank in ranks}
        if all(values.values()) or (kind == _GRADIENT and any(values.values())):
            history[step] = values
    return history


def _odd_ranks(values: _BY_RANK) -> tuple[int, ...]:
    """The first rank and all that differ from it, if any do."""
    if not values:
        return ()
    first = min(values)
    odd = [rank for rank in sorted(values) if replicas.differ(values[first], values[rank])]
    return (first, *odd) if odd else ()
