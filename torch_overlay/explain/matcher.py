"""Matches a log's errors with each fix's `[[crash]]` tables, and puts the likeliest fix first.

A fix is singled out only by an error's message together with its last frames, where its table says
that nothing else gives the two. Hints and weights put the fixes in order, and do no more.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from torch_overlay.explain import job_scripts, lookalikes
from torch_overlay.explain.logs import LogEntry
from torch_overlay.explain.patched_lines import PatchedLines
from torch_overlay.patchset.fixes import Crash, Fix
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import Tree

_KEPT = 8  # distinct errors for each crash
_WARNINGS = 200
_STATES = {State.APPLIED: 1, State.UPSTREAM: 1, State.NOT_APPLICABLE: 2}  # the others come first


@dataclass(frozen=True)
class Suspect:
    fix: Fix
    state: State | None  # none without a torch
    error: LogEntry
    score: int
    caveat: str  # what else gives the error; empty if the fix is singled out
    is_certain: bool


@dataclass(frozen=True)
class AtFault:
    """A fix in one of whose lines the job crashed."""

    fix: Fix
    error: LogEntry


@dataclass(frozen=True)
class Explanation:
    suspects: tuple[Suspect, ...]
    first_error: LogEntry | None
    at_fault: tuple[AtFault, ...] = ()
    is_out_of_step: bool = False  # the log has a timeout or a mismatch of collectives

    @property
    def missing(self) -> list[Suspect]:
        """Those that this torch lacks, or all of them without a torch."""
        return [each for each in self.suspects if each.state not in _STATES]

    @property
    def singled_out(self) -> list[Suspect]:
        return [] if self.at_fault else [each for each in self.missing if each.is_certain]


def explain(
    entries: Iterable[LogEntry],
    fixes: Sequence[Fix],
    states: Mapping[str, State],
    stock: Tree | None = None,
) -> Explanation:
    """`stock` is the torch without fixes. A line that it has is no fix's."""
    crashes = [(fix, crash) for fix in fixes for crash in _crashes(fix)]
    never_on = (State.UPSTREAM, State.NOT_APPLICABLE)
    patched_lines = PatchedLines([f for f in fixes if states.get(f.name) not in never_on], stock)

    @lru_cache(maxsize=256)
    def having(message: str, rest: str) -> list[int]:
        return [n for n, (_, c) in enumerate(crashes) if _says(c.message, message, rest)]

    matched: dict[int, dict[object, LogEntry]] = {}
    at_fault: dict[str, AtFault] = {}
    warnings: set[str] = set()
    first, is_out_of_step = None, False
    for entry in entries:
        is_out_of_step = is_out_of_step or lookalikes.is_out_of_step(_whole(entry))
        if entry.is_warning:
            warnings.update([entry.message] * (len(warnings) < _WARNINGS))
            continue
        first = entry if first is None or (entry.frames and not first.frames) else first
        for fix in patched_lines.writers_of(entry):
            at_fault.setdefault(fix.name, AtFault(fix, entry))
        for number in having(entry.message, entry.rest):
            kept = matched.setdefault(number, {})
            if len(kept) < _KEPT and _passes_through(crashes[number][1], entry):
                kept.setdefault(entry.frames, entry)
    suspects = []
    for number, kept in matched.items():
        fix, crash = crashes[number]
        # A launcher repeats the message without the frames, which may be what rules a fix out.
        for error in [each for each in kept.values() if each.frames] or kept.values():
            if suspect := _weigh(fix, states.get(fix.name), crash, error, warnings):
                suspects.append(suspect)
    best: dict[str, Suspect] = {}
    for suspect in sorted(suspects, key=_place):
        best.setdefault(suspect.fix.name, suspect)
    return Explanation(tuple(best.values()), first, tuple(at_fault.values()), is_out_of_step)


def _weigh(
    fix: Fix, state: State | None, crash: Crash, error: LogEntry, warnings: set[str]
) -> Suspect | None:
    evidence = "\n".join([_whole(error), _frames(error), *warnings, *job_scripts.named_by(error)])
    if any(re.search(pattern, evidence) for pattern in crash.unless):
        return None
    hints = sum(bool(re.search(pattern, evidence)) for pattern in crash.hints)
    score = crash.weight + 4 * (hints + len(crash.through))
    if crash.ends_in and re.search(rf"(?:{crash.ends_in})\Z", _frames(error)):
        return Suspect(fix, state, error, score, "", is_certain=True)
    shared = lookalikes.advice_on(error.message) or lookalikes.advice_on(_whole(error))
    caveat = f"{crash.caveat} {shared}".strip() or lookalikes.UNKNOWN
    return Suspect(fix, state, error, score, caveat, is_certain=False)


def _whole(entry: LogEntry) -> str:
    return f"{entry.message} {entry.rest}"


def _says(pattern: str, message: str, rest: str) -> bool:
    """A wrapped line may have been broken between two words, or inside one."""
    if re.search(pattern, message) or (rest and re.search(pattern, f"{message} {rest}")):
        return True
    with suppress(re.error):
        unspaced = "".join((message + rest).split())
        return bool(rest and re.search(pattern.replace(" ", ""), unspaced))
    return False


def _crashes(fix: Fix) -> Sequence[Crash]:
    """A user's fix that describes none is known by the symptoms of its proofs."""
    if fix.crashes or not fix.own:
        return fix.crashes
    return [Crash(proof.symptom) for proof in fix.proofs]


def _place(suspect: Suspect) -> tuple[object, ...]:
    state = _STATES.get(suspect.state, 0) if suspect.state else 0
    return state, not suspect.is_certain, -suspect.score, not suspect.fix.is_safe, suspect.fix.name


def _frames(error: LogEntry) -> str:
    return "\n".join(f"{path} in {function}" for path, function in error.frames)


def _passes_through(crash: Crash, error: LogEntry) -> bool:
    return all(re.search(pattern, _frames(error)) for pattern in crash.through)
