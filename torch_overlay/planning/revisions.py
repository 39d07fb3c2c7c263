"""Tells from a tree's content that it has a fix as an earlier torch-overlay released it.

A wheel and a checkout have no journal to say so, and to a probe an old revision of a fix looks like
upstream's cure. `patchset/released.py` holds checksums of the lines that each released fix added.
"""

import zlib
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache

from torch_overlay.patchset import released
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import patch_stack
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import Tree, version_of

_SHORTEST = 24  # anyone may write a shorter line by chance


def checksums(lines: Iterable[bytes]) -> set[int]:
    """Of the lines that can tell who wrote them. Imports are laid out anew for each tree."""
    stripped = map(bytes.strip, lines)
    return {zlib.crc32(x) for x in stripped if len(x) >= _SHORTEST and b"import " not in x}


def added_by(variants: Iterable[Variant]) -> set[bytes]:
    lines: set[bytes] = set()
    for variant in variants:
        for diff in variant.diffs:
            lines.update(*(hunk.added for hunk in diff.hunks))
    return lines


def outdated(tree: Tree, bare: Tree, catalog: Catalog) -> list[str]:
    """The fixes that are on the tree in a revision which has since been replaced or withdrawn.

    `bare` is the tree without those of today's patches that come off it exactly.
    """
    search = _Search(tree, bare, catalog)
    current = {fix.name: fix for fix in catalog.fixes}
    names = []
    for name in released.FIXES:
        fix = current.get(name)
        # A catalog may be a part of ours, and a user's fix may stand in for one of ours.
        if fix.own if fix else not catalog.is_withdrawn(name):
            continue
        if search.has_dropped_lines(name) or (fix and search.lacks_new_lines(fix)):
            names.append(name)
    return names


def files_of(name: str, tree: Tree) -> list[str]:
    """The tree's files that some released revision of the fix changes."""
    paths = released.FIXES[name]["paths"].split() if name in released.FIXES else []
    return [path for path in paths if tree.read(path) is not None]


class _Search:
    def __init__(self, tree: Tree, bare: Tree, catalog: Catalog) -> None:
        self.tree, self.bare, self.catalog = tree, bare, catalog

    def has_dropped_lines(self, name: str) -> bool:
        """The released fix is there, with a line that no fix of today writes."""
        there = _lines_for(name, self.tree)
        if not _is_marked(name, there):
            return False
        return bool((there & _released_lines(name)) - self._todays_lines)

    def lacks_new_lines(self, fix: Fix) -> bool:
        """The released fix is there, with nothing of what has been added to it since."""
        there = _lines_for(fix.name, self.bare)
        if not _is_marked(fix.name, there):
            return False
        version = version_of(self.tree)
        variants = [patch_stack.preferred(patch, version)[0] for patch in fix.series]
        code = (line for line in added_by(variants) if b"#" not in line)  # forks reword comments
        common = _numbers(released.FIXES[fix.name]["common"].split())
        new = checksums(code) - _released_lines(fix.name) - common
        there = there.union(*(_lines_in(self.tree.read(path)) for path in fix.paths))
        return bool(new) and new.isdisjoint(there)

    @cached_property
    def _todays_lines(self) -> set[int]:
        patches = (patch for fix in self.catalog.fixes for patch in fix.series)
        return checksums(added_by(variant for patch in patches for variant in patch))


def _lines_for(name: str, tree: Tree) -> set[int]:
    """Those of the released fix's lines that the tree has."""
    found: set[int] = set()
    for path in released.FIXES[name]["paths"].split():
        found |= _released_lines(name) & _lines_in(tree.read(path))
    return found


def _is_marked(name: str, there: set[int]) -> bool:
    marks = released.FIXES[name]["marks"].split()
    return any(_numbers(mark.split("+")) <= there for mark in marks)


@cache
def _released_lines(name: str) -> set[int]:
    return _numbers(released.FIXES[name]["lines"].split())


def _numbers(words: Iterable[str]) -> set[int]:
    return {int(word, 16) for word in words}


@lru_cache(maxsize=128)
def _lines_in(content: bytes | None) -> set[int]:
    """Of all its lines, which is quicker than leaving out those that no record has."""
    if content is None or is_stock(content):
        return set()
    return set(map(zlib.crc32, map(bytes.strip, content.splitlines())))
