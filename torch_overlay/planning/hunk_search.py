"""Finds the place of a hunk's edits in a file.

Note [What may stand in a hunk's context]
There is no fuzz: every line of code in the context must be there, in order, with no other code
between. But a place is still certain, and so is found, where the context differs only in

- comments, blank lines and imports, which say nothing about the code around them;
- lines that a known fix adds or removes, since that is a merge of two changes to one base.

The lines that an edit removes must always be there exactly.
"""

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
    context = _Context(text, hunk, edit, added, removed)
    if not all(has(text, line) for line in (*context.above, *context.below)):
        return []
    if edit.old:
        return list(filter(context.fits, occurrences(text, edit.old)))
    places = []
    for gap in context.gaps():
        places += _best_in_gap(text, gap, edit)
    return places


class _Context:
    """The lines around one edit, to be found in one file."""

    def __init__(
        self,
        text: bytes,
        hunk: Hunk,
        edit: Edit,
        added: frozenset[bytes],
        removed: frozenset[bytes],
    ) -> None:
        self.text, self.hunk, self.edit = text, hunk, edit
        self.added, self.removed = added, removed  # by other fixes
        # The code that must be there, nearest first.
        self.above = _firm(edit.above[::-1], removed)
        self.below = _firm(edit.below, removed)

    def fits(self, at: int) -> bool:
        if not self._meets(_up(self.text, at), self.above, _at_start(self.hunk)):
            return False
        end = at + len(self.edit.old)
        return self._meets(_down(self.text, end), self.below, _at_end(self.hunk))

    def gaps(self) -> Iterator[list[int]]:
        """An insertion goes somewhere in the gap of noise beside its nearest line of code."""
        nearest_code = self.above or self.below
        if not nearest_code:
            return
        anchor = nearest_code[0]
        for start in occurrences(self.text, anchor):
            _, line = next(_down(self.text, start))
            edge = start + len(line) if self.above else start
            if _code_of(line) == anchor and self.fits(edge):
                yield self._gap_from(edge)

    def _gap_from(self, edge: int) -> list[int]:
        """Every line boundary in the noise that begins at the edge."""
        walk = _down if self.above else _up
        boundaries = {edge}
        for start, line in walk(self.text, edge):
            if not self._is_noise(start, line):
                break
            boundaries |= {start, start + len(line)}
        return sorted(boundaries)

    def _meets(self, lines: Lines, wanted: list[bytes], to_the_end: bool) -> bool:
        left = list(wanted)
        for start, line in lines:
            if not left and not to_the_end:
                break
            if left and _code_of(line) == left[0]:
                left.pop(0)
            elif not self._is_noise(start, line):
                return False
        return not left

    def _is_noise(self, start: int, line: bytes) -> bool:
        if line in self.added or not _code_of(line):
            return True
        is_own = line in self.edit.above or line in self.edit.below
        if is_own and not _firm([line], self.removed):
            return True
        if not self._imports or start >= self._imports[-1].end:
            return False
        return any(each.start <= start < each.end for each in self._imports)

    @cached_property
    def _imports(self) -> list[imports.Statement]:
        return imports.statements(self.text)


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
    upwards = edit.above[::-1]
    touching = [at for at in places if _touches(text, at, edit)]
    places = touching or places
    above, below = {}, {}
    for at in places:
        above[at] = _count_alike(upwards, _up(text, at))
        below[at] = _count_alike(edit.below, _down(text, at))
    # Another fix may have changed the context beyond the nearest line of code.
    near_above, near_below = len(to_first_code(upwards)), len(to_first_code(edit.below))
    intact = [at for at in places if above[at] >= near_above and below[at] >= near_below]
    if len(intact) == 1:
        return intact
    first = _first_with_most(places, above, at_least=near_above)
    last = _first_with_most(reversed(places), below, at_least=near_below)
    if first is not None and last is not None and first < last:
        return [first if goes_first(edit.new, text[first:last]) else last]
    best = max(places, key=lambda at: above[at] + below[at])
    if best in (first, last) or above[best] > 0 or below[best] > 0:
        return [best]
    return []


def _count_alike(context: Sequence[bytes], found: Lines) -> int:
    """How far the lines are those of the context. -1 if the file should end here, and goes on."""
    if not context:
        return 0 if next(found, None) is None else -1
    count = 0
    for wanted, (_, line) in zip(context, found, strict=False):
        if line != wanted and (_code_of(line) or line) != (_code_of(wanted) or wanted):
            break
        count += 1
    return count


def _first_with_most(places: Iterable[int], counts: dict[int, int], at_least: int) -> int | None:
    most = max(*counts.values(), at_least)
    for at in places:
        if counts[at] == most:
            return at
    return None
