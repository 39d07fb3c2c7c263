"""Puts patches on a tree, or takes them off, one after another."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import IMPORTS, FileDiff
from torch_overlay.patchset.fixes import Patch, Variant
from torch_overlay.planning import applying, detection, imports, locating
from torch_overlay.planning.applying import Misfit, Placed
from torch_overlay.planning.locating import Neighbours
from torch_overlay.planning.trees import ChangedTree, Changes, Tree, version_of

Key = tuple[str, int]  # a fix's name, and the place of a patch in its series


@dataclass
class PatchStack:
    """A tree with patches going on. It knows them, so that the next can be merged with them."""

    base: Tree
    on: dict[Key, Variant] = field(default_factory=dict)
    changes: dict[str, bytes | None] = field(default_factory=dict)
    _tried: tuple[Variant, Changes] | None = (
        None  # what `fitting` found, which `push` need not redo
    )

    def read(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self.base.read(path)

    def copy(self) -> "PatchStack":
        return PatchStack(self.base, dict(self.on), dict(self.changes))

    def fitting(self, variants: Sequence[Variant]) -> Variant | None:
        found = best(self, variants, self.on.values(), off=False)
        self._tried = found
        return found and found[0]

    def why_not(self, variant: Variant) -> str:
        try:
            _put(self, variant, self.on.values())
        except Misfit as misfit:
            return str(misfit)
        return "the patch would change nothing"

    def push(self, key: Key, variant: Variant) -> Changes:
        """Returns the new content of the files that it changes. Raises `Misfit`."""
        tried, self._tried = self._tried, None
        if tried is None or tried[0] is not variant:
            tried = variant, _put(self, variant, self.on.values())
        after = dict(tried[1])
        for diff in variant.diffs:
            if content := after[diff.path]:
                others = _neighbours(diff.path, self.on.values())
                after[diff.path] = applying.with_imports_kept(diff, content, others)
        self.changes |= after
        self.on[key] = variant
        return after


def stacked(tree: Tree, patches: Iterable[tuple[Key, Variant]]) -> PatchStack:
    """The tree with those very variants on. Raises `Misfit`."""
    stack = PatchStack(tree)
    for key, variant in patches:
        stack.push(key, variant)
    return stack


def peel(
    tree: Tree, catalog: Catalog, beside: Catalog | None = None
) -> tuple[ChangedTree, dict[Key, Variant]]:
    """The tree without those of our patches that come off exactly, and which they were.

    `beside` holds any further fixes that may be on, and stay.
    """
    changes: dict[str, bytes | None] = {}
    bare = ChangedTree(tree, changes)
    version = version_of(tree)
    patches, known = _patches(catalog), _patches(beside or catalog)
    found: dict[Key, Variant] = {}
    while True:
        count = len(found)
        for key in (key for key in reversed(patches) if key not in found):
            likely = [v for v in preferred(patches[key], version) if detection.may_have(bare, v)]
            off = likely and best(bare, likely, _Others(known, key), off=True)
            # Where it also goes on, the patched lines are only those of a sibling function.
            if off and not _fits_exactly(bare, off[0]):
                found[key] = off[0]
                changes.update(off[1])
        if len(found) == count:  # one that came off may have uncovered another
            return bare, {key: found[key] for key in patches if key in found}


def preferred(patch: Patch, version: str) -> list[Variant]:
    """The variants, with the one that was written for this version first."""
    older = [v for v in patch if versions.numbers(v.name) <= versions.number_of(version)]
    return older[::-1] + [v for v in patch if not any(v is other for other in older)]


def _patches(catalog: Catalog) -> dict[Key, Patch]:
    return {(fix.name, n): patch for fix in catalog.fixes for n, patch in enumerate(fix.series)}


@dataclass(frozen=True)
class _Others:
    """Every variant of every other patch, listed only if it comes to that."""

    patches: dict[Key, Patch]
    key: Key

    def __iter__(self) -> Iterator[Variant]:
        return (v for key, patch in self.patches.items() if key != self.key for v in patch)


def best(
    tree: Tree,
    variants: Sequence[Variant],
    others: Iterable[Variant],
    *,
    off: bool,
) -> tuple[Variant, Changes] | None:
    """The more of the tree that a variant matches, the surer it is meant for that tree."""
    neighbours = cache(lambda path: _neighbours(path, others))
    placed: dict[int, Placed | None] = {}  # variants share most of their diffs

    def place(diff: FileDiff) -> Placed | None:
        if id(diff) not in placed:
            placed[id(diff)] = None
            with suppress(Misfit):
                placed[id(diff)] = _place(tree, diff, neighbours(diff.path), off=off)
        return placed[id(diff)]

    fits: list[tuple[float, Variant, list[Placed]]] = []
    for context, variant in sorted(((_context(v), v) for v in variants), key=lambda each: -each[0]):
        if any(context <= evidence for evidence, _, _ in fits):
            break
        files = list(filter(None, takewhile(bool, map(place, variant.diffs))))
        absent = sum(file.absent for file in files)
        if len(files) < len(variant.diffs):
            continue
        if any(map(_has_effect, files)):
            fits.append((context - 2 * absent, variant, files))
    if not fits:
        return None
    _, variant, files = max(fits, key=lambda fit: fit[0])
    return variant, {file.diff.path: file.content for file in files}


def _fits_exactly(tree: Tree, variant: Variant) -> bool:
    hunks = [
        (applying.plain(tree.read(diff.path) or b""), hunk)
        for diff in variant.diffs
        for hunk in diff.hunks
        if hunk.scope != IMPORTS
    ]
    is_whole = bool(hunks) and all(locating.exactly(text, hunk) for text, hunk in hunks)
    return is_whole and best(tree, [variant], (), off=False) is not None


def _has_effect(file: Placed) -> bool:
    """A patch that only adds an import has none where the import is there."""
    return not all(map(imports.of_edit, file.diff.edits)) or file.content != file.old


def _context(variant: Variant) -> int:
    return sum(
        (len(hunk.lines) - hunk.changed) * (applying.SIGN_WEIGHT if hunk.scope == IMPORTS else 1)
        for diff in variant.diffs
        for hunk in diff.hunks
    )


def _put(tree: Tree, variant: Variant, others: Iterable[Variant]) -> dict[str, bytes | None]:
    files = (_place(tree, d, _neighbours(d.path, others), off=False) for d in variant.diffs)
    return {file.diff.path: file.content for file in files}


def _place(tree: Tree, diff: FileDiff, neighbours: Neighbours, *, off: bool) -> Placed:
    content = tree.read(diff.path)
    return applying.apply(diff.reversed if off else diff, content, neighbours, strict=off)


def _neighbours(path: str, others: Iterable[Variant]) -> Neighbours:
    def diffs() -> Iterable[FileDiff]:
        return (diff for variant in others for diff in variant.diffs if diff.path == path)

    return Neighbours(diffs)
