"""Findings about what goes into a wrapper and does not come out: gradients and arguments. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from torch_overlay.check.findings import FaultKind, JobFinding, module_of
from torch_overlay.jobs.trials import Note, Trial

_ROUNDINGS = 4  # times the precision of the coarsest dtype
_UNDERFLOW = 1e-6  # of float16
_SCALE_THE_LOSS = (
    "Scale the loss in place of set_gradient_divide_factor, or reduce over NCCL. Under gloo, "
    "set_force_sum_reduction_for_comms(True) has FSDP2 divide by itself."
)
# For each topic: what is wrong, what to do, and our fix for each wrapper.
_COPIES = {
    "lost write": (
        "a module puts tensors into a copy of its {place}, so the caller at {line} misses them",
        "Return them from the forward, or pass an object that is no list, dict or dataclass: "
        "wrappers copy those.",
        {"ddp": "ddp-containers", "fsdp1": "container-traversal", "fsdp2": "fsdp2-containers"},
    ),
    "altered argument": (
        "a module gets a copy in which {place} has another value than the caller at {line} gave it",
        "Wrappers build containers anew. Keep all state in their fields, and change none of those "
        "in __post_init__.",
        {"ddp": "container-copies", "fsdp1": "container-copies", "fsdp2": "fsdp2-container-copies"},
    ),
}


def find(trial: Trial) -> Iterator[JobFinding]:
    yield from _wrong_reductions(trial)
    yield from _copied_arguments(trial)


def _wrong_reductions(trial: Trial) -> Iterator[JobFinding]:
    samples: dict[tuple[str, int, int], dict[int, Note]] = defaultdict(dict)
    for note in trial.notes_on("reduction"):
        samples[note.content["name"], note.content["number"], note.step][note.rank] = note
    seen = set()
    for (name, _, step), notes in samples.items():
        for holder in notes.values():
            if name in seen or not holder.content["got"]:
                continue
            peers = _peers(holder, notes)
            if ratio := _ratio_if_wrong(holder, peers):
                seen.add(name)
                message = f"FSDP2 hands the optimizer a gradient of {ratio} times the right size"
                fix = "fsdp2-gloo-division" if holder.content["is_gloo"] else "fsdp2-divide-factor"
                kind, ranks = FaultKind.NOT_UPDATED, tuple(sorted(each.rank for each in peers))
                advice = _SCALE_THE_LOSS
                yield JobFinding(kind, step + 1, ranks, message, advice, name, module_of(name), fix)


def _peers(holder: Note, notes: Mapping[int, Note]) -> list[Note]:
    """The samples of all ranks that took part in a reduction, or none if one is missing."""
    ranks: list[int] = []
    for replica in holder.content["replicas"]:
        ranks += notes[replica].content["shards"] if replica in notes else [replica]
    return [notes[rank] for rank in ranks] if all(rank in notes for rank in ranks) else []


def _ratio_if_wrong(holder: Note, peers: list[Note]) -> str:
    """What came out over the sum of what went in, divided as the job asked."""
    factor, got = holder.content["factor"], holder.content["got"]
    if not peers or any(each.content["factor"] != factor for each in peers):
        return ""
    columns = list(zip(*(each.content["given"] for each in peers), strict=False))[: len(got)]
    expected = [sum(column) / factor for column in columns]
    largest = math.hypot(*(sum(map(abs, column)) / factor for column in columns))
    margin = _ROUNDINGS * max(holder.content["precision"], 1e-4) * largest + _UNDERFLOW
    gap, size = math.dist(expected, got[: len(expected)]), math.hypot(*expected)
    if not math.isfinite(gap) or gap <= margin or not size:
        return ""
    return f"{math.hypot(*got) / size:.2g}"


def _copied_arguments(trial: Trial) -> Iterator[JobFinding]:
    for topic, (message, advice, fixes) in _COPIES.items():
        seen: dict[tuple[str, str, str], list[Note]] = defaultdict(list)
        for note in trial.notes_on(topic):
            seen[note.content["module"], note.content["place"], note.content["line"]].append(note)
        for (module, place, line), notes in seen.items():
            yield JobFinding(
                FaultKind.RANK_STATE_LOST,
                min(note.step for note in notes) + 1,
                tuple(sorted({note.rank for note in notes})),
                message.format(place=place, line=line),
                advice,
                module=module,
                fix=fixes[notes[0].content["wrapper"]],
            )
