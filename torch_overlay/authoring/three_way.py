"""The three-way merge of one file.

Git's would stop at changes that merely touch, at imports, and at a function that moved. Between
torch releases those are the common case, so this one stops only where the same lines changed.
"""

from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import FileDiff, Hunk, split_lines
from torch_overlay.planning import applying, code, imports, locating
from torch_overlay.planning.applying import Misfit


class MergedFile(NamedTuple):
    content: bytes
    clean: bool  # else it holds markers


class _Run(NamedTuple):
    """Lines of the base that one side replaces."""

    start: int
    end: int
    lines: list[bytes]
    is_theirs: bool


@lru_cache(maxsize=256)
def merge(base: bytes, ours: bytes, theirs: bytes, *, deletions_win: bool = False) -> MergedFile:
    """`ours` with the change from `base` to `theirs`.

    With `deletions_win`, lines that theirs deletes go even if ours changed some of them.
    """
    if base == ours or ours == theirs:
        return MergedFile(theirs, True)
    if base == theirs:
        return MergedFile(ours, True)
    hunks = mailbox.hunks(base, theirs) if base else ()
    placed = [hunk for hunk in hunks if _with(ours, [hunk]) is not None]
    rest = _with(base, [hunk for hunk in hunks if hunk not in placed])
    content = None
    if placed and rest is not None:
        merged = _by_lines(base, ours, rest, deletions_win)
        content = _with(merged.content, placed)
    if content is None:
        merged = _by_lines(base, ours, theirs, deletions_win)
        content = merged.content
    # The change may use a name that only its own side imports already.
    added = b"".join(edit.new for hunk in hunks for edit in hunk.edits)
    used = imports.mentioned(imports.bindings_in(theirs), added)
    return MergedFile(imports.add(content, imports.missed(content, used)), merged.clean)


def marked(ours: bytes, theirs: bytes) -> bytes:
    sides = (side if side.endswith(b"\n") or not side else side + b"\n" for side in (ours, theirs))
    return b"<<<<<<< as it is here\n%s=======\n%s>>>>>>> with the change\n" % tuple(sides)


def _with(text: bytes, hunks: list[Hunk]) -> bytes | None:
    """By their context alone, which finds them wherever their function has moved to."""
    try:
        diff = FileDiff("", tuple(hunks))
        changed = applying.apply(diff, text, strict=True).content
    except Misfit:
        return None
    return changed


def _by_lines(base: bytes, ours: bytes, theirs: bytes, deletions_win: bool) -> MergedFile:
    lines = split_lines(base)
    runs = sorted([*_runs(lines, ours, False), *_runs(lines, theirs, True)], key=lambda r: r[:2])
    changed = {n for run in runs if not run.is_theirs for n in range(run.start, run.end)}
    pieces: list[bytes] = []
    done, shift, clean = 0, 0, True  # `shift` leads from the base's offsets to ours
    for group in _overlapping(runs):
        start, end = group[0].start, max(run.end for run in group)
        mine, other = (_side(lines, start, end, group, side) for side in (False, True))
        offset = sum(map(len, lines[:start]))
        sides = {run.is_theirs for run in group}
        if sides == {False} or mine == other:
            text = mine
        elif not _is_same_place(lines, start, end, changed, base, offset, ours, offset + shift):
            text, clean = marked(mine, other), False
        elif sides == {True} or (deletions_win and not other):
            text = other
        elif start == end:
            text = other + mine if locating.goes_first(other, mine) else mine + other
        else:
            text, clean = marked(mine, other), False
        pieces += [*lines[done:start], text]
        done, shift = end, shift + len(mine) - sum(map(len, lines[start:end]))
    return MergedFile(b"".join([*pieces, *lines[done:]]), clean)


def _runs(base: list[bytes], side: bytes, is_theirs: bool) -> list[_Run]:
    lines = split_lines(side)
    codes = SequenceMatcher(None, base, lines).get_opcodes()
    return [_Run(i, j, lines[k:m], is_theirs) for tag, i, j, k, m in codes if tag != "equal"]


def _overlapping(runs: list[_Run]) -> list[list[_Run]]:
    """Runs that only touch stay apart, unless both insert at one place."""
    groups: list[list[_Run]] = []
    for run in runs:
        last = groups[-1] if groups else []
        if any(run.start < other.end or run[:2] == other[:2] for other in last):
            last.append(run)
        else:
            groups.append([run])
    return groups


def _side(base: list[bytes], start: int, end: int, runs: list[_Run], is_theirs: bool) -> bytes:
    lines = []
    for run in (run for run in runs if run.is_theirs == is_theirs):
        lines += [*base[start : run.start], *run.lines]
        start = run.end
    return b"".join([*lines, *base[start:end]])


def _is_same_place(
    lines: list[bytes],
    start: int,
    end: int,
    changed: set[int],
    base: bytes,
    in_base: int,
    ours: bytes,
    in_ours: int,
) -> bool:
    """Two files always share some brackets and blank lines, which must not pass for a place."""
    above = next((n for n in range(start - 1, -1, -1) if len(lines[n].strip()) > 2), None)
    below = next((n for n in range(end, len(lines)) if len(lines[n].strip()) > 2), None)
    if start < end:
        return code.scope_at(base, in_base) == code.scope_at(ours, in_ours) or not (
            lines[start].startswith(b" ") and {above, below} & changed
        )
    return not {above, below} <= changed
