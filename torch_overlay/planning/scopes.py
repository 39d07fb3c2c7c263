"""Keeps a hunk in the function that it was written for, though a sibling has the same lines."""

import re
from collections.abc import Iterator
from functools import lru_cache

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import Edit, Hunk
from torch_overlay.planning import code

_HEADER = re.compile(rb"(?:async +)?((?:def|class) +(\w+))")
OPENS_A_DEFINITION = re.compile(rb"\s*(@|def |class |async def )")


@lru_cache(maxsize=2048)
def admits(text: bytes, at: int, hunk: Hunk, edit: Edit) -> bool:
    """Whether the edit may go at that offset, by what the hunk says of its function."""
    depth = _depth(edit)
    if not depth:
        return True
    if _header_encloses(hunk, edit) and not _is_under(text, at, hunk.scope, depth):
        return False
    headers = (mailbox.scope_of(edit.above), hunk.scope)
    function = next((each for each in headers if each and not each.startswith(b"class")), b"")
    return not _has_nearer_twin(text, at, hunk, edit, function)


def _depth(edit: Edit) -> int:
    """The indent of the edit's first line."""
    lines = (edit.old if edit.old.strip() else edit.new).splitlines()
    return next((code.indent(line) for line in lines if line.strip()), 0)


def _header_encloses(hunk: Hunk, edit: Edit) -> bool:
    """A header names the last definition above the hunk, which may end before the edit begins."""
    if not hunk.scope or any(re.match(rb"[^\s#)]", line) for line in edit.above):
        return False
    if hunk.scope.startswith(b"class"):
        return True
    return not any(map(OPENS_A_DEFINITION.match, (*edit.above, edit.old, edit.new)))


def _is_under(text: bytes, at: int, scope: bytes, depth: int) -> bool:
    """Whether the scope encloses the offset, or is nested above it in the same function."""
    header = _HEADER.match(scope)
    if not header:
        return True
    if _is_plainly_under(text, at, header[1]):
        return True
    is_in_the_innermost = True
    for own_depth, name in code.definitions_above(text, at):
        encloses = own_depth < depth
        if name == header[2] and (encloses or is_in_the_innermost):
            return True
        if encloses:
            depth, is_in_the_innermost = own_depth, False
        if not depth:
            break
    return False


def _is_plainly_under(text: bytes, at: int, start: bytes) -> bool:
    """The usual case, found quickly: no definition that could end the scope has begun since."""
    last = text.rfind(start + b"(", 0, at)
    is_a_top_class = text.startswith(b"\nclass", last - 1)
    later = (b"\ndef ", b"\nclass ") if is_a_top_class else (b"def ", b"class ")
    return last >= 0 and all(text.find(words, last + 1, at) < 0 for words in later)


def _has_nearer_twin(text: bytes, at: int, hunk: Hunk, edit: Edit, function: bytes) -> bool:
    """Two classes may each have a `forward`. And git names only the class, and `diff -u` nothing.

    The hunk is then meant for the one with most of its lines that is nearer to its line number.
    """
    header = _HEADER.match(function)
    start = header[1] + b"(" if header else b"def "
    if text.count(start) < 2:
        return False
    line_number = hunk.old_start + len(edit.above)
    drift = abs(text.count(b"\n", 0, at) + 1 - line_number)
    wanted = {line for line in hunk.old_lines if line.strip()}
    if not drift or 2 * sum(text.count(line) > 1 for line in wanted) <= len(wanted):
        return False
    for begin, end in _bodies(text, start):
        if begin <= at <= end or hunk.after in text[begin:end]:
            continue
        first = text.count(b"\n", 0, begin) + 1
        body = text[begin:end].splitlines(keepends=True)
        distance = max(first - line_number, line_number - first - len(body), 0)
        if distance < drift and 2 * len(wanted.intersection(body)) > len(wanted):
            return True
    return False


def _bodies(text: bytes, start: bytes) -> Iterator[tuple[int, int]]:
    """Where each definition that starts with these words begins and ends."""
    found = text.find(start)
    while found >= 0:
        begin = text.rfind(b"\n", 0, found) + 1
        if text[begin:found].strip() in (b"", b"async"):
            yield begin, code.end_of_block(text, found, code.indent(text[begin : found + 1]))
        found = text.find(start, found + 1)
