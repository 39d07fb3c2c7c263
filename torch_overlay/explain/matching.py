"""Matches a log's errors with each fix's `[[crash]]` tables, and puts the likeliest fix first."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from torch_overlay.explain.logs import LogEntry
from torch_overlay.patchset.catalog import PATCHES
from torch_overlay.patchset.fixes import Crash, Fix
from torch_overlay.planning import code
from torch_overlay.planning.plan import State

_KEPT = 8  # distinct errors for each crash, and scripts that are read
_WARNINGS = 200
_LARGEST_SCRIPT = 1 << 20
_LIBRARY = re.compile(r"(site|dist)-packages/|/lib/python\d")
_STATES = {State.APPLIED: 1, State.UPSTREAM: 1, State.NOT_APPLICABLE: 2}  # the others come first


@dataclass(frozen=True)
class Suspect:
    fix: Fix
    state: State | None  # none without a torch
    error: LogEntry
    score: int
    caveat: str


@dataclass(frozen=True)
class Explanation:
    suspects: tuple[Suspect, ...]
    first_error: LogEntry | None

    @property
    def missing(self) -> list[Suspect]:
        """Those that this torch lacks, or all of them without a torch."""
        return [each for each in self.suspects if each.state not in _STATES]


def explain(
    entries: Iterable[LogEntry], fixes: Sequence[Fix], states: Mapping[str, State]
) -> Explanation:
    crashes = [(fix, crash) for fix in fixes for crash in _crashes(fix)]

    @lru_cache(maxsize=256)
    def having(message: str) -> list[int]:
        return [n for n, (_, crash) in enumerate(crashes) if re.search(crash.message, message)]

    matched: dict[int, dict[object, LogEntry]] = {}
    warnings: set[str] = set()
    first = None
    for entry in entries:
        if entry.is_warning:
            warnings.update([entry.message] * (len(warnings) < _WARNINGS))
            continue
        first = entry if first is None or (entry.frames and not first.frames) else first
        for number in having(entry.message):
            kept = matched.setdefault(number, {})
            if len(kept) < _KEPT and _passes_through(crashes[number][1], entry):
                kept.setdefault(entry.frames, entry)
    suspects = []
    for number, kept in matched.items():
        fix, crash = crashes[number]
        # A launcher repeats the message without the frames, which may be what rules a fix out.
        for error in [each for each in kept.values() if each.frames] or kept.values():
            evidence = "\n".join([error.message, _frames(error), *warnings, *_scripts(error)])
            if not any(re.search(pattern, evidence) for pattern in crash.unless):
                hints = sum(bool(re.search(pattern, evidence)) for pattern in crash.hints)
                score = crash.weight + 4 * (hints + len(crash.through))
                suspects.append(Suspect(fix, states.get(fix.name), error, score, crash.caveat))
    best: dict[str, Suspect] = {}
    for suspect in sorted(suspects, key=_place):
        best.setdefault(suspect.fix.name, suspect)
    return Explanation(tuple(best.values()), first)


def _crashes(fix: Fix) -> Sequence[Crash]:
    """A user's fix that describes none is known by the symptoms of its proofs."""
    if fix.crashes or (fix.folder and fix.folder.parent == PATCHES):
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
    return [_code_in(path) for path in paths if path.endswith(".py")][:_KEPT]


@lru_cache(maxsize=32)
def _code_in(path: str) -> str:
    with suppress(OSError, ValueError):
        if Path(path).is_file() and Path(path).stat().st_size <= _LARGEST_SCRIPT:
            return code.only(Path(path).read_bytes()).decode(errors="replace")
    return ""
