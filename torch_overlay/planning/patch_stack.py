"""Puts patches on a tree, or takes them off, one after another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import IMPORTS, FileDiff
from torch_overlay.patchset.fixes import Patch, Variant
from torch_overlay.planning import detection, file_patcher, hunk_search, imports, names, near_misses
from torch_overlay.planning.file_patcher import Misfit, Placed
from torch_overlay.planning.hunk_search import Neighbours
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import ChangedTree, Changes, Tree, version_of

Key = tuple[str, int]  # a fix's name, and the place of a patch in its series


@dataclass
class PatchStack:
    """A tree with patches going on. It knows them, so that the next can be merged with them."""

    base: Tree
    on: dict[Key, Variant] = field(default_factory=dict)
    changes: dict[str, bytes | None] = field(default_factory=dict)
    bare: Tree | None = None  # the base without our patches, if it has any
    _tried: tuple[Variant, Changes] | None = (
        None  # what `fitting` found, which `push` need not redo
    )

    def read(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self.base.read(path)

    def copy(self) -> "PatchStack":
        return PatchStack(self.base, dict(self.on), dict(self.changes), self.bare)

    def fitting(self, variants: Sequence[Variant]) -> Variant | None:
        found = best(self, variants, self.on.values(), off=False)
        self._tried = found
        return found and found[0]

    def why_not(self, variants: Sequence[Variant]) -> tuple[Variant, str]:
        """The variant that comes nearest to fitting, and what keeps it from that."""
        contest = _Contest(self, variants, self.on.values(), off=False)
        # The variant for this release explains best, unless its files are not even there.
        there = (v for v in variants if all(d.creates or self.read(d.path) for d in v.diffs))
        nearest = contest.near_miss() or contest.winner or next(there, variants[0])
        try:
            changes = _put(self, nearest, self.on.values())
        except Misfit as misfit:
            return nearest, str(misfit)
        problem = name_problem(ChangedTree(self, changes), nearest, variants)
        return nearest, problem or "the patch would change nothing"

    def push(self, key: Key, variant: Variant) -> Changes:
        """Returns the new content of the files that it changes. Raises `Misfit`."""
        tried, self._tried = self._tried, None
        if tried is None or tried[0] is not variant:
            tried = variant, _put(self, variant, self.on.values())
        after = dict(tried[1])
        for diff in variant.diffs:
            if content := after[diff.path]:
                others = neighbours_in(diff.path, self.on.values())
                after[diff.path] = file_patcher.with_imports_kept(diff, content, others)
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
            variants = preferred(patches[key], version)
            if off := _taken_off(bare, variants, _Others(known, key)):
                found[key] = off[0]
                changes.update(off[1])
        if len(found) == count:  # one that came off may have uncovered another
            return bare, {key: found[key] for key in patches if key in found}


def _taken_off(
    tree: Tree, variants: Sequence[Variant], others: Iterable[Variant]
) -> tuple[Variant, Changes] | None:
    likely = [variant for variant in variants if detection.may_have(tree, variant)]
    off = best(tree, likely, others, off=True) if likely else None
    if off is None:
        return None
    variant, changes = off
    # Where it also goes on, the patched lines are only those of a sibling function.
    if _fits_exactly(tree, variant) or name_problem(tree, variant, variants):
        return None
    if detection.has_removed_lines(tree, variant):
        return None
    if len(variants) > 1 and _is_a_part(tree, variant, variants):
        return None
    # Putting the patch on again must lead back here.
    if len(variants) > 1:
        contest = _Contest(ChangedTree(tree, changes), variants, others, off=False)
        meant = contest.near_miss() or contest.winner
        if meant and not _do_the_same(meant, variant):
            return None
    return off


def _is_a_part(tree: Tree, variant: Variant, variants: Sequence[Variant]) -> bool:
    """The whole of one variant may be a part of another, which is the tree's own."""
    own = resemblance(tree, variant)
    larger = (other for other in variants if context_size(other) > own)
    likelier = (other for other in larger if resemblance(tree, other) > own)
    return any(any(_unapplied(tree, v)) and detection.is_half_made(tree, v) for v in likelier)


def _unapplied(tree: Tree, variant: Variant) -> Iterator[bool]:
    """For each hunk, whether its old lines stand in the tree exactly."""
    for diff in variant.diffs:
        text = file_patcher.plain(tree.read(diff.path) or b"")
        yield from (bool(hunk_search.exactly(text, h)) for h in diff.hunks if h.scope != IMPORTS)


def resemblance(tree: Tree, variant: Variant) -> int:
    """By the context alone, which is the same with any part of the patch on."""
    return context_size(variant) - 2 * absent_context(tree, variant, hunk_search.has)


def absent_context(tree: Tree, variant: Variant, has: Callable[[bytes, bytes], bool]) -> int:
    """How much of the variant's context the tree lacks. `has` takes a file's text and a line."""
    absent = 0
    for diff in variant.diffs:
        text = file_patcher.plain(tree.read(diff.path) or b"")
        for hunk in diff.hunks:
            if hunk.scope == IMPORTS:
                absent += file_patcher.absent_signs(hunk, text)
                continue
            context = (line[1:] for line in hunk.lines if line[:1] == b" ")
            absent += sum(not has(text, line) for line in context)
    return absent


def name_problem(patched: Tree, variant: Variant, variants: Sequence[Variant]) -> str:
    """Why the variant's lines would not do in that tree what they say. Empty if they would."""
    alternatives = [diff for other in variants if other is not variant for diff in other.diffs]
    for diff in variant.diffs:
        text = file_patcher.plain(patched.read(diff.path) or b"")
        if name := names.shadowed(diff, text):
            return f"{diff.path}: the patch brings `{name}`, and the file has another of that name"
        if name := names.unbound(diff, text, alternatives):
            return f"{diff.path}: the patch needs `{name}`, which the file does not import"
    return ""


def preferred(patch: Patch, version: str) -> list[Variant]:
    """The variants, with the one that was written for this version first."""
    older = _up_to(patch, version)
    return older[::-1] + [v for v in patch if not any(v is other for other in older)]


def _up_to(variants: Sequence[Variant], version: str) -> list[Variant]:
    """Those for this version or an earlier one, oldest first."""
    older = [v for v in variants if versions.numbers(v.name) <= versions.number_of(version)]
    return sorted(older, key=lambda variant: versions.numbers(variant.name))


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
    """The variant that is meant for the tree, if it fits, and the files with it on or off."""
    contest = _Contest(tree, variants, others, off=off)
    if contest.winner is None:
        return None
    changes = {file.diff.path: file.content for file in contest.files}
    if not off and contest.near_miss():
        return None
    if not off and name_problem(ChangedTree(tree, changes), contest.winner, variants):
        return None
    return contest.winner, changes


def meant_for(tree: Tree, variants: Sequence[Variant]) -> Variant | None:
    """The variant that fits best, or that only a vendor's edit keeps from that."""
    contest = _Contest(tree, variants, (), off=False)
    return contest.near_miss() or contest.winner


class _Contest:
    """The more of the tree that a variant matches, the surer it is meant for that tree."""

    def __init__(
        self, tree: Tree, variants: Sequence[Variant], others: Iterable[Variant], *, off: bool
    ) -> None:
        self._tree, self._off = tree, off
        self._neighbours = cache(lambda path: neighbours_in(path, others))
        self._placed: dict[int, Placed | None] = {}  # variants share most of their diffs
        self._variants = variants
        self._misfits: set[int] = set()
        self._evidence = 0.0
        self.winner: Variant | None = None  # of those that fit
        self.files: list[Placed] = []
        for variant in sorted(variants, key=lambda each: -context_size(each)):
            if self.winner and context_size(variant) <= self._evidence:
                break
            self._enter(variant)

    def near_miss(self) -> Variant | None:
        """One that would have won. See Note [No variant stands in for another]."""
        if self.winner is None:
            return None
        for variant in (each for each in self._variants if id(each) in self._misfits):
            absent = sum(near_misses.absent(d, self._tree.read(d.path)) for d in variant.diffs)
            if context_size(variant) - 2 * absent <= self._evidence:
                continue
            if not _do_the_same(variant, self.winner) and self._is_near(variant, self.winner):
                return variant
        return None

    def _is_near(self, variant: Variant, fitting: Variant) -> bool:
        tree = self._tree
        unpatched = (tree.bare or tree.base) if isinstance(tree, PatchStack) else tree
        for diff in variant.diffs:
            if self._place(diff):
                continue
            content, neighbours = tree.read(diff.path), self._neighbours(diff.path)
            if is_stock(unpatched.read(diff.path)) and not diff.creates:
                return False  # no vendor has been here
            # A version string may be wrong, so it can only ever lead to a conflict.
            if content is not None and variant in _up_to(self._variants, version_of(tree))[-1:]:
                continue  # however much the vendor has changed there
            if not near_misses.is_near(diff, content, neighbours, fitting):
                return False
        return True

    def _enter(self, variant: Variant) -> None:
        files = list(filter(None, takewhile(bool, map(self._place, variant.diffs))))
        if len(files) < len(variant.diffs):
            self._misfits.add(id(variant))
            return
        evidence = context_size(variant) - 2 * sum(file.absent for file in files)
        if (not self.winner or evidence > self._evidence) and any(map(_has_effect, files)):
            self.winner, self.files, self._evidence = variant, files, evidence

    def _place(self, diff: FileDiff) -> Placed | None:
        if id(diff) not in self._placed:
            self._placed[id(diff)] = None
            with suppress(Misfit):
                neighbours = self._neighbours(diff.path)
                self._placed[id(diff)] = _place(self._tree, diff, neighbours, off=self._off)
        return self._placed[id(diff)]


def _do_the_same(one: Variant, other: Variant) -> bool:
    return one is other or detection.substance(one.diffs) == detection.substance(other.diffs)


def _fits_exactly(tree: Tree, variant: Variant) -> bool:
    hunks = list(_unapplied(tree, variant))
    return bool(hunks) and all(hunks) and best(tree, [variant], (), off=False) is not None


def _has_effect(file: Placed) -> bool:
    """A patch that only adds an import has none where the import is there."""
    return not all(map(imports.of_edit, file.diff.edits)) or file.content != file.old


def context_size(variant: Variant) -> int:
    """The most evidence that a tree can give for the variant."""
    return sum(
        (len(hunk.lines) - hunk.changed)
        * (file_patcher.SIGN_WEIGHT if hunk.scope == IMPORTS else 1)
        for diff in variant.diffs
        for hunk in diff.hunks
    )


def _put(tree: Tree, variant: Variant, others: Iterable[Variant]) -> dict[str, bytes | None]:
    files = (_place(tree, d, neighbours_in(d.path, others), off=False) for d in variant.diffs)
    return {file.diff.path: file.content for file in files}


def _place(tree: Tree, diff: FileDiff, neighbours: Neighbours, *, off: bool) -> Placed:
    content = tree.read(diff.path)
    return file_patcher.apply(diff.reversed if off else diff, content, neighbours, strict=off)


def neighbours_in(path: str, others: Iterable[Variant]) -> Neighbours:
    def diffs() -> Iterable[FileDiff]:
        return (diff for variant in others for diff in variant.diffs if diff.path == path)

    return Neighbours(diffs)
