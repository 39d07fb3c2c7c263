"""Finds the lines that an edit removes where a merge has kept them, perhaps in the fork's words."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from torch_overlay.patchset.diffs import Edit, Hunk
from torch_overlay.planning import code, imports
from torch_overlay.planning.sites import nearest_context, squeezed

_SHORTEST_LINE = 8
_ALIKE = 0.75
_REACH = 3  # lines beyond those that the hunk has, with both its sides kept

_squeezed_line = lru_cache(maxsize=16384)(code.squeezed)


def are_in(text: bytes, hunk: Hunk, edit: Edit, then: bytes = b"") -> bool:
    """Whether a line at the hunk's place is foreign to it, and like one that the edit removes.

    `then` is the file as the hunk left it, if that is known.
    """
    if not edit.old.strip() or text.count(hunk.after) >= max(then.count(hunk.after), 1):
        return False
    removed = _telling(edit.old)
    if not removed or imports.of_edit(edit) or _is_only_relaid(text, hunk, edit, then):
        return False
    part = text if then else function_of(hunk, text) or text
    if not squeezed(edit.new) and _count_in_place(part, edit) > _count_in_place(then, edit):
        return True
    for place in _places(part, hunk, edit):
        lost = [line for line in _code_lines(hunk.after) if line not in place]
        for line in place:
            if line not in squeezed(hunk.after) and line not in squeezed(then):
                # It may as well be one of the hunk's other lines, reworded.
                likeness = _likeness(line, removed)
                if likeness >= _ALIKE and likeness >= _likeness(line, lost):
                    return True
    return False


def function_of(hunk: Hunk, text: bytes) -> bytes:
    """The one that the hunk's header names. It is the whole file where that is not certain."""
    name = hunk.scope.removeprefix(b"def ").partition(b"(")[0].strip()
    if not hunk.scope.startswith(b"def ") or text.count(b"def %s(" % name) > 1:
        return text
    body = code.body_of(code.only(text), name.decode(errors="replace")) or b""
    depth = code.indent(body.lstrip(b"\n"))
    leaves_it = re.search(rb"(?m)^ {0,%d}(def |class |@)" % depth, hunk.before + hunk.after)
    return text if leaves_it else body


def fill_a_gap(edit: Edit, then: bytes, now: bytes) -> bool:
    """Whether the edit only removes code, and the lines on its two sides have parted again."""
    above, below = (_code_lines(b"".join(side)) for side in (edit.above, edit.below))
    if squeezed(edit.new) or not squeezed(edit.old) or not above or not below:
        return False
    then, now = squeezed(then), squeezed(now)
    are_both_there = all(now.count(line) >= then.count(line) for line in (above[-1], below[0]))
    return are_both_there and now.count(above[-1] + below[0]) < then.count(above[-1] + below[0])


def _count_in_place(text: bytes, edit: Edit) -> int:
    """How often the old lines stand beside a neighbour. The fork may have changed the other."""
    above, below = map(squeezed, nearest_context(edit))
    old, count = squeezed(edit.old), 0
    for neighbour, together in ((above, above + old), (below, old + below)):
        if len(neighbour) >= _SHORTEST_LINE:
            count += squeezed(text).count(together)
    return count


def _is_only_relaid(text: bytes, hunk: Hunk, edit: Edit, then: bytes) -> bool:
    """Whether the hunk is there in any layout, with code on both sides of the edit."""
    after = squeezed(hunk.after)
    is_enclosed = all(squeezed(b"".join(side)) for side in (edit.above, edit.below))
    return is_enclosed and squeezed(text).count(after) >= max(squeezed(then).count(after), 1)


def _places(text: bytes, hunk: Hunk, edit: Edit) -> Iterator[list[bytes]]:
    """The code from the first to the last of the hunk's lines, wherever most of its context is."""
    rows, wanted = _code_lines(text), set(_telling(hunk.after))
    size = len(hunk.lines) + hunk.changed + _REACH
    # Where no context marks the hunk's end, the old lines may stand beyond the new ones.
    beyond = len(_code_lines(edit.old))
    above, below = (0 if _telling(b"".join(side)) else beyond for side in (edit.above, edit.below))
    context = wanted.intersection(_telling(hunk.before)) or wanted
    end = 0
    for start in (number for number, row in enumerate(rows) if row in wanted):
        span = list(_as_far_as_new(rows[start : start + size], wanted))
        if start + len(span) > end and 2 * len(context.intersection(span)) > len(context):
            end = start + len(span)
            yield rows[max(start - above, 0) : end + below]


def _as_far_as_new(rows: list[bytes], wanted: set[bytes]) -> Iterator[bytes]:
    """Up to the row with which all that they have of the wanted lines has been seen."""
    left = wanted.intersection(rows)
    for row in rows:
        if not left:
            return
        left.discard(row)
        yield row


def _likeness(line: bytes, others: Iterable[bytes]) -> float:
    import difflib

    return max((difflib.SequenceMatcher(None, line, x).ratio() for x in others), default=0.0)


def _telling(source: bytes) -> list[bytes]:
    return [line for line in _code_lines(source) if len(line) >= _SHORTEST_LINE]


@lru_cache(maxsize=256)
def _code_lines(source: bytes) -> list[bytes]:
    return list(filter(None, map(_squeezed_line, code.only(source).splitlines())))
