"""Findings about gradients that a parameter should not have, or not at that size. Pure."""

from collections import defaultdict
from collections.abc import Iterator

from torch_overlay.check.findings import FaultKind, JobFinding, module_of
from torch_overlay.jobs.trials import Note, Trial

_FREEZE_LATER = "Freeze it after parallelize_module or distribute_module, which replace it."
_DO_NOT_SPLIT = "Use a schedule that does not split the backward, such as ScheduleInterleaved1F1B."
# For each topic: what is wrong, what to do, and our fix.
_FAULTS = {
    "thawed": (
        "a parameter was frozen before it was distributed, and now it trains",
        _FREEZE_LATER,
        "tp-frozen-params",
    ),
    "thawed norm": (
        "a parameter was frozen before SequenceParallel replicated it, and now it trains",
        _FREEZE_LATER,
        "sequence-parallel-frozen-params",
    ),
    "unclipped": (
        "clipping shrank the other gradients, and left one that is a partial sum as it was",
        "Pass foreach=False to clip_grad_norm_.",
        "dtensor-scale-partial",
    ),
    "uses mixed": (
        "a pipeline stage uses a weight several times, and counts a part of its gradient again",
        _DO_NOT_SPLIT,
        "pipeline-shared-weight",
    ),
    "outputs mixed": (
        "a pipeline stage takes a weight's gradient from the wrong output of an operation",
        _DO_NOT_SPLIT,
        "pipeline-several-outputs",
    ),
    "added twice": (
        "layers of a pipeline stage share some of their weights, and a gradient is added twice",
        _DO_NOT_SPLIT,
        "pipeline-joined-groups",
    ),
    "gradient altered": (
        "a hook changes a gradient in both halves of a pipeline stage's backward, so twice",
        _DO_NOT_SPLIT,
        None,
    ),
    "outlived a reset": (
        "FSDP2 kept a failed backward's gradient past reset_iter_state, and adds it to the next",
        "After the reset, call unshard(), zero_grad() and reshard() on each unit. That misses "
        "what was accumulated in a reduce_dtype without gradient sync.",
        "fsdp2-reset-gradients",
    ),
}


def find(trial: Trial) -> Iterator[JobFinding]:
    for topic, (message, advice, fix) in _FAULTS.items():
        seen: dict[str, list[Note]] = defaultdict(list)
        for note in trial.notes_on(topic):
            for name in note.content["names"]:
                seen[name].append(note)
        for name, notes in seen.items():
            kind, step = FaultKind.NOT_UPDATED, min(note.step for note in notes) + 1
            ranks = tuple(sorted({note.rank for note in notes}))
            yield JobFinding(kind, step, ranks, message, advice, name, module_of(name), fix)
