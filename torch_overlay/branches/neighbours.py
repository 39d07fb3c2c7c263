"""Keeps two fixes from conflicting with each other in a merge that a fork's drift made necessary.

Git stops where two changes merely touch, and the base of a merge has none of our fixes. The planner
knows both fixes, so it places the hunks that it can, and git merges only the others.
"""

from contextlib import suppress
from dataclasses import replace

from torch_overlay.authoring import drifted_files, file_merges
from torch_overlay.authoring.drifted_files import Sides
from torch_overlay.branches import siblings
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import file_patcher, patch_stack
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.hunk_search import Neighbours
from torch_overlay.targets.checkout import ledger
from torch_overlay.targets.checkout.git_trees import WholeTree


def on_branch(tree: WholeTree, catalog: Catalog, fix: Fix, path: str) -> Neighbours:
    """What the branch's other fixes do to that file."""
    holdings = ledger.read(tree.git.folder, tree.commit).holdings
    names = {record.fix for holding in holdings for record in holding.records} - {fix.name}
    patches = [patch for other in catalog.fixes if other.name in names for patch in other.series]
    return patch_stack.neighbours_in(path, [variant for patch in patches for variant in patch])


def spared(diff: FileDiff, sides: Sides, ours: bytes | None, others: Neighbours) -> Sides:
    """The branch's file without and with the diff, if only `others` make `sides` conflict."""
    base, patched = sides
    if not (base and patched and ours and others.hunks):
        return sides
    if file_merges.by_git(base, ours, patched).clean or drifted_files.is_misplaced(diff, ours):
        return sides
    fitting, drifted = _split(diff, ours, others)
    with suppress(Misfit):
        in_part = file_patcher.apply(drifted, base).content or b""
        merged = file_merges.by_git(base, ours, in_part)
        if merged.clean and not siblings.marked(base, in_part, ours, merged.content):
            whole = file_patcher.apply(fitting, merged.content, others).content or b""
            return ours, file_patcher.with_imports_kept(diff, whole, others)
    return sides


def _split(diff: FileDiff, ours: bytes, others: Neighbours) -> tuple[FileDiff, FileDiff]:
    """The hunks that have a place in the branch's file, and those that do not."""
    fitting, drifted = [], []
    for hunk in diff.hunks:
        try:
            file_patcher.apply(replace(diff, hunks=(hunk,)), ours, others)
        except Misfit:
            drifted.append(hunk)
        else:
            fitting.append(hunk)
    return replace(diff, hunks=tuple(fitting)), replace(diff, hunks=tuple(drifted))
