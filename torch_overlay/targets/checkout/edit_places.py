"""Whether a commit's edits still stand where they act. A later merge may have moved them."""

from collections.abc import Sequence

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import Edit, Hunk, split_lines
from torch_overlay.planning import code, sites
from torch_overlay.planning.sites import anchor, squeezed
from torch_overlay.targets.checkout import functions


def is_in_place(hunk: Hunk, undoing: Edit, then: bytes, now: bytes) -> bool:
    """Whether the lines that `undoing` would take out of `then` have kept their place in `now`.

    That is their function, and their order among its other lines.
    """
    added = squeezed(undoing.old)
    start = hunk.new_start - 1 + len(undoing.above)
    end = start + len(split_lines(undoing.old))
    home = next((f for f in functions.of(then) if f.lines[0] < start and end <= f.lines.stop), None)
    if not added or home is None:
        return True
    body = b"".join(squeezed(f.body) for f in functions.of(now) if f.name == home.name)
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
    if not homes <= {function.name for function in functions.of(now)}:
        homes = set()

    def count(line: bytes, source: bytes) -> int:
        bodies = [f.body for f in functions.of(source) if f.name in homes] if homes else [source]
        return sum(squeezed(body).count(squeezed(line)) for body in bodies)

    lines = set(code.lines_in(edit.new))
    for old, new in rewrites:
        for other in (other for hunk in mailbox.hunks(old, new) for other in hunk.edits):
            if not lines.isdisjoint(code.lines_in(other.old)):
                lines.update(code.lines_in(other.new))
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
    return {f.name for f in functions.of(then) if f.lines.start < end and start < f.lines.stop}
