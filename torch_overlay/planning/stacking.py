"""Puts patches on a tree, or takes them off, one after another."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import IMPORTS, FileDiff
from torch_overlay.patchset.fixes import Patch, Variant
from torch_overlay.planning import applying
from torch_overlay.planning.applying import Misfit
from torch_overlay.planning.locating import Neighbours
from torch_overlay.planning.trees import ChangedTree, Changes, Tree, version_of

Key = tuple[str, int]  # a fix's name, and the place of a patch in its series


@dataclass
class Stack:
    """A tree with patches going on. It knows them, so that the next can be merged with them."""

    base: Tree
    on: dict[Key, Variant] = field(default_factory=dict)
    changes: dict[str, bytes | None] = field(default_factory=dict)

    def read(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self.base.read(path)

    def copy(self) -> "Stack":
        return Stack(self.base, dict(self.on), dict(self.changes))

    def fitting(self, variants: Sequence[Variant]) -> Variant | None:
        found = best(self, variants, self.on.values(), off=False)
        return found and found[0]

    def why_not(self, variant: Variant) -> str:
        try:
            _put(self, variant, self.on.values(), off=False)
        except Misfit as misfit:
            return str(misfit)
        return "the patch would change nothing"

    def push(self, key: Key, variant: Variant) -> Changes:
        """Returns the new content of the files that it changes. Raises `Misfit`."""
        after, _ = _put(self, variant, self.on.values(), off=False)
        for diff in variant.diffs:
            if content := after[diff.path]:
                others = _neighbours(diff.path, self.on.values())
                after[diff.path] = applying.with_imports_kept(diff, content, others)
        self.changes |= after
        self.on[key] = variant
        return after


def stacked(tree: Tree, patches: Iterable[tuple[Key, Variant]]) -> Stack:
    """The tree with those very variants on. Raises `Misfit`."""
    stack = Stack(tree)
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
            others = _Others(known, key)
            off = best(bare, preferred(patches[key], version), others, off=True)
            # Where it also goes on, the patched lines are only those of a sibling function.
            if off and not best(bare, off[:1], (), off=False, exactly=True):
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
    exactly: bool = False,
) -> tuple[Variant, Changes] | None:
    """The more of the tree that a variant matches, the surer it is meant for that tree."""
    found, most = None, 0
    for variant in sorted(variants, key=lambda variant: -_context(variant)):
        if found and _context(variant) <= most:
            break
        with suppress(Misfit):
            changes, absent = _put(tree, variant, others, off=off)
            has_effect = any(tree.read(path) != content for path, content in changes.items())
            evidence = _context(variant) - 2 * absent
            if has_effect and (found is None or evidence > most) and not (exactly and absent):
                found, most = (variant, changes), evidence
    return found


def _context(variant: Variant) -> int:
    return sum(
        (len(hunk.lines) - hunk.changed) * (applying.SIGN_WEIGHT if hunk.scope == IMPORTS else 1)
        for diff in variant.diffs
        for hunk in diff.hunks
    )


def _put(
    tree: Tree, variant: Variant, others: Iterable[Variant], *, off: bool
) -> tuple[dict[str, bytes | None], int]:
    changes, absent = {}, 0
    for diff in variant.diffs:
        neighbours = _neighbours(diff.path, others)
        made = applying.apply(
            diff.reversed if off else diff, tree.read(diff.path), neighbours, strict=off
        )
        changes[diff.path], absent = made.content, absent + made.absent
    return changes, absent


def _neighbours(path: str, others: Iterable[Variant]) -> Neighbours:
    def diffs() -> Iterable[FileDiff]:
        return (diff for variant in others for diff in variant.diffs if diff.path == path)

    return Neighbours(diffs)
