"""Tells that a tree is the one that a variant was written for, though the variant does not fit.

Note [No variant stands in for another]
The variants of a patch differ in what they do, because the releases differ in what they need. When
a vendor's line keeps the right one from fitting, one for another release may still fit, and leave
out the very hunk that did not. So a variant that misses by a line or two stays in the contest. If
it matches more of the tree than the one that fits, and does something else, nothing goes on. The
variant for the tree's own version stays in however far it misses, in files that a vendor changed.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch_overlay.patchset.diffs import IMPORTS, FileDiff, Hunk, split_lines
from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import file_patcher, hunk_search
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.hunk_search import Neighbours

_MOST_LOST = 1  # lines of a hunk that a vendor may have changed, with the tree still its own
_REACH = 12  # lines around a hunk in which the rest of it is looked for


def absent(diff: FileDiff, content: bytes | None) -> int:
    """As `Placed.absent`, for a diff that need not fit."""
    text = file_patcher.plain(content or b"")
    count = 0
    for hunk in diff.hunks:
        if hunk.scope == IMPORTS:
            count += file_patcher.absent_signs(hunk, text)
        else:
            count += sum(not hunk_search.has(text, line) for line in hunk.old_lines)
    return count


def is_near(
    diff: FileDiff, content: bytes | None, neighbours: Neighbours, fitting: Variant
) -> bool:
    """Whether the diff fits, or only a vendor's edit keeps it from that.

    `fitting` is the variant that fits. What that expects in the file is no vendor's edit.
    """
    if content is None or diff.creates or diff.deletes:
        return diff.creates
    text = file_patcher.plain(content)
    expected = {
        line
        for own in fitting.diffs
        if own.path == diff.path
        for hunk in own.hunks
        for line in hunk.old_lines
    }
    return all(
        _fits(replace(diff, hunks=(hunk,)), content, neighbours)
        or _is_disturbed(hunk, text, expected, neighbours)
        for hunk in diff.hunks
    )


def _fits(diff: FileDiff, content: bytes, neighbours: Neighbours) -> bool:
    try:
        file_patcher.apply(diff, content, neighbours)
    except Misfit:
        return False
    return True


def _is_disturbed(hunk: Hunk, text: bytes, expected: set[bytes], neighbours: Neighbours) -> bool:
    """Whether the hunk's lines stand together, but for some that no patch knows of."""
    if hunk.scope.startswith(b"def ") and not hunk_search.has(text, hunk.scope):
        return False  # it was written for a release that has that function
    old = hunk.old_lines
    lacking = [line for line in old if not hunk_search.has(text, line)]
    if len(_not_removed_by(neighbours, lacking)) > _MOST_LOST:
        return False
    lost, strange = _differences(old, _surroundings(old, text))
    lost = _not_removed_by(neighbours, lost)
    strange = [line for line in strange if line.strip() and line not in neighbours.added]
    if len(lost) > _MOST_LOST or any(b"-" + line in hunk.lines for line in lost):
        return False
    if lost and len(strange) > 2 * len(lost):
        return False  # rewritten, as another release would be
    return bool(strange) and expected.isdisjoint(strange)


def _not_removed_by(neighbours: Neighbours, lines: list[bytes]) -> list[bytes]:
    return [line for line in lines if line not in neighbours.removed]


def _differences(old: Sequence[bytes], near: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """The hunk's lines that the file has lost, and the file's lines that stand among the rest."""
    import difflib

    matcher = difflib.SequenceMatcher(None, old, near, autojunk=False)
    lost: list[bytes] = []
    strange: list[bytes] = []
    for tag, start, end, near_start, near_end in matcher.get_opcodes():
        if tag == "equal":
            continue
        lost += old[start:end]
        instead = near[near_start:near_end]
        if start > 0 and end < len(old):
            strange += instead
        elif start < end:  # the line that has taken the place of the hunk's first, or its last
            strange += instead[-1:] if start == 0 else instead[:1]
    return lost, strange


def _surroundings(lines: Sequence[bytes], text: bytes) -> list[bytes]:
    """The part of the file around the rarest of the lines."""
    rows = split_lines(text)
    present = [line for line in lines if line in rows]
    if not present:
        return []
    rarest = min(present, key=lambda line: (rows.count(line), -len(line)))
    windows = []
    for number, row in enumerate(rows):
        if row == rarest:
            start = number - lines.index(rarest)
            windows.append(rows[max(start - _REACH, 0) : start + len(lines) + _REACH])
    return max(windows, key=lambda window: len(set(lines).intersection(window)))
