"""Whether a commit's edits stand where they act, and whether it has made all of its patch's.

A rebase or a merge that was resolved in haste keeps a commit's message, and may drop or move its
lines.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import Edit, FileDiff, Hunk, split_lines
from torch_overlay.planning import code, imports, sites
from torch_overlay.planning.sites import squeezed

_SHORTEST_ANCHOR = 8


@dataclass(frozen=True)
class _Function:
    name: str  # as in `Class.method`
    lines: range  # from 0
    body: bytes


def is_in_place(hunk: Hunk, undoing: Edit, then: bytes, now: bytes) -> bool:
    """Whether the lines that `undoing` would take out of `then` have kept their place in `now`.

    That is their function, and their order among its other lines.
    """
    added = squeezed(undoing.old)
    start = hunk.new_start - 1 + len(undoing.above)
    end = start + len(split_lines(undoing.old))
    home = next((f for f in _functions(then) if f.lines[0] < start and end <= f.lines.stop), None)
    if not added or home is None:
        return True
    body = b"".join(squeezed(f.body) for f in _functions(now) if f.name == home.name)
    if added not in body:
        # A function may be renamed or split. Then the lines have left with their neighbours.
        neighbours = filter(None, map(squeezed, sites.nearest_context(undoing)))
        return not all(neighbour in body for neighbour in neighbours)
    lines, before = split_lines(then), squeezed(home.body)
    above = _anchor(reversed(lines[home.lines[0] : start]), before, body)
    below = _anchor(lines[end : home.lines.stop], before, body)
    return added in body[above or 0 : below]


def drops_an_edit(diff: FileDiff, old: bytes, new: bytes, now: bytes) -> bool:
    """Whether a commit of the patch, from `old` to `new`, left an edit out with nothing for it."""
    own: set[bytes] = set()
    for edit in diff.edits:
        own |= _code_lines(edit.old + edit.new)
    added = squeezed(b"".join(edit.new for edit in diff.edits))
    for hunk in diff.hunks:
        for edit in hunk.edits:
            if imports.of_edit(edit) or squeezed(edit.old) == squeezed(edit.new):
                continue
            scope = mailbox.scope_of(edit.above) or hunk.scope
            before, after, today = (_part(text, scope) for text in (old, new, now))
            if not today or _is_made(edit, (old, now), (before, today)):
                continue
            is_move = not squeezed(edit.new) and squeezed(edit.old) in added
            above, below = sites.nearest_context(edit)
            if is_move and squeezed(above + edit.old + below) not in squeezed(today):
                continue
            is_adapted = bool((_code_lines(before) ^ _code_lines(after)) - own)
            if not is_adapted:
                return True
    return False


def _is_made(edit: Edit, files: tuple[bytes, bytes], parts: tuple[bytes, bytes]) -> bool:
    """Each pair is from before the commit, and from today."""
    (old, now), (before, today) = files, parts
    if added := squeezed(edit.new):
        # A hunk's header names the definition above it, which may end before the edit does.
        is_new_in_file = squeezed(now).count(added) > squeezed(old).count(added)
        return added in squeezed(today) or is_new_in_file
    removed = squeezed(edit.old)
    return squeezed(today).count(removed) < max(1, squeezed(before).count(removed))


def _part(source: bytes, scope: bytes) -> bytes:
    """The functions that a hunk's header may mean. Under any other header, the whole file."""
    if not scope.startswith(b"def "):
        return source
    name = scope[len(b"def ") :].partition(b"(")[0].decode(errors="replace")
    return b"".join(f.body for f in _functions(source) if f.name.rpartition(".")[2] == name)


def _code_lines(source: bytes) -> set[bytes]:
    return set(map(bytes.strip, code.only(source).splitlines())) - {b""}


def _anchor(lines: Iterable[bytes], before: bytes, now: bytes) -> int | None:
    """The offset in `now` of the first of these lines that both texts have just once."""
    for line in map(code.squeezed, lines):
        if len(line) >= _SHORTEST_ANCHOR and before.count(line) == now.count(line) == 1:
            return now.index(line)
    return None


@lru_cache(maxsize=64)
def _functions(source: bytes) -> tuple[_Function, ...]:
    """The outermost ones. None are known in a file that this Python cannot read."""
    if code.syntax_error(source):
        return ()
    return tuple(_functions_in(ast.parse(source), "", split_lines(source)))


def _functions_in(parent: ast.AST, prefix: str, lines: list[bytes]) -> Iterator[_Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            span = range(node.lineno - 1, node.end_lineno or node.lineno)
            yield _Function(prefix + node.name, span, b"".join(lines[span.start : span.stop]))
        elif isinstance(node, ast.ClassDef):
            yield from _functions_in(node, f"{prefix}{node.name}.", lines)
        elif isinstance(node, ast.stmt):
            yield from _functions_in(node, prefix, lines)
