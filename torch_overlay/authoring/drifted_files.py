"""Rebuilds, from a diff's hunks, a version of a drifted file that the diff fits."""

from dataclasses import replace
from difflib import SequenceMatcher

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import IMPORTS, FileDiff, Hunk, split_lines
from torch_overlay.planning import code, file_patcher

Sides = tuple[bytes | None, bytes | None]  # a base, and that base with the patch

_SLACK = 20  # lines that a fork may have put inside a hunk
_ENOUGH = 0.5  # of a hunk's text must be found at its place
_RIVAL = 0.8  # a second place this good, against the best, makes the place a guess


def rebuilt(diff: FileDiff, content: bytes | None) -> Sides:
    hunks = _placed_hunks(diff)
    if diff.creates or diff.deletes or content is None:
        before, after = b"".join(h.before for h in hunks), b"".join(h.after for h in hunks)
        return None if diff.creates else before, None if diff.deletes else after
    lines = split_lines(file_patcher.plain(content))
    base, patched = _rebuilt(lines, hunks, _places(lines, hunks))
    names = replace(diff, hunks=tuple(hunk for hunk in diff.hunks if hunk.scope == IMPORTS))
    return base, file_patcher.apply(names, patched).content


def is_clear(diff: FileDiff, content: bytes) -> bool:
    """Whether each hunk has one clear place."""
    return None not in _places(split_lines(file_patcher.plain(content)), _placed_hunks(diff))


def is_misplaced(diff: FileDiff, content: bytes) -> bool:
    """Whether a hunk fits to the letter only in a sibling of the function that it is meant for."""
    lines = split_lines(file_patcher.plain(content))
    for hunk in _placed_hunks(diff):
        if _exact_starts(lines, hunk) and not _own_starts(lines, hunk):
            return True
    return False


def _placed_hunks(diff: FileDiff) -> tuple[Hunk, ...]:
    return tuple(hunk for hunk in diff.hunks if hunk.scope != IMPORTS)


def _places(lines: list[bytes], hunks: tuple[Hunk, ...]) -> list[range | None]:
    places: list[range | None] = []
    done = 0
    for hunk in hunks:
        place = _place(lines, hunk)
        places.append(place if place and place.start >= done else None)
        done = place.stop if place and places[-1] else done
    return places


def _place(lines: list[bytes], hunk: Hunk) -> range | None:
    """The one stretch of lines that is clearly the hunk's, however it was edited."""
    wanted = split_lines(hunk.before)
    if exact := _own_starts(lines, hunk):
        return range(exact[0], exact[0] + len(wanted)) if len(exact) == 1 else None
    found = _likely_places(lines, hunk)
    if not found:
        return None
    score, best = max(found, key=lambda entry: (entry[0], -len(entry[1]), -entry[1].start))
    rivals = [s for s, other in found if other.stop <= best.start or other.start >= best.stop]
    clear = score >= _ENOUGH * _weight(wanted) and max(rivals, default=0) < _RIVAL * score
    return best if clear else None


def _exact_starts(lines: list[bytes], hunk: Hunk) -> list[int]:
    wanted = split_lines(hunk.before)
    return sorted(at for at in _starts(lines, wanted) if lines[at : at + len(wanted)] == wanted)


def _own_starts(lines: list[bytes], hunk: Hunk) -> list[int]:
    """Where the hunk's lines stand to the letter, unless that may be a sibling function."""
    exact = [at for at in _exact_starts(lines, hunk) if _is_in_scope(lines, at, hunk)]
    if (
        len(exact) != 1
        or exact[0] == hunk.old_start - 1
        or not _is_in_a_body(lines, exact[0], hunk)
    ):
        return exact
    # Git's header names only a method's class. An edited likeness may then be the true place.
    at, wanted = exact[0], split_lines(hunk.before)
    distance = abs(at - hunk.old_start + 1)
    for score, place in _likely_places(lines, hunk):
        if place.stop <= at or place.start >= at + len(wanted):
            is_nearer = abs(place.start - hunk.old_start + 1) < distance
            if score >= (_ENOUGH if is_nearer else _RIVAL) * _weight(wanted):
                return []
    return exact


def _is_in_a_body(lines: list[bytes], start: int, hunk: Hunk) -> bool:
    """Whether the hunk would be in a function that neither its header nor its lines name."""
    function = mailbox.scope_of(lines[:start])
    is_named = hunk.scope.partition(b"(")[0] == function or mailbox.scope_of(hunk.old_lines)
    return b"def " in function and not is_named


def _likely_places(lines: list[bytes], hunk: Hunk) -> list[tuple[int, range]]:
    wanted = split_lines(hunk.before)
    starts = _starts(lines, wanted)
    found = {_align(lines, wanted, start, slack) for start in starts for slack in (0, _SLACK)}
    return [(score, place) for score, place in found if _is_in_scope(lines, place.start, hunk)]


def _starts(lines: list[bytes], wanted: list[bytes]) -> set[int]:
    """Where the wanted lines would begin, for each of them that the file has."""
    offsets = {line: number for number, line in enumerate(wanted) if line.strip()}
    return {number - offsets[line] for number, line in enumerate(lines) if line in offsets}


def _is_in_scope(lines: list[bytes], start: int, hunk: Hunk) -> bool:
    """The header names a definition above the hunk. A hunk that has one of its own needs none."""
    if not hunk.scope or mailbox.scope_of(hunk.old_lines):
        return True
    return code.is_within(b"".join(lines), sum(map(len, lines[:start])), hunk.scope)


def _align(lines: list[bytes], wanted: list[bytes], start: int, slack: int) -> tuple[int, range]:
    """How much of the hunk's text is near `start`, and the lines that it spans there."""
    low = max(start - slack, 0)
    window = lines[low : start + len(wanted) + slack]
    *blocks, _ = SequenceMatcher(None, wanted, window, autojunk=False).get_matching_blocks()
    first, last = blocks[0], blocks[-1]
    span = range(
        max(low + first.b - first.a, 0), min(low + last.b + len(wanted) - last.a, len(lines))
    )
    return sum(_weight(wanted[block.a : block.a + block.size]) for block in blocks), span


def _weight(lines: list[bytes]) -> int:
    return sum(len(line.strip()) for line in lines)


def _rebuilt(lines: list[bytes], hunks: tuple[Hunk, ...], places: list[range | None]) -> Sides:
    """The file with each hunk's place put back as the hunk knows it, without and with the hunk.

    A hunk with no place replaces a line that the branch lacks. That always conflicts, and the
    markers then hold the hunk as a diff.
    """
    base, patched, done = [], [], 0
    for number, (hunk, place) in enumerate(zip(hunks, places, strict=True)):
        before, after = hunk.before, hunk.after
        if place is None:
            limit = next((later.start for later in places[number:] if later), len(lines))
            at = max(done, min(hunk.old_start - 1, limit))
            place = range(at, at)
            before = b"hunk %d has no clear place in this file\n" % (number + 1)
            after = b"make the change of hunk %d by hand:\n" % (number + 1)
            after += b"".join(b"| " + line for line in hunk.lines)
        base += [*lines[done : place.start], before]
        patched += [*lines[done : place.start], after]
        done = place.stop
    return b"".join(base + lines[done:]), b"".join(patched + lines[done:])
