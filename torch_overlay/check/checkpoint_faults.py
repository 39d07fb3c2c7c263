"""Findings about checkpoints: what a save drops, what a load skips, and an inexact resume. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch_overlay.check import bucket_rounding
from torch_overlay.check.findings import FaultKind, JobFinding, module_of, plain
from torch_overlay.compare import differences
from torch_overlay.compare.differences import Noise
from torch_overlay.jobs.trials import Note, Trial

_OWN_KEY = (
    'Put the rank in the key, as in f"rng_{rank}", or save a DTensor. If the ranks should agree '
    "on it, sync it first."
)
_MAKE_ROOM = (
    "A load reads only the keys that the object already has. Give it a placeholder for each, and "
    "take an optimizer's state from get_optimizer_state_dict, which does so."
)
_SAME_NAMES = (
    "Load into the module that was saved, under the same wrappers, or load before wrapping it. "
    "With strict=True the load would raise."
)
_SAVE_IT_ALL = {
    "initial weight": "Save and load the whole model, and check that the load's keys match.",
    "gradient": "Save and restore each rank's random state and its place in the data.",
    "weight": "Save and restore the optimizer's state, the learning-rate schedule and the scaler.",
    "buffer": "Save and restore this buffer on every rank.",
}
_OR_TORCH = "If the job does so, check again with --safe, to try our fixes."
_WHOLE_PART = re.compile("optim|sched|scaler", re.IGNORECASE)
_WEIGHT = re.compile(r"(^|\.)(weight|bias)$")
_WRAPPED = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


def find(trial: Trial) -> Iterator[JobFinding]:
    yield from _lost_state(trial)
    yield from _unwritten_keys(trial)
    yield from _unread_keys(trial)
    yield from _dropped_keys(trial)


def _lost_state(trial: Trial) -> Iterator[JobFinding]:
    # DDP keeps only the first rank's buffers anyway, and unsynced ones are a finding of their own.
    names = {plain(spot.parameter) for spot in trial.tensors if spot.kind == "buffer"}
    buffers = set(map(_without_wrappers, names))
    copies: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    steps = {}
    for note in trial.notes_on("save"):
        steps[note.content["save"]] = note.step
        for key, digest in note.content["digests"].items():
            copies[note.content["save"], key][note.rank] = digest
    message = "ranks save different values under one key, and the checkpoint keeps only one"
    seen = set()
    for (save, key), digests in copies.items():
        if len(set(digests.values())) > 1 and key not in seen and buffers.isdisjoint(_tails(key)):
            seen.add(key)
            kind, ranks = FaultKind.RANK_STATE_LOST, tuple(sorted(digests))
            yield JobFinding(kind, steps[save], ranks, message, _OWN_KEY, key)


def _unwritten_keys(trial: Trial) -> Iterator[JobFinding]:
    message = "a save has ended without an error, but did not write all of a key"
    advice = (
        "Look for a thread's error in the job's output. With thread_count=1 the save raises it."
    )
    first: dict[str, Note] = {}
    for note in trial.notes_on("unwritten"):
        for key in note.content["keys"]:
            first.setdefault(key, note)
    for key, note in first.items():
        kind, fix = FaultKind.RANK_STATE_LOST, "dcp-writer-thread-errors"
        yield JobFinding(kind, note.step, (note.rank,), message, advice, key, fix=fix)


def _without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPED)


def _tails(key: str) -> Iterator[str]:
    key = _without_wrappers(key)
    while key:
        yield key
        key = key.partition(".")[2]


def _unread_keys(trial: Trial) -> Iterator[JobFinding]:
    """A key counts as read if any load on any rank reads it."""
    loads: dict[str, list[Note]] = defaultdict(list)
    for note in trial.notes_on("load"):
        loads[note.content["checkpoint"]].append(note)
    message = "the checkpoint has a key that the object which is loaded lacks, so it is never read"
    for notes in loads.values():
        ranks = tuple(sorted({note.rank for note in notes}))
        unread = {}
        for key, (path, _) in notes[0].content["unread"].items():
            if all(key in note.content["unread"] for note in notes):
                unread[key] = tuple(path), max(note.content["unread"][key][1] for note in notes)
        # Where a load leaves out a whole part, it picks the parts that it wants.
        picked_from = {path[:depth] for path, depth in unread.values() if _is_a_part(path, depth)}
        for key, (path, depth) in unread.items():
            is_meant = path[:depth] not in picked_from if depth else _is_a_bare_weight(path)
            if is_meant:
                yield JobFinding(
                    FaultKind.KEYS_NOT_LOADED, notes[0].step, ranks, message, _MAKE_ROOM, key
                )


def _is_a_bare_weight(path: Sequence[str]) -> bool:
    """Of a model's state dict that was saved by itself. All else at the top is a whole part."""
    return len(path) == 1 and "." in path[0]


def _is_a_part(path: Sequence[str], depth: int) -> bool:
    """Whether what the load lacks at that depth is a whole model, optimizer or schedule."""
    inside = path[depth + 1 :]
    if not inside:
        return False
    if "param_groups" in inside or _WEIGHT.search(inside[-1]):
        return True
    is_in_a_part = any(map(_WHOLE_PART.search, path[:depth]))
    return not is_in_a_part and "." not in path[depth] and bool(_WHOLE_PART.search(path[depth]))


def _dropped_keys(trial: Trial) -> Iterator[JobFinding]:
    """What the first start drops too comes from elsewhere, such as pretrained weights."""
    seen: dict[str, list[Note]] = defaultdict(list)
    taken: set[str] = set()  # by another part of the model
    for note in trial.notes_on("dropped"):
        taken.update(note.content["taken"] if note.content["is_resumed"] else ())
        for key in note.content["keys"]:
            seen[key].append(note)
    for key, notes in seen.items():
        if key in taken or not all(note.content["is_resumed"] for note in notes):
            continue
        ranks = tuple(sorted({note.rank for note in notes}))
        message = f"as the job resumes, load_state_dict at {notes[0].content['line']} drops a key"
        yield JobFinding(FaultKind.KEYS_NOT_LOADED, notes[0].step, ranks, message, _SAME_NAMES, key)


def of_resume(resumed: Trial, whole: Trial, noise: Noise | None) -> Iterator[JobFinding]:
    """What differs first. All that comes later follows from it."""
    unsaved = set()
    for note in whole.notes_on("model"):
        unsaved |= {name for name, (_, is_saved) in note.content["buffers"].items() if not is_saved}
    first = None
    ranks: dict[str, list[int]] = defaultdict(list)
    found = list(differences.every(resumed, whole, noise))
    if bucket_rounding.may_show(resumed, whole):
        found = bucket_rounding.beyond(found, resumed, whole)
    for each in found:
        is_after = each.step > (resumed.saved_after or 0)
        if is_after and each.parameter and each.parameter not in unsaved and each.rank is not None:
            first = first or (each.step, str(each.kind))
            if (each.step, each.kind) == first:
                ranks[each.parameter].append(each.rank)
    if not first:
        return
    step, kind = first
    what = {"initial weight": "loaded weights", "weight": "updated weights"}.get(kind, f"{kind}s")
    message = f"the resumed job has other {what} than the job that never stopped"
    for name, own in ranks.items():
        fault, advice = FaultKind.RESUME_DIFFERS, f"{_SAVE_IT_ALL[kind]} {_OR_TORCH}"
        yield JobFinding(fault, step, tuple(own), message, advice, name, module_of(name))


def of_failed_resume(resumed: Trial) -> JobFinding:
    advice = "Look at the resumed start's output, which --logs keeps, with `torch-overlay explain`."
    rank = resumed.error.rank if resumed.error else None
    ranks = tuple(sorted(resumed.steps)) if rank is None else (rank,)
    message = f"the job fails {resumed.failure}"
    return JobFinding(FaultKind.RESUME_DIFFERS, resumed.length + 1, ranks, message, advice)
