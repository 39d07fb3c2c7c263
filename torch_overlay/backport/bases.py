"""Finds a base for the three-way merge of a patch that does not fit.

A base is any version of the file that the patch does fit. The best is the branch's own, from
before it drifted. A fresh clone may have none, so one is then rebuilt from the hunks.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torch_overlay.authoring import ports, rebuilding
from torch_overlay.authoring.rebuilding import Sides
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import applying, imports
from torch_overlay.planning.applying import Misfit
from torch_overlay.planning.trees import Changes
from torch_overlay.targets.checkout.git_trees import CommitTree

_VERSIONS = 20  # of a file, to try from the branch's history


def find(tree: CommitTree, catalog: Catalog, fix: Fix, variant: Variant) -> tuple[Changes, Changes]:
    """The base of each file, and the same with the patch."""
    sides = {diff.path: _sides(tree, catalog, fix, variant, diff) for diff in variant.diffs}
    return {p: base for p, (base, _) in sides.items()}, {p: new for p, (_, new) in sides.items()}


def _sides(tree: CommitTree, catalog: Catalog, fix: Fix, variant: Variant, diff: FileDiff) -> Sides:
    ours = tree.read(diff.path)
    if exact := _fitting(diff, ours):
        return exact
    for content in _candidates(tree, catalog, fix, variant, diff):
        if known := _fitting(diff, _with_imports_of(ours, content)) or _fitting(diff, content):
            return known
    return rebuilding.rebuilt(diff, ours)


def _fitting(diff: FileDiff, content: bytes | None) -> Sides | None:
    try:
        return content, applying.apply(diff, content).content
    except Misfit:
        return None


def _with_imports_of(ours: bytes | None, base: bytes) -> bytes:
    """Then git sees no change of the branch's among the imports, to conflict with the patch's."""
    ours = applying.plain(ours or b"")
    mine, its = imports.statements(ours), imports.statements(base)
    return ours[: mine[-1].end] + base[its[-1].end :] if mine and its else base


def _candidates(
    tree: CommitTree, catalog: Catalog, fix: Fix, variant: Variant, diff: FileDiff
) -> Iterator[bytes]:
    """Earlier versions on the branch, what the patch was made from, and at last the release's."""
    git, path = replace(tree.git, variables={"GIT_NO_LAZY_FETCH": "1"}), diff.path
    commits = (git.answer("rev-list", f"-{_VERSIONS}", tree.commit, "--", path) or "").split()
    made_from = diff.blobs.partition("..")[0] or f"refs/tags/v{variant.name}:{path}"
    for name in [*(f"{commit}:{path}" for commit in commits), made_from]:
        done = git.attempt("cat-file", "blob", name)
        if not done.returncode:
            yield done.stdout
    if (ours := tree.read(path)) and not diff.creates and not rebuilding.is_clear(diff, ours):
        with suppress(OverlayError, OSError):  # offline, or a patch not named after a release
            port = ports.stored(fix, versions.resolve(variant.name), catalog)
            yield from filter(None, (each.read(path) for each in port.trees[:-1]) if port else ())
