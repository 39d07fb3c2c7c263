"""Matches a log's errors with each fix's `[[crash]]` tables, and puts the likeliest fix first."""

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

_KEPT = 8  # distinct errors for each crash, and scripts that are read
_WARNINGS = 200
_ENOUGH = 4  # hints and weight that single a fix out, where other causes give its error too
_LIBRARY = re.compile(r"(site|dist)-packages/|/lib/python\d")
_STATES = {State.APPLIED: 1, State.UPSTREAM: 1, State.NOT_APPLICABLE: 2}  # the others come first


@dataclass(frozen=True)
class Suspect:
    fix: Fix
    state: State | None  # none without a torch
    error: LogEntry
    score: int
    clues: int  # the hints and frames that were found; the score adds how common the crash is
    caveat: str
    is_likely: bool  # no cause that the fix leaves alone fits the evidence as well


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
    def singled_out(self) -> Suspect | None:
        if not self.missing or self.at_fault:
            return None
        best, *others = self.missing
        is_ahead = all(other.score < best.score and other.clues < best.clues for other in others)
        return best if best.is_likely and is_ahead else None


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
    warned = map(job_scripts.evidence_in_a_warning, warnings)
    evidence = "\n".join([_whole(error), _frames(error), *warned, *_scripts(error)])
    if any(re.search(pattern, evidence) for pattern in crash.unless):
        return None
    hints = sum(bool(re.search(pattern, evidence)) for pattern in crash.hints)
    clues = hints + len(crash.through)
    score = crash.weight + 4 * clues
    is_wrapped = not re.search(crash.message, error.message)
    lookalike = lookalikes.of(_whole(error) if is_wrapped else error.message)
    caveat = crash.caveat or (lookalike.advice if lookalike else "")
    is_likely = not caveat or (hints == len(crash.hints) > 1 and hints + crash.weight >= _ENOUGH)
    if lookalike and lookalike.signs and re.search(lookalike.signs, evidence):
        caveat, is_likely = lookalike.advice, False
    elif lookalike and crash.caveat:
        caveat = f"{crash.caveat} {lookalike.advice}"
    return Suspect(fix, state, error, score, clues, caveat, is_likely)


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
    return state, -suspect.score, not suspect.fix.is_safe, suspect.fix.name


def _frames(error: LogEntry) -> str:
    return "\n".join(f"{path} in {function}" for path, function in error.frames)


def _passes_through(crash: Crash, error: LogEntry) -> bool:
    return all(re.search(pattern, _frames(error)) for pattern in crash.through)


def _scripts(error: LogEntry) -> list[str]:
    """The job's own code in the frames. An error in a backward has no frame of FSDP or DDP."""
    paths = dict.fromkeys(path for path, _ in error.frames if not _LIBRARY.search(path))
    return [job_scripts.evidence_in(path) for path in paths if path.endswith(".py")][:_KEPT]
