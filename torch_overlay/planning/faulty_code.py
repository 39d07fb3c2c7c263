"""Tells that a tree still has the code that a fix replaces, whatever the fix's probes say.

Note [A probe has not the last word]
A probe reads one line. A vendor may have reworded that line, or have taken just that part of
upstream's cure. So a probe is believed only if the tree has no more of the unpatched code than the
releases have for which it says the same. `patchset/probed_releases.py` holds how much that is.
"""

import posixpath
import re
import zlib
from collections.abc import Iterator

from torch_overlay.patchset import notes, probed_releases
from torch_overlay.patchset.diffs import IMPORTS, FileDiff
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.patchset.stock_members import MEMBERS
from torch_overlay.planning import code, detection, kept_lines, sites
from torch_overlay.planning.file_patcher import plain
from torch_overlay.planning.sites import Site, squeezed
from torch_overlay.planning.stock import are_of_one_release, is_stock, releases_with
from torch_overlay.planning.trees import Tree

_SHORTEST_LINE = 8
_DEFINES = re.compile(rb"\s*(?:@.*\s+)*((?:def|class) \w+)")
_MOST = 66  # percent
_IN_PART = "is not mended, though the tree has some of upstream's cure"
_LEFT_OVER = "has a part of our patch beside upstream's cure. On a branch, run `backport --refresh`"
_OURS = b"made"


def doubt_of_cure(tree: Tree, fix: Fix) -> str:
    """Why the tree may lack a part of upstream's cure. Empty if nothing says so."""
    for probe in fix.confirm:
        if tree.read(probe.path) is not None and not detection.matches(probe, tree):
            return f"{probe.path} {_IN_PART}"
    if not _is_to_check(tree, fix):
        return ""
    usual = probed_releases.UNMENDED.get(fix.name, "").split()
    for mark, doubt in unmended(tree, fix):
        if mark not in usual:
            return doubt
    return ""


def doubt_of_absence(tree: Tree, fix: Fix) -> str:
    """Why the tree may have the feature after all. Empty if nothing says so."""
    if lost := _lost_by_a_fork(tree, fix):
        return f"{lost}: it lacks what the fix looks for, though this release of torch has that"
    if not _is_to_check(tree, fix):
        return ""
    if likeness(tree, fix) <= max(_MOST, probed_releases.LIKENESS[fix.name]):
        return ""
    path = next((p.path for p in fix.feature if tree.read(p.path)), fix.feature[0].path)
    return f"{path}: it lacks what the fix looks for, though the tree has the code that it mends"


def unmended(tree: Tree, fix: Fix) -> Iterator[tuple[str, str]]:
    """A checksum for each sign that an edit is missing, or is ours and left over, and the words."""
    for diff in (diff for variant in _variants(fix) for diff in variant.diffs):
        text = plain(tree.read(diff.path) or b"")
        for hunk in diff.hunks if text else ():
            for site in sites.of_hunk(text, hunk):
                for sign in (*_signs(site), *_too_few(site, diff)):
                    named = b"\0".join([sign, hunk.scope, site.edit.old, site.edit.new])
                    where = f"{diff.path}: the code near line {hunk.old_start}"
                    what = _LEFT_OVER if sign == _OURS else _IN_PART
                    yield f"{zlib.crc32(named):08x}", f"{where} {what}"


def likeness(tree: Tree, fix: Fix) -> int:
    """The percentage of a variant's old lines that the tree has, for the variant with the most."""
    best = 0
    for variant in _variants(fix):
        found: list[bool] = []
        for diff in variant.diffs:
            text = squeezed(plain(tree.read(diff.path) or b""))
            for hunk in (hunk for hunk in diff.hunks if hunk.scope != IMPORTS):
                found += [line in text for line in _telling(hunk.before)]
        best = max(best, 100 * sum(found) // max(len(found), 1))
    return best


def _lost_by_a_fork(tree: Tree, fix: Fix) -> str:
    """An edited or moved file of the patch, if the stock files are of a release that needs it.

    A fork may have left out a whole package, though.
    """
    if fix.own or not fix.series:
        return ""
    changed = []
    for path in sorted(fix.paths):
        content, package = tree.read(path), f"{posixpath.dirname(path)}/__init__.py"
        if not is_stock(content) or (content is None and tree.read(package) is not None):
            changed.append(path)
    if not changed:
        return ""
    samples = (f"{folder}/{name}" for folder, names in MEMBERS.items() for name in names)
    needed = [_paths_on(release, fix) for release in releases_with(map(tree.read, samples))]
    return next((path for path in changed if needed and all(path in n for n in needed)), "")


def _paths_on(release: str, fix: Fix) -> set[str]:
    """The files that the fix changes on that release."""
    paths: set[str] = set()
    for variant in fix.series[0]:
        if release in (notes.releases_in(variant.head) or ()):
            paths.update(diff.path for diff in variant.diffs if not diff.creates)
    return paths


def _is_to_check(tree: Tree, fix: Fix) -> bool:
    """Nothing is known of what the releases have of a user's fix."""
    if fix.own or fix.name not in probed_releases.LIKENESS:
        return False
    return not are_of_one_release(map(tree.read, fix.paths | fix.probed_paths))


def _signs(site: Site) -> Iterator[bytes]:
    old, new = site.edit.old, site.edit.new
    if squeezed(old) == squeezed(new):
        return
    if _telling(new) and site.is_made():
        yield _OURS
    if not squeezed(old) and (defined := _DEFINES.match(new)):
        if defined[1] not in site.text:  # wherever upstream has put it
            yield b"not defined"
        return
    if site.is_unmade(squeezed):
        yield b"as it was"
    function = squeezed(kept_lines.function_of(site.hunk, site.text))
    has_helper = any(_DEFINES.match(edit.new) for edit in site.hunk.edits if not edit.old)
    is_missing = not has_helper and not site.is_made(squeezed)
    if is_missing and _mostly_in(_telling(site.hunk.before), function):
        yield b"not made"
    if not squeezed(new) and _mostly_in(_telling(old), function):
        yield b"not removed"
    if kept_lines.are_in(site.text, site.hunk, site.edit):
        yield b"reworded"


def _too_few(site: Site, diff: FileDiff) -> Iterator[bytes]:
    """Where the patch makes one edit in several places, each would pass for the others."""
    new = squeezed(site.edit.new)
    wanted = sum(squeezed(edit.new) == new for edit in diff.edits)
    if (
        wanted > 1
        and _telling(site.edit.new)
        and (found := squeezed(site.text).count(new)) < wanted
    ):
        yield b"only %d" % found


def _mostly_in(lines: list[bytes], text: bytes) -> bool:
    return 2 * sum(line in text for line in lines) > len(lines)


def _telling(source: bytes) -> list[bytes]:
    """The lines of code, squeezed, that do not stand just anywhere."""
    lines = (squeezed(x) for x in code.only(source).splitlines() if b"import " not in x)
    return [line for line in lines if len(line) >= _SHORTEST_LINE]


def _variants(fix: Fix) -> Iterator[Variant]:
    return (variant for patch in fix.series for variant in patch)
