"""Finds the place of a hunk's edits in a file.

Note [What may stand in a hunk's context]
There is no fuzz: every line of code in the context must be there, in order, with no other code
between. But a place is still certain, and so is found, where the context differs only in

- comments, blank lines and imports, which say nothing about the code around them;
- lines that a known fix adds or removes, since that is a merge of two changes to one base.

The lines that an edit removes must always be there exactly.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from torch_overlay.patchset.diffs import Edit, FileDiff, Hunk, split_lines
from torch_overlay.planning import code, imports

Lines = Iterator[tuple[int, bytes]]  # each with its offset

_IMPORT = re.compile(rb"(from \S+ )?import ")
_CONTINUES = re.compile(rb"\s*(else|elif|except|finally)\b")


@dataclass(frozen=True)
class Neighbours:
    """The other fixes' diffs of the same file."""

    diffs: Callable[[], Iterable[FileDiff]] = tuple

    @cached_property
    def hunks(self) -> list[Hunk]:
        return [hunk for diff in self.diffs() for hunk in diff.hunks]

    @cached_property
    def added(self) -> frozenset[bytes]:
        return frozenset().union(*(hunk.added for hunk in self.hunks))

    @cached_property
    def removed(self) -> frozenset[bytes]:
        return frozenset().union(*(hunk.reversed.added for hunk in self.hunks if hunk.removes))


def exactly(text: bytes, hunk: Hunk) -> list[int]:
    """Every line start at which the hunk's old lines stand."""
    return [
        place
        for place in occurrences(text, hunk.before)
        if (place == 0 or not _at_start(hunk))
        and (place + len(hunk.before) == len(text) or not _at_end(hunk))
    ]


def loosely(text: bytes, hunk: Hunk, edit: Edit, neighbours: Neighbours) -> list[int]:
    """Every offset at which the edit could go. See Note [What may stand in a hunk's context]."""
    if edit.old and not occurrences(text, edit.old):
        return []
    # A line that another fix removes may be a common one, so it is missed only as a last resort.
    places = _search(text, hunk, edit, neighbours.added, frozenset())
    if places or neighbours.removed.isdisjoint(hunk.old_lines):
        return places
    return _search(text, hunk, edit, neighbours.added, neighbours.removed)


def _search(
    text: bytes, hunk: Hunk, edit: Edit, added: frozenset[bytes], removed: frozenset[bytes]
) -> list[int]:
    above, below = (_firm(lines, removed) for lines in (edit.above[::-1], edit.below))
    if not all(has(text, line) for line in (*above, *below)):
        return []
    own = {*edit.above, *edit.below}
    spans = imports.statements(text)

    def is_noise(start: int, line: bytes) -> bool:
        if line in added or not _code_of(line):
            return True
        if line in own and not _firm([line], removed):
            return True
        return (
            bool(spans) and start < spans[-1].end and any(s.start <= start < s.end for s in spans)
        )

    def meets(lines: Lines, wanted: list[bytes], to_the_end: bool) -> bool:
        left = list(wanted)
        for start, line in lines:
            if not left and not to_the_end:
                break
            if left and _code_of(line) == left[0]:
                left.pop(0)
            elif not is_noise(start, line):
                return False
        return not left

    def fits(at: int) -> bool:
        return meets(_up(text, at), above, _at_start(hunk)) and meets(
            _down(text, at + len(edit.old)), below, _at_end(hunk)
        )

    if edit.old:
        return list(filter(fits, occurrences(text, edit.old)))
    # An insertion goes somewhere in the gap of noise beside its nearest line of code.
    places = []
    anchor = (above or below or [b""])[0]
    for start in occurrences(text, anchor) if anchor else ():
        _, line = next(_down(text, start))
        edge = start + len(line) if above else start
        if _code_of(line) == anchor and fits(edge):
            walk = _down(text, edge) if above else _up(text, edge)
            noise = list(itertools.takewhile(lambda each: is_noise(*each), walk))
            gap = {edge, *(at for at, _ in noise), *(at + len(each) for at, each in noise)}
            places += _best_in_gap(text, sorted(gap), edit)
    return places


def goes_first(new: bytes, other: bytes) -> bool:
    """Which of two insertions at one place stands above. It never depends on which came first."""
    return _pull(new) <= _pull(other)


@lru_cache(maxsize=4096)
def has(text: bytes, wanted: bytes) -> bool:
    return wanted in text


def to_first_code(lines: tuple[bytes, ...]) -> tuple[bytes, ...]:
    telling = (n for n, line in enumerate(lines) if re.match(rb"[^#]*\w", line))
    return lines[: next(telling, len(lines)) + 1]


def _pull(insertion: bytes) -> tuple[int, bool, bool, bytes]:
    """What goes on with the block above stays with it; a decorator or a header, with that below."""
    lines = [line for line in map(_code_of, split_lines(insertion)) if line] or [b""]
    opens = lines[-1].endswith(b":") or lines[-1].lstrip().startswith(b"@")
    return -code.indent(lines[0]), not _CONTINUES.match(lines[0]), opens, insertion


def _at_start(hunk: Hunk) -> bool:
    """As in git: no context on one side means that the hunk touches that end of the file."""
    return hunk.lines[0][:1] != b" " and hunk.old_start <= 1


def _at_end(hunk: Hunk) -> bool:
    return hunk.lines[-1][:1] != b" "


@lru_cache(maxsize=4096)
def occurrences(text: bytes, lines: bytes) -> tuple[int, ...]:
    found = []
    place = text.find(lines)
    while place >= 0:
        if place == 0 or text[place - 1] == ord("\n"):
            found.append(place)
        place = text.find(lines, place + 1)
    return tuple(found)


@lru_cache(maxsize=16384)
def _code_of(line: bytes) -> bytes:
    is_prose = b"#" in line and b'"""' not in line
    return (code.blanked(line) if is_prose else line).rstrip()


def _firm(context: Sequence[bytes], removed: frozenset[bytes]) -> list[bytes]:
    """The code of the context lines that must be there."""
    kept = (line for line in context if not _IMPORT.match(line) and line not in removed)
    return [line for line in map(_code_of, kept) if line]


def _down(text: bytes, at: int) -> Lines:
    while at < len(text):
        end = text.find(b"\n", at) + 1 or len(text)
        yield at, text[at:end]
        at = end


def _up(text: bytes, at: int) -> Lines:
    while at > 0:
        start = text.rfind(b"\n", 0, at - 1) + 1
        yield start, text[start:at]
        at = start


def _touches(text: bytes, at: int, edit: Edit) -> bool:
    below = edit.below[:1] if at < len(text) else b""
    return text.endswith(edit.above[-1:], 0, at) or text.startswith(below, at)


def _best_in_gap(text: bytes, places: list[int], edit: Edit) -> list[int]:
    """The place with most of its old neighbours. None, if it has lost both of them."""

    def same(context: Sequence[bytes], found: Lines) -> int:
        count = 0
        for wanted, (_, line) in zip(context, found, strict=False):
            if line != wanted and (_code_of(line) or line) != (_code_of(wanted) or wanted):
                break
            count += 1
        return count if context or next(found, None) is None else -1

    upwards = edit.above[::-1]
    places = [at for at in places if _touches(text, at, edit)] or places
    above = {at: same(upwards, _up(text, at)) for at in places}
    below = {at: same(edit.below, _down(text, at)) for at in places}
    # Another fix may have changed the context beyond the nearest line of code.
    near_above, near_below = len(to_first_code(upwards)), len(to_first_code(edit.below))
    intact = [at for at in places if above[at] >= near_above and below[at] >= near_below]
    if len(intact) == 1:
        return intact
    most_above, most_below = max(*above.values(), near_above), max(*below.values(), near_below)
    first = next((at for at in places if above[at] == most_above), None)
    last = next((at for at in reversed(places) if below[at] == most_below), None)
    if first is not None and last is not None and first < last:
        return [first if goes_first(edit.new, text[first:last]) else last]
    best = max(places, key=lambda at: above[at] + below[at])
    is_whole = best in (first, last)
    return [best] if is_whole or above[best] > 0 or below[best] > 0 else []
