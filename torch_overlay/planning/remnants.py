"""Tells the whole of a patch from a part of it, where it does not come off the tree exactly.

Note [Whole or not at all]
A probe looks for one line, and a part of our own patch may well have that line. So a probe counts
only where the tree has no such part: no comment in our words, not most of our lines, and no edit
that is made beside one that is not.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import (
    detection,
    file_patcher,
    hunk_search,
    other_releases,
    patch_stack,
    sites,
)
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import Tree, version_of


class Remnants:
    """What is left of our patches in a tree, once those that come off exactly are off."""

    def __init__(self, bare: Tree, catalog: Catalog) -> None:
        self._tree, self._catalog = bare, catalog
        self._merged: dict[str, list[Variant]] = {}

    def with_every_line(self, variants: Sequence[Variant]) -> Variant | None:
        """The variant whose edits are all there to the letter, among code that has changed."""
        if self._is_stock(variants) or self.of_another_release(variants):
            return None
        return self._whole(variants, lambda variant: detection.has_lines_of(self._tree, variant))

    def of_another_release(self, variants: Sequence[Variant]) -> tuple[Variant, Variant] | None:
        """A variant whose edits are all there to the letter, and the one that the tree needs."""
        if self._is_stock(variants):
            return None
        present = [each for each in variants if detection.has_lines_of(self._tree, each)]
        there = max(present, key=self._resemblance, default=None)
        meant = there and other_releases.meant_instead(self._tree, there, variants)
        return (there, meant) if there and meant and meant not in present else None

    def in_any_layout(self, fix: Fix) -> list[Variant]:
        """For each patch, the variant whose code is all there. Empty unless each has one."""
        if fix.name not in self._merged:
            later = list(self._built_on(fix))
            found: list[Variant] = []
            for patch in reversed(fix.series):
                if not (variant := self._with_all_code(patch, [*later, *found])):
                    found = []
                    break
                found.insert(0, variant)
            self._merged[fix.name] = found
        return self._merged[fix.name]

    def has_code_for_its_version(self, fix: Fix) -> bool:
        """In any layout, which may hide from the context which release this is."""
        own = (patch_stack.preferred(patch, self._version)[0] for patch in fix.series)
        return all(detection.has_code_of(self._tree, variant) for variant in own)

    def our_words(self, fix: Fix, variants: Sequence[Variant]) -> set[bytes]:
        """The variants' comments that the tree has. Those of a user's fix may be upstream's."""
        if fix.own:
            return set()
        there: set[bytes] = set()
        for diff in (diff for variant in variants for diff in variant.diffs):
            content = self._tree.read(diff.path)
            if content and not is_stock(content):
                there.update(c for c in detection.comments_in(diff) if hunk_search.has(content, c))
        return there and there - self._said_elsewhere(fix)

    def is_half_made(self, fix: Fix) -> bool:
        for patch in fix.series:
            if self._is_stock(patch):
                continue
            whole = [v for v in patch if detection.has_lines_of(self._tree, v)]
            if whole and not self.with_every_line(patch):  # but for an import, say
                return True
            if not whole and any(self._is_partly_on(fix, variant) for variant in patch):
                return not self.in_any_layout(fix)
        return False

    def has_part_of(self, fix: Fix) -> bool:
        patches = (patch for patch in fix.series if not self._is_stock(patch))
        return any(detection.has_part_of(self._tree, v) for patch in patches for v in patch)

    def nearest(self, variants: Sequence[Variant]) -> Variant:
        return max(patch_stack.preferred(tuple(variants), self._version), key=self._resemblance)

    def fault_of(self, variant: Variant, variants: Sequence[Variant]) -> str:
        """Where the tree first differs from one that has the variant."""
        for whole in (each for each in variants if detection.has_lines_of(self._tree, each)):
            if problem := patch_stack.name_problem(self._tree, whole, variants):
                return problem
        for diff in variant.diffs:
            content = self._tree.read(diff.path)
            if content is None and not diff.deletes:
                return f"{diff.path}: no such file"
            text = file_patcher.plain(content or b"")
            for number, hunk in enumerate(diff.hunks, 1):
                if not all(site.is_made() for site in sites.of_hunk(text, hunk)):
                    return f"{diff.path}: hunk {number} does not match near line {hunk.new_start}"
        return f"{variant.diffs[0].path}: the patch does not match"

    @cached_property
    def _version(self) -> str:
        return version_of(self._tree)

    def _is_stock(self, variants: Sequence[Variant]) -> bool:
        paths = {diff.path for variant in variants for diff in variant.diffs}
        return all(is_stock(self._tree.read(path)) for path in paths)

    def _is_partly_on(self, fix: Fix, variant: Variant) -> bool:
        """A user's pick has upstream's own lines, which upstream may have changed since."""
        if detection.is_half_made(self._tree, variant):
            return True
        if not fix.upstream and not fix.picked and detection.is_mostly_made(self._tree, variant):
            return True
        is_upstreams = fix.own and bool(fix.upstream or fix.picked)
        signs = (detection.is_mostly_there, detection.has_only_looks_of)
        return not is_upstreams and any(sign(self._tree, variant) for sign in signs)

    def _with_all_code(self, patch: Sequence[Variant], later: Sequence[Variant]) -> Variant | None:
        variants = patch_stack.preferred(tuple(patch), self._version)
        return self._whole(variants, lambda v: detection.has_code_of(self._tree, v, later))

    def _whole(
        self, variants: Sequence[Variant], is_there: Callable[[Variant], bool]
    ) -> Variant | None:
        """A part of one variant may be the whole of another: the tree's own one must be whole."""
        present = [variant for variant in variants if is_there(variant)]
        if not present:
            return None
        found = max(present, key=self._resemblance)
        own = self._resemblance(found)
        likelier = (other for other in variants if self._resemblance(other) > own)
        for other in likelier:
            if detection.has_gap(self._tree, other) or self._has_more_of(other, found):
                return None
            if other is variants[0] and detection.does_more(other, found):  # its release's own
                return None
        if patch_stack.name_problem(self._tree, found, variants):
            return None
        return None if detection.has_removed_lines(self._tree, found) else found

    def _has_more_of(self, other: Variant, found: Variant) -> bool:
        """Whether the tree has lines of the other variant in a file that the found one leaves."""
        diffs = tuple(diff for diff in other.diffs if diff.path not in found.paths)
        return any(detection.lines_there(self._tree, diffs))

    def _resemblance(self, variant: Variant) -> int:
        return patch_stack.resemblance(self._tree, variant)

    def _built_on(self, fix: Fix) -> Iterator[Variant]:
        for other in self._catalog.with_dependants([fix.name]):
            if other.name != fix.name:
                yield from self.in_any_layout(other)

    def _said_elsewhere(self, fix: Fix) -> set[bytes]:
        """The comments that another fix adds too, and those that this one only moves."""
        said: set[bytes] = set()
        for other in self._catalog.fixes:
            for variant in (variant for patch in other.series for variant in patch):
                if other.name != fix.name:
                    said |= detection.comments_of(variant)
                    continue
                for hunk in (hunk for diff in variant.diffs for hunk in diff.hunks):
                    said.update(map(bytes.strip, hunk.old_lines))
        return said
