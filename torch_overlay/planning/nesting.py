"""Whether an edit that is there in some layout makes the statements that its hunk shows.

A hunk is a fragment, which no parser reads. It does show where a statement begins and ends, how
deep it is, and the nearest statements that enclose it.
"""

import io
import tokenize
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from torch_overlay.patchset.diffs import split_lines
from torch_overlay.planning import code
from torch_overlay.planning.sites import Site, squeezed

_LEVEL = 4  # columns


class _Line(NamedTuple):
    """A logical line: a simple statement, or the head of a block."""

    start: int  # in the squeezed file
    end: int
    indents: tuple[int, int]  # as it is written, and as torch would write it
    enclosing: bytes  # the heads above it, squeezed


def is_as_written(site: Site) -> bool:
    if not (new := squeezed(site.edit.new)):
        return True
    text, lines = _logical_lines(site.text)
    above, below = (b"".join(side) for side in (site.undoing.above, site.undoing.below))
    places = list(_offsets(text, new))
    for start in places:
        end = start + len(new)
        own = [line for line in lines if line.start < end and start < line.end]
        before, after = text[own[0].start : start], text[end : own[-1].end]
        is_folded = before == b"el" and squeezed(above).endswith(b"else:")  # into an `elif`
        begins_alike = is_folded or _agree(before[::-1], squeezed(above)[::-1])
        is_whole = begins_alike and _agree(after, squeezed(below))
        if is_whole and _is_as_deep(site.edit.new, start, own, _LEVEL * is_folded):
            heads = _heads_above(above, site.edit.new)
            if all(head in own[0].enclosing + before for head in heads):
                return True
    return not places


def _agree(found: bytes, context: bytes) -> bool:
    """The rest of a statement may reach beyond the hunk."""
    return context.startswith(found) or found.startswith(context)


def _is_as_deep(new: bytes, offset: int, own: Sequence[_Line], shift: int) -> bool:
    indents = {line.start: line.indents for line in own}
    for row in split_lines(code.only(new)):
        words = code.squeezed(row)
        if words and offset in indents and code.indent(row) - shift not in indents[offset]:
            return False
        offset += len(words)
    return True


def _heads_above(above: bytes, new: bytes) -> Iterator[bytes]:
    """The first line of each `if`, loop or `try` that the hunk shows to enclose the new lines."""
    depth = code.indent(code.only(new).lstrip(b"\n"))
    for row in reversed(code.only(above).splitlines()):
        if row and code.indent(row) < depth:
            depth = code.indent(row)
            if row.lstrip().startswith((b"if ", b"elif ", b"for ", b"while ", b"try:")):
                yield code.squeezed(row)


def _offsets(text: bytes, part: bytes) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


@lru_cache(maxsize=32)
def _logical_lines(source: bytes) -> tuple[bytes, tuple[_Line, ...]]:
    """The squeezed file and its lines. None are known in one that this Python cannot read."""
    if code.syntax_error(source):
        return b"", ()
    rows = split_lines(source)
    parts: list[bytes] = []
    lines: list[_Line] = []
    heads: list[bytes] = []
    first = None
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type == tokenize.INDENT:
            heads.append(parts[-1])
        elif token.type == tokenize.DEDENT:
            heads.pop()
        elif token.type == tokenize.NEWLINE and first:
            parts.append(code.squeezed(b"".join(rows[first[0] - 1 : token.end[0]])))
            start = lines[-1].end if lines else 0
            indents = first[1], _LEVEL * len(heads)
            lines.append(_Line(start, start + len(parts[-1]), indents, b"".join(heads)))
            first = None
        elif token.type not in (tokenize.ENCODING, tokenize.COMMENT, tokenize.NL):
            first = first or token.start
    return b"".join(parts), tuple(lines)
