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

_IMPORT = re.compile(rb"(from \S+ )?import ")
_CONTINUES = re.compile(rb"\s*(else|elif|except|finally)\b")


@dataclass(frozen=True)
class Neighbours:
    """The other fixes' diffs of the same file."""

    diffs: Callable[[], Iterable[FileDiff]] = tuple

    @cached_property
    def edits(self) -> set[Edit]:
        return {edit for diff in self.diffs() for edit in diff.edits}

    @cached_property
    def added(self) -> set[bytes]:
        return {line for edit in self.edits for line in split_lines(edit.new)}

    @cached_property
    def removed(self) -> set[bytes]:
        return {line for edit in self.edits for line in split_lines(edit.old)}


def exactly(text: bytes, hunk: Hunk) -> list[int]:
    """Every line start at which the hunk's old lines stand."""
    return [
        place
        for place in _occurrences(text, hunk.before)
        if (place == 0 or not _at_start(hunk))
        and (place + len(hunk.before) == len(text) or not _at_end(hunk))
    ]


def loosely(text: bytes, hunk: Hunk, edit: Edit, neighbours: Neighbours) -> list[int]:
    """Every offset at which the edit could go. See Note [What may stand in a hunk's context]."""
    if edit.old and not _occurrences(text, edit.old):
        return []
    above, below = (_firm(lines, neighbours) for lines in (edit.above[::-1], edit.below))
    if not all(has(text, line) for line in (*above, *below)):
        return []
    lines, starts, in_imports = _lines(text)
    size = len(split_lines(edit.old))
    own = {*edit.above, *edit.below}

    def is_noise(index: int) -> bool:
        line = lines[index]
        excused = line in neighbours.added or (line in own and not _firm([line], neighbours))
        return excused or index in in_imports or not _code_of(line)

    def meets(indices: range, wanted: list[bytes], to_the_end: bool) -> bool:
        left = list(wanted)
        for index in indices:
            if not left and not to_the_end:
                break
            if left and _code_of(lines[index]) == left[0]:
                left.pop(0)
            elif not is_noise(index):
                return False
        return not left

    if edit.old:
        candidates = [starts.index(place) for place in _occurrences(text, edit.old)]
    else:
        candidates = _beside(lines, edit) if above or below else []
    places = [
        at
        for at in candidates
        if meets(range(at - 1, -1, -1), above, _at_start(hunk))
        and meets(range(at + size, len(lines)), below, _at_end(hunk))
    ]
    if not edit.old and places and all(map(is_noise, range(places[0], places[-1]))):
        places = [_best_in_gap(lines, places, edit)]
    return [starts[at] for at in places]


def goes_first(new: bytes, other: bytes) -> bool:
    """Which of two insertions at one place stands above. It never depends on which came first."""
    return _pull(new) <= _pull(other)


@lru_cache(maxsize=4096)
def has(text: bytes, wanted: bytes) -> bool:
    return wanted in text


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
def _occurrences(text: bytes, lines: bytes) -> tuple[int, ...]:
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


def _firm(context: Sequence[bytes], neighbours: Neighbours) -> list[bytes]:
    """The code of the context lines that must be there."""
    kept = (line for line in context if not _IMPORT.match(line) and line not in neighbours.removed)
    return [line for line in map(_code_of, kept) if line]


@lru_cache(maxsize=32)
def _lines(text: bytes) -> tuple[list[bytes], list[int], set[int]]:
    """The lines, the offset of each and of the end, and which lines are in imports."""
    lines = split_lines(text)
    starts = [0, *itertools.accumulate(map(len, lines))]
    spans = (map(text.count, (b"\n", b"\n"), (0, 0), s[:2]) for s in imports.statements(text))
    return lines, starts, {index for span in spans for index in range(*span)}


def _beside(lines: list[bytes], edit: Edit) -> list[int]:
    """The places at which one of an insertion's two neighbouring lines still is its neighbour."""

    def alike(context: Sequence[bytes]) -> Iterator[int]:
        for wanted in context:
            start = _code_of(wanted)
            near = (n for n, line in enumerate(lines) if line.startswith(start or wanted))
            yield from (n for n in near if _code_of(lines[n]) == start)

    ends = [0] * (not edit.above) + [len(lines)] * (not edit.below)
    return sorted({*(n + 1 for n in alike(edit.above[-1:])), *alike(edit.below[:1]), *ends})


def _best_in_gap(lines: list[bytes], places: list[int], edit: Edit) -> int:
    def same(context: Iterable[bytes], found: Iterable[bytes]) -> int:
        pairs = zip(context, found, strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

    above = {at: same(edit.above[::-1], lines[:at][::-1]) for at in places}
    below = {at: same(edit.below, lines[at:]) for at in places}
    first = next((at for at in places if above[at] == len(edit.above)), None)
    last = next((at for at in reversed(places) if below[at] == len(edit.below)), None)
    if first is not None and last is not None and first < last:
        return first if goes_first(edit.new, b"".join(lines[first:last])) else last
    return max(places, key=lambda at: above[at] + below[at])
