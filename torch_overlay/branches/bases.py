"""Finds a base for the three-way merge of a patch: a fix's, or one from a patch file.

A base is any version of the file that the patch fits at its own place. The best is the one that
it was made from, or the branch's own from before it drifted. A fresh clone may have neither, so
one is then rebuilt from the hunks.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from torch_overlay.authoring import drifted_files, ports
from torch_overlay.authoring.drifted_files import Sides
from torch_overlay.branches import neighbours
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import file_patcher, imports
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.trees import Changes
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import WholeTree

Fit = Callable[[bytes], Sides | None]  # a version and the same with the patch, if that fits it

_VERSIONS = 20  # of a file, to try from a branch's history


def search(diff: FileDiff, candidates: Iterable[bytes], fit: Fit, nearest: bytes | None) -> Sides:
    """The base and the same with the patch. `nearest` is the file to rebuild one from."""
    for content in candidates:
        if (sides := fit(content)) and not drifted_files.is_misplaced(diff, content):
            return sides
    return drifted_files.rebuilt(diff, nearest)


def earlier_versions(git: Git, tip: str, path: str) -> Iterator[bytes]:
    """Newest first."""
    commits = _offline(git).answer("rev-list", f"-{_VERSIONS}", tip, "--", path) or ""
    for commit in commits.split():
        yield from blob(git, f"{commit}:{path}")


def blob(git: Git, name: str) -> Iterator[bytes]:
    """Its content, if the repository has it at hand."""
    done = _offline(git).attempt("cat-file", "blob", name)
    if not done.returncode:
        yield done.stdout


def of_fix(
    tree: WholeTree, catalog: Catalog, fix: Fix, variant: Variant
) -> tuple[Changes, Changes]:
    """The base of each file, and the same with the patch."""
    base, patched = {}, {}
    for diff in variant.diffs:
        ours = tree.read(diff.path)
        made_from = diff.blobs.partition("..")[0] or f"refs/tags/v{variant.name}:{diff.path}"
        candidates = chain(
            [ours] if ours else [],
            earlier_versions(tree.git, tree.commit, diff.path),
            blob(tree.git, made_from),
            _released(catalog, fix, variant, diff, ours),
        )
        fit = partial(_fitting, diff, ours)
        sides = search(diff, candidates, fit, ours)
        # A base that was rebuilt takes the branch's imports too.
        sides = (sides[0] and fit(sides[0])) or sides
        others = neighbours.on_branch(tree, catalog, fix, diff.path)
        base[diff.path], patched[diff.path] = neighbours.spared(diff, sides, ours, others)
    return base, patched


def _offline(git: Git) -> Git:
    return Git(git.folder, {"GIT_NO_LAZY_FETCH": "1"})


def _fitting(diff: FileDiff, ours: bytes | None, content: bytes) -> Sides | None:
    for base in [content] if content == ours else [_with_imports_of(ours, content), content]:
        with suppress(Misfit):
            return base, file_patcher.apply(diff, base).content
    return None


def _with_imports_of(ours: bytes | None, base: bytes) -> bytes:
    """Then git sees no change of the branch's among the imports, to conflict with the patch's."""
    ours = file_patcher.plain(ours or b"")
    mine, its = imports.statements(ours), imports.statements(base)
    return ours[: mine[-1].end] + base[its[-1].end :] if mine and its else base


def _released(
    catalog: Catalog, fix: Fix, variant: Variant, diff: FileDiff, ours: bytes | None
) -> Iterator[bytes]:
    """The release's file, which may have to be fetched, where the hunks alone would not do."""
    if ours and not diff.creates and not drifted_files.is_clear(diff, ours):
        with suppress(OverlayError, OSError):  # offline, or a patch not named after a release
            port = ports.stored(fix, versions.resolve(variant.name), catalog)
            for tree in port.trees[:-1] if port else ():
                yield from filter(None, [tree.read(diff.path)])
