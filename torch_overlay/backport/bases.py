"""Finds a base for the three-way merge of a patch that does not fit.

A base is any version of the file that the patch does fit. The best is the branch's own, from
before it drifted. A fresh clone may have none, so one is then rebuilt from the hunks.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from torch_overlay.authoring.editing import under
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import diffs, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import FileDiff, Hunk, Misfit, split_lines
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning.trees import Changes
from torch_overlay.targets.checkout.git_trees import CommitTree

Sides = tuple[bytes | None, bytes | None]  # a base, and that base with the patch

_VERSIONS = 20  # of a file, to try from the branch's history
_SLACK = 20  # lines that a fork may have put inside a hunk
_ENOUGH = 0.5  # of a hunk's text must be found at its place
_RIVAL = 0.8  # a second place this good, against the best, makes the place a guess


def find(tree: CommitTree, catalog: Catalog, fix: Fix, variant: Variant) -> tuple[Changes, Changes]:
    """The base of each file, and the same with the patch."""
    sides = {diff.path: _sides(tree, catalog, fix, variant, diff) for diff in variant.diffs}
    return {p: base for p, (base, _) in sides.items()}, {p: new for p, (_, new) in sides.items()}


def _sides(tree: CommitTree, catalog: Catalog, fix: Fix, variant: Variant, diff: FileDiff) -> Sides:
    ours = tree.read(diff.path)
    if exact := _fitting(diff, ours):
        return exact
    for content in _in_repository(tree, variant, diff.path):
        if known := _fitting(diff, content):
            return known
    if diff.creates or diff.deletes or ours is None:
        before = b"".join(hunk.before for hunk in diff.hunks)
        after = b"".join(hunk.after for hunk in diff.hunks)
        return None if diff.creates else before, None if diff.deletes else after
    lines = split_lines(ours.replace(b"\r\n", b"\n"))
    places = _places(lines, diff.hunks)
    if None in places:
        try:
            release = under(fix, versions.resolve(variant.name), catalog)
            if fetched := _fitting(diff, release.read(diff.path)):
                return fetched
        except (OverlayError, OSError):
            pass  # offline, or a patch that is not named after a release
    return _rebuilt(lines, diff.hunks, places)


def _fitting(diff: FileDiff, content: bytes | None) -> Sides | None:
    try:
        return content, diffs.apply(diff, content)
    except Misfit:
        return None


def _in_repository(tree: CommitTree, variant: Variant, path: str) -> Iterator[bytes]:
    """Earlier versions on the branch, then the blob that the patch was made from."""
    git = replace(tree.git, variables={"GIT_NO_LAZY_FETCH": "1"})
    commits = git.answer("rev-list", f"-{_VERSIONS}", tree.commit, "--", path) or ""
    header = rf"^diff --git a/{re.escape(path)} .*\nindex (\w+)\.\."
    recorded = re.findall(header, variant.text.decode(errors="replace"), re.M)
    for name in [*(f"{commit}:{path}" for commit in commits.split()), *recorded]:
        done = git.attempt("cat-file", "blob", name)
        if not done.returncode:
            yield done.stdout


def _places(lines: list[bytes], hunks: tuple[Hunk, ...]) -> list[range | None]:
    places: list[range | None] = []
    done = 0
    for hunk in hunks:
        place = _place(lines, split_lines(hunk.before))
        places.append(place if place and place.start >= done else None)
        done = place.stop if place and places[-1] else done
    return places


def _place(lines: list[bytes], wanted: list[bytes]) -> range | None:
    """The one stretch of lines that is clearly the hunk's, however it was edited."""
    offsets = {line: number for number, line in enumerate(wanted) if line.strip()}
    starts = {number - offsets[line] for number, line in enumerate(lines) if line in offsets}
    exact = [start for start in starts if lines[start : start + len(wanted)] == wanted]
    if exact:
        return range(exact[0], exact[0] + len(wanted)) if len(exact) == 1 else None
    found = [_align(lines, wanted, start, slack) for start in starts for slack in (0, _SLACK)]
    if not found:
        return None
    score, best = max(found, key=lambda entry: (entry[0], -len(entry[1]), -entry[1].start))
    rivals = [s for s, other in found if other.stop <= best.start or other.start >= best.stop]
    clear = score >= _ENOUGH * _weight(wanted) and max(rivals, default=0) < _RIVAL * score
    return best if clear else None


def _align(lines: list[bytes], wanted: list[bytes], start: int, slack: int) -> tuple[int, range]:
    """How much of the hunk's text is near `start`, and the lines that it spans there."""
    low = max(start - slack, 0)
    window = lines[low : start + len(wanted) + slack]
    *blocks, _ = SequenceMatcher(None, wanted, window, autojunk=False).get_matching_blocks()
    first, last = blocks[0], blocks[-1]
    span = range(
        max(low + first.b - first.a, 0), min(low + last.b + len(wanted) - last.a, len(lines))
    )
    return sum(_weight(wanted[block.a : block.a + block.size]) for block in blocks), span


def _weight(lines: list[bytes]) -> int:
    return sum(len(line.strip()) for line in lines)


def _rebuilt(lines: list[bytes], hunks: tuple[Hunk, ...], places: list[range | None]) -> Sides:
    """The file with each hunk's place put back as the hunk knows it, without and with the hunk.

    A hunk with no place replaces a line that the branch lacks. That always conflicts, and the
    markers then hold the hunk as a diff.
    """
    base, patched, done = [], [], 0
    for number, (hunk, place) in enumerate(zip(hunks, places, strict=True)):
        before, after = hunk.before, hunk.after
        if place is None:
            limit = next((later.start for later in places[number:] if later), len(lines))
            at = max(done, min(hunk.old_start - 1, limit))
            place = range(at, at)
            before = b"hunk %d has no clear place in this file\n" % (number + 1)
            after = b"make the change of hunk %d by hand:\n" % (number + 1)
            after += b"".join(b"| " + line for line in hunk.lines)
        base += [*lines[done : place.start], before]
        patched += [*lines[done : place.start], after]
        done = place.stop
    return b"".join(base + lines[done:]), b"".join(patched + lines[done:])
