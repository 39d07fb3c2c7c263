"""Tells that a tree has a patch as it was written for another release.

A rebase, a merge or a cherry-pick takes a patch to a new release without a conflict, and there it
may call what is no longer there. Its lines are whole, and yet the fix is not.
"""

from collections.abc import Sequence

from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import detection, file_patcher, hunk_search, patch_stack
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.sites import squeezed
from torch_overlay.planning.trees import ChangedTree, Tree, version_of


def meant_instead(tree: Tree, there: Variant, variants: Sequence[Variant]) -> Variant | None:
    """The variant that this tree needs, if that does something else than the one that it has."""
    own = detection.substance(there.diffs)
    if all(detection.substance(variant.diffs) == own for variant in variants):
        return None
    variants = patch_stack.preferred(tuple(variants), version_of(tree))
    alike = [variant for variant in variants if detection.substance(variant.diffs) == own]
    meant = patch_stack.meant_for(_without(tree, there), variants)
    if meant is None:
        # A vendor's edits keep them all from fitting. The context still tells the release.
        meant = max(variants, key=lambda variant: _evidence(tree, variant))
        if any(_lost_lines(tree, each) <= _lost_lines(tree, meant) for each in alike):
            return None
    elif any(_evidence(tree, each) > _evidence(tree, meant) for each in alike):
        return None  # only a formatter keeps its own from fitting
    return None if detection.substance(meant.diffs) == own else meant


def _evidence(tree: Tree, variant: Variant) -> int:
    return patch_stack.context_size(variant) - 2 * _lost_lines(tree, variant)


def _lost_lines(tree: Tree, variant: Variant) -> int:
    """How much of the variant's context the tree does not have in any layout."""
    return patch_stack.absent_context(tree, variant, _has_in_any_layout)


def _has_in_any_layout(text: bytes, line: bytes) -> bool:
    return hunk_search.has(text, line) or squeezed(line) in squeezed(text)


def _without(tree: Tree, variant: Variant) -> Tree:
    changes = {}
    for diff in variant.diffs:
        content = tree.read(diff.path)
        try:
            changes[diff.path] = file_patcher.apply(diff.reversed, content).content
        except Misfit:
            text = file_patcher.plain(content or b"")
            for edit in (edit for edit in diff.edits if edit.new.strip()):
                if len(places := hunk_search.occurrences(text, edit.new)) == 1:
                    text = text[: places[0]] + edit.old + text[places[0] + len(edit.new) :]
            changes[diff.path] = text
    return ChangedTree(tree, changes)
