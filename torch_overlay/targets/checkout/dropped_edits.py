"""The edits of a patch that its commit lacks.

A rebase or a merge that was resolved in haste keeps a commit's message, and may drop its lines.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import Edit, FileDiff, Hunk
from torch_overlay.planning import code, kept_lines, scopes, sites
from torch_overlay.planning.sites import SHORTEST_ANCHOR, Site, anchor, squeezed
from torch_overlay.targets.checkout import functions


def find(
    diff: FileDiff, old: bytes, new: bytes, now: bytes, *, is_mixed: bool = False
) -> Iterator[Edit]:
    """Those that a commit of the patch, from `old` to `new`, left out with nothing for them.

    In a commit that `is_mixed` with other work, a line at an edit's place may be that work.
    """
    commit = _Commit(diff, old, new, now, is_mixed)
    for hunk in diff.hunks:
        for site in sites.of_hunk(now, hunk):
            if squeezed(site.edit.old) != squeezed(site.edit.new) and commit.drops(site):
                yield site.edit


class _Commit:
    """One file of a patch, beside what the patch's commit did to that file."""

    def __init__(self, diff: FileDiff, old: bytes, new: bytes, now: bytes, is_mixed: bool) -> None:
        self._diff, self._old, self._new, self._now, self._is_mixed = diff, old, new, now, is_mixed
        self._made = _balance(old, new)
        self._wanted: Counter[bytes] = Counter()
        for edit in diff.edits:
            self._wanted.update(_balance(edit.old, edit.new))

    def drops(self, site: Site) -> bool:
        scope, wanted = _scope(site.hunk, site.edit), self._wanted
        own = _balance(site.edit.old, site.edit.new)
        is_short = any(wanted[line] * self._made[line] < wanted[line] ** 2 for line in own)
        is_move = all(not wanted[line] for line in own)
        if not is_short and not is_move:  # It has all the lines, but perhaps elsewhere.
            return all(_is_astray(text, scope, site) for text in (self._new, self._now))
        today = _part(self._now, scope)
        if not today:
            return False
        suspects = self._unaccounted_for(replace(site, text=today), scope, is_move)
        return bool(suspects) and not self._has_something_for(site, suspects, scope)

    def _unaccounted_for(self, site: Site, scope: bytes, is_move: bool) -> list[Edit]:
        """The edit, unless someone else has made it. Lines that twins share vouch for one only."""
        if not _is_made(site, is_move) or kept_lines.are_in(self._now, site.hunk, site.edit):
            return [site.edit]
        twins = _twins(self._diff, scope, site.edit)
        return twins if squeezed(site.text).count(squeezed(site.edit.new)) < len(twins) else []

    def _has_something_for(self, site: Site, suspects: Sequence[Edit], scope: bytes) -> bool:
        """Whether it adds lines of its own at one of those places, as an adaptation does."""
        before, after = _part(self._old, scope), _part(self._new, scope)
        added = (line for each in suspects for line in _added_at(each, before, after))
        instead = [line for line in added if self._made[line] > 0 and line not in self._wanted]
        if self._is_mixed and _lacks_its_words(site.hunk, site.edit, instead):
            return False
        return bool(instead)


def count_homeless(diff: FileDiff, source: bytes) -> int:
    """How many of the edits were written for a function that the source does not have."""
    scopes = (_scope(hunk, edit) for hunk in diff.hunks for edit in hunk.edits)
    return sum(not _part(source, scope) for scope in scopes)


def _lacks_its_words(hunk: Hunk, edit: Edit, lines: Sequence[bytes]) -> bool:
    """Whether the edit brings words that its place did not have, and the lines have none."""
    texts = (code.only(hunk.before), code.only(edit.new), b" ".join(lines))
    old, new, found = (set(re.findall(rb"\w+", text)) for text in texts)
    return bool(new - old) and found.isdisjoint(new - old)


def _is_astray(source: bytes, scope: bytes, site: Site) -> bool:
    """Whether the new lines stand past their neighbours, or have left their place empty."""
    hunk, edit, undoing = site.hunk, site.edit, site.undoing
    added = squeezed(edit.new)
    if not added or hunk.after in source or scopes.OPENS_A_DEFINITION.match(edit.new):
        return False
    if replace(site, text=_part(source, scope)).is_unmade(squeezed):
        return True
    bodies = [body for f in functions.of(source) if added in (body := squeezed(f.body))]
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
                yield from code.lines_in(other.new)


def _is_at_the_place_of(other: Edit, edit: Edit) -> bool:
    """Whether it has the same neighbour on one side, or replaces a line of that place."""
    ours, theirs = (list(map(squeezed, sites.nearest_context(each))) for each in (edit, other))
    pairs = zip(ours, theirs, strict=True)
    if ours == theirs or any(a == b and len(a) >= SHORTEST_ANCHOR for a, b in pairs):
        return True
    place = {*ours, *map(squeezed, code.lines_in(edit.old))}
    replaced = map(squeezed, code.lines_in(other.old))
    return any(line in place and len(line) >= SHORTEST_ANCHOR for line in replaced)


def _is_made(site: Site, is_move: bool) -> bool:
    """By someone else, then: the new lines stand beside a neighbour, and the old ones are gone."""
    text, old, new = squeezed(site.text), squeezed(site.edit.old), squeezed(site.edit.new)
    rest = text.replace(new, b"\0") if new else text
    has_old = bool(old) and old in rest
    return site.is_made(squeezed) and (is_move or not has_old)


def _balance(old: bytes, new: bytes) -> Counter[bytes]:
    """How many more of each line of code there are afterwards."""
    balance = Counter(code.lines_in(new))
    balance.subtract(code.lines_in(old))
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
    return b"".join(function.body for function in functions.of(source) if header in function.body)
