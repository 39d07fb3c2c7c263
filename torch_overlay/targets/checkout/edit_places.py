"""Whether a commit's edits stand where they act, and whether it has made all of its patch's.

A rebase or a merge that was resolved in haste keeps a commit's message, and may drop or move its
lines.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import Edit, FileDiff, Hunk, split_lines
from torch_overlay.planning import code, imports, kept_lines, modules, scopes, sites
from torch_overlay.planning.sites import SHORTEST_ANCHOR, anchor, squeezed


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
    above = anchor(reversed(lines[home.lines[0] : start]), before, body)
    below = anchor(lines[end : home.lines.stop], before, body)
    return added in body[above or 0 : below]


def is_as_rewritten(
    edit: Edit, then: bytes, rewrites: Sequence[tuple[bytes, bytes]], now: bytes
) -> bool:
    """Whether `now` has each line of the edit that those changes left, or put in its place.

    The edit was made in `then`. Each rewrite is the file before and after, oldest first.
    """
    homes = _homes(edit, then)
    if not homes <= {function.name for function in _functions(now)}:
        homes = set()

    def count(line: bytes, source: bytes) -> int:
        bodies = [f.body for f in _functions(source) if f.name in homes] if homes else [source]
        return sum(squeezed(body).count(squeezed(line)) for body in bodies)

    lines = set(_code_lines(edit.new))
    for old, new in rewrites:
        for other in (other for hunk in mailbox.hunks(old, new) for other in hunk.edits):
            if not lines.isdisjoint(_code_lines(other.old)):
                lines.update(_code_lines(other.new))
    for line in filter(squeezed, lines):
        gained = sum(count(line, new) - count(line, old) for old, new in rewrites)
        if count(line, now) < count(line, then) + gained:
            return False
    return True


def _homes(edit: Edit, then: bytes) -> set[str]:
    """The functions that have its new lines. None if those do not tell their place."""
    if then.count(edit.new) != 1:
        return set()
    start = then.count(b"\n", 0, then.index(edit.new))
    end = start + edit.new.count(b"\n")
    return {f.name for f in _functions(then) if f.lines.start < end and start < f.lines.stop}


def dropped_edits(
    diff: FileDiff, old: bytes, new: bytes, now: bytes, *, is_mixed: bool = False
) -> Iterator[Edit]:
    """Those that a commit of the patch, from `old` to `new`, left out with nothing for them.

    In a commit that `is_mixed` with other work, a line at an edit's place may be that work.
    """
    wanted: Counter[bytes] = Counter()
    for edit in diff.edits:
        wanted.update(_balance(edit.old, edit.new))
    made = _balance(old, new)
    for hunk in diff.hunks:
        for edit, undoing in zip(hunk.edits, hunk.reversed.edits, strict=True):
            if imports.of_edit(edit) or squeezed(edit.old) == squeezed(edit.new):
                continue
            own = _balance(edit.old, edit.new)
            is_short = any(wanted[line] * made[line] < wanted[line] ** 2 for line in own)
            is_move = all(not wanted[line] for line in own)
            scope = _scope(hunk, edit)
            if not is_short and not is_move:
                if all(_is_astray(text, scope, hunk, edit, undoing) for text in (new, now)):
                    yield edit
                continue
            before, after, today = (_part(text, scope) for text in (old, new, now))
            if not today:
                continue
            suspects = [edit]
            is_made = _is_made(sites.Site(today, hunk, edit, undoing), is_move)
            if is_made and not kept_lines.are_in(now, hunk, edit):
                # The lines that stand there may be a twin's, and they vouch for one edit only.
                suspects = _twins(diff, scope, edit)
                if squeezed(today).count(squeezed(edit.new)) >= len(suspects):
                    continue
            added = (line for each in suspects for line in _added_at(each, before, after))
            instead = [line for line in added if made[line] > 0 and line not in wanted]
            if not instead or (is_mixed and _lacks_its_words(hunk, edit, instead)):
                yield edit


def count_homeless(diff: FileDiff, source: bytes) -> int:
    """How many of the edits were written for a function that the source does not have."""
    scopes = (_scope(hunk, edit) for hunk in diff.hunks for edit in hunk.edits)
    return sum(not _part(source, scope) for scope in scopes)


def _lacks_its_words(hunk: Hunk, edit: Edit, lines: Sequence[bytes]) -> bool:
    """Whether the edit brings words that its place did not have, and the lines have none."""
    texts = (code.only(hunk.before), code.only(edit.new), b" ".join(lines))
    old, new, found = (set(re.findall(rb"\w+", text)) for text in texts)
    return bool(new - old) and found.isdisjoint(new - old)


def _is_astray(source: bytes, scope: bytes, hunk: Hunk, edit: Edit, undoing: Edit) -> bool:
    """Whether the new lines stand past their neighbours, or have left their place empty."""
    added = squeezed(edit.new)
    if not added or hunk.after in source or scopes.OPENS_A_DEFINITION.match(edit.new):
        return False
    site = sites.Site(_part(source, scope), hunk, edit, undoing)
    if site.is_unmade(squeezed):
        return True
    bodies = [body for f in _functions(source) if added in (body := squeezed(f.body))]
    for body in bodies:
        above = anchor(reversed(undoing.above), squeezed(hunk.after), body) or 0
        below = anchor(undoing.below, squeezed(hunk.after), body) or len(body)
        if below < above or added in body[above:below]:
            return False
    return bool(bodies)


def _added_at(edit: Edit, before: bytes, after: bytes) -> Iterator[bytes]:
    """The lines of code that `after` has gained at the edit's place."""
    for hunk in mailbox.hunks(before, after):
        for other in hunk.edits:
            if _is_at_the_place_of(other, edit):
                yield from _code_lines(other.new)


def _is_at_the_place_of(other: Edit, edit: Edit) -> bool:
    """Whether it has the same neighbour on one side, or replaces a line of that place."""
    ours, theirs = (list(map(squeezed, sites.nearest_context(each))) for each in (edit, other))
    pairs = zip(ours, theirs, strict=True)
    if ours == theirs or any(a == b and len(a) >= SHORTEST_ANCHOR for a, b in pairs):
        return True
    place = {*ours, *map(squeezed, _code_lines(edit.old))}
    replaced = map(squeezed, _code_lines(other.old))
    return any(line in place and len(line) >= SHORTEST_ANCHOR for line in replaced)


def _is_made(site: sites.Site, is_move: bool) -> bool:
    """By someone else, then: the new lines stand beside a neighbour, and the old ones are gone."""
    text, old, new = squeezed(site.text), squeezed(site.edit.old), squeezed(site.edit.new)
    rest = text.replace(new, b"\0") if new else text
    has_old = bool(old) and old in rest
    return site.is_made(squeezed) and (is_move or not has_old)


def _balance(old: bytes, new: bytes) -> Counter[bytes]:
    """How many more of each line of code there are afterwards."""
    balance = Counter(_code_lines(new))
    balance.subtract(_code_lines(old))
    return balance


def _scope(hunk: Hunk, edit: Edit) -> bytes:
    return mailbox.scope_of(edit.above) or hunk.scope


def _twins(diff: FileDiff, scope: bytes, edit: Edit) -> list[Edit]:
    """The edits that add these lines under that header, as in the same method of two classes."""
    alike = []
    for hunk in diff.hunks:
        for other in hunk.edits:
            if _scope(hunk, other) == scope and squeezed(edit.new) in squeezed(other.new):
                alike.append(other)
    return alike


def _part(source: bytes, scope: bytes) -> bytes:
    """The functions that a hunk's header may mean. Under any other header, the whole file."""
    if not scope.startswith(b"def "):
        return source
    header = scope.partition(b"(")[0].rstrip() + b"("  # perhaps of a nested function
    return b"".join(function.body for function in _functions(source) if header in function.body)


def _code_lines(source: bytes) -> Iterator[bytes]:
    return filter(None, map(bytes.strip, code.only(source).splitlines()))


@lru_cache(maxsize=512)  # a branch has a version of a file for each of its fixes
def _functions(source: bytes) -> tuple[_Function, ...]:
    """The outermost ones. None are known in a file that this Python cannot read."""
    module = modules.parsed(source)
    return tuple(_functions_in(module, "", split_lines(source))) if module else ()


def _functions_in(parent: ast.AST, prefix: str, lines: list[bytes]) -> Iterator[_Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            span = range(node.lineno - 1, node.end_lineno or node.lineno)
            yield _Function(prefix + node.name, span, b"".join(lines[span.start : span.stop]))
        elif isinstance(node, ast.ClassDef):
            yield from _functions_in(node, f"{prefix}{node.name}.", lines)
        elif isinstance(node, ast.stmt):
            yield from _functions_in(node, prefix, lines)
