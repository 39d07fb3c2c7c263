"""Findings about how the model is put together: broken ties, and weights that never move. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator

from torch_overlay.check.findings import FaultKind, JobFinding, module_of
from torch_overlay.compare import differences
from torch_overlay.jobs.trials import Note, Summary, Trial

_TIE_AGAIN = (
    "Tie them again after the model leaves the meta device or is loaded, and before it is sharded. "
    "Keep both modules in one FSDP unit."
)
_BUILD_LATER = (
    "Build the optimizer after the model is sharded, wrapped and moved: those steps replace its "
    "parameters, and the optimizer still has the old ones."
)
_ADD_OR_FREEZE = "Add it to an optimizer or, if it is not to train, set requires_grad=False."
# For each state that a unit or an optimizer must not be in: what is wrong, what to do, our fix.
_MISSES = {
    "held back": (
        "FSDP2 still held an accumulated gradient, so the optimizer stepped without it",
        "Turn gradient sync on for the last backward before each step, and have that backward "
        "pass through every unit that the earlier ones used.",
        "fsdp2-idle-unit-reduce",
    ),
    "partly reduced": (
        "HSDP had not all-reduced a gradient, so the optimizer stepped without it",
        "Turn set_requires_all_reduce on for the last backward before each step, and have that "
        "backward pass through every unit that the earlier ones used.",
        "fsdp2-hsdp-partial-reduce",
    ),
    "unsharded": (
        "a unit was unsharded during the optimizer's step, so its forward keeps the old weights",
        "Turn set_reshard_after_backward on for the last backward, or call reshard() on the unit "
        "before the step.",
        "fsdp2-recompute-reshard",
    ),
    "unreduced": (
        "FSDP1 still held an accumulated gradient, so the optimizer stepped without it",
        "Run the last backward before each step outside no_sync(), and have it pass through every "
        "unit that the earlier ones used.",
        "fsdp1-idle-unit",
    ),
    "scrambled": (
        "FSDP1 hands the optimizer a gradient whose values are in another order than the weight's",
        "Keep the weights contiguous under NO_SHARD, or use DDP.",
        "no-shard-grad-strides",
    ),
    "rearranged": (
        "the job has transposed or swapped a weight, and FSDP1 goes on with the old one",
        "Assign a copy, as in param.data = param.data.t().clone(), or use param.copy_().",
        "no-shard-writeback-shapes",
    ),
    "taken away": (
        "FSDP1 threw away an accumulated gradient, so the optimizer stepped without it",
        "Under NO_SHARD, assign to .grad only after the last backward of a step, or use DDP.",
        "no-shard-grad-mask",
    ),
    "false step": (
        "an optimizer has counted a step that it never took, so its updates have another size",
        "get_optimizer_state_dict and get_state_dict do that to a new optimizer. Call them only to "
        "load a checkpoint, or after the first step.",
        "dcp-initial-optimizer-state",
    ),
}


def find(trial: Trial) -> Iterator[JobFinding]:
    yield from _broken_ties(trial)
    yield from _strays(trial)
    yield from _missed_steps(trial)


def _broken_ties(trial: Trial) -> Iterator[JobFinding]:
    seen: dict[tuple[str, str, bool], list[Note]] = defaultdict(list)
    for note in trial.notes_on("parameters"):
        for first, second, looks_tied in note.content["untied"]:
            seen[first, second, looks_tied].append(note)
    for (first, second, looks_tied), notes in seen.items():
        if max(note.step for note in notes) < trial.length:
            continue  # FSDP2 takes up a new tie only in the model's first forward
        message = f"{second} was tied to {first}, and now they train as two weights"
        kind, module = FaultKind.TIES_BROKEN, module_of(second)
        fix = "fsdp2-stale-shards" if looks_tied else None
        step, ranks = _where(notes)
        yield JobFinding(kind, step, ranks, message, _TIE_AGAIN, second, module, fix, (), (first,))


def _strays(trial: Trial) -> Iterator[JobFinding]:
    """Parameters with a gradient, in no rank's optimizer, that no other code updates either."""
    notes = trial.notes_on("parameters")
    has_stale = any(note.content["has_stale"] for note in notes)
    optimized = {name for _, name in trial.replicas} | _with_master_copies(notes, trial.world)
    seen: dict[str, list[Note]] = defaultdict(list)
    for note in notes:
        for name in note.content["strays"]:
            seen[name] += [] if name in optimized else [note]
    message = "a parameter gets gradients, but no optimizer has it, and it never changes"
    for name, sightings in seen.items():
        is_long_enough = has_stale or len({note.step for note in sightings}) > 1
        if sightings and is_long_enough and not _changes(name, sightings):
            advice = _BUILD_LATER if has_stale else _ADD_OR_FREEZE
            kind = FaultKind.NOT_UPDATED
            yield JobFinding(kind, *_where(sightings), message, advice, name, module_of(name))


def _with_master_copies(notes: list[Note], world: int) -> set[str]:
    """A small step of a copy may not show in the model's rounder weights.

    A copy is in no module. It has its parameter's size, or is a rank's share of them all, flat.
    """
    sizes = {math.prod(shape) for note in notes for shape in note.content["loose_shapes"]}
    copied = set()
    for note in notes:
        shapes, strays = note.content["loose_shapes"], note.content["stray_sizes"]
        flat = sum(math.prod(shape) for shape in shapes if math.prod(shape) in shape)
        has_room_for_all = flat * world >= sum(size for size, _ in strays)
        for size, names in strays:
            if has_room_for_all or size in sizes:
                copied.update(names)
    return copied


def without_gradients(trial: Trial) -> list[str]:
    """Optimized and trainable. Healthy jobs have them too: an unused head, or an idle expert."""
    names = {spot.parameter for spot in trial.tensors if spot.kind == "initial weight"}
    for spot, summary in trial.tensors.items():
        if spot.kind == "gradient" and summary.norm:
            names.discard(spot.parameter)
    for note in trial.notes_on("parameters"):
        names.difference_update(note.content["frozen"])
    return sorted(names)


def _changes(name: str, sightings: list[Note]) -> bool:
    first: dict[int, Summary] = {}
    for note in sightings:
        summary = Summary(*note.content["strays"][name])
        if differences.distance(first.setdefault(note.rank, summary), summary) is not None:
            return True
    return False


def _missed_steps(trial: Trial) -> Iterator[JobFinding]:
    for topic, (message, advice, fix) in _MISSES.items():
        seen: dict[str, list[Note]] = defaultdict(list)
        for note in trial.notes_on(topic):
            for name in note.content["names"]:
                seen[name].append(note)
        for name, notes in seen.items():
            kind = FaultKind.NOT_UPDATED
            yield JobFinding(kind, *_where(notes), message, advice, name, module_of(name), fix)


def _where(notes: list[Note]) -> tuple[int, tuple[int, ...]]:
    return min(note.step for note in notes) or 1, tuple(sorted({note.rank for note in notes}))
