"""A fix as it is on one release, and merges between such ports."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from torch_overlay.authoring import file_merges, sources
from torch_overlay.patchset import commit_messages, mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import split_lines
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import detection, patch_stack, plan
from torch_overlay.planning.trees import Changes, FolderTree, RememberedTree, changes_between

_SIMILAR = 0.5  # of a file's lines must be in another for it to have moved there, as in git


@dataclass(frozen=True)
class Snapshot:
    """A release's sources with some files changed."""

    release: str
    changes: Changes

    def read(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self._stock.read(path)

    @cached_property
    def _stock(self) -> RememberedTree:
        return _tree_in(sources.fetch(self.release))

    def with_changes(self, changes: Changes) -> "Snapshot":
        return Snapshot(self.release, {**self.changes, **changes})

    def since(self, other: "Snapshot") -> dict[str, bytes | None]:
        return changes_between(other, self, {*self.changes, *other.changes})

    @property
    def paths(self) -> set[str]:
        listed = {*_listing(sources.fetch(self.release)), *self.changes}
        return {path for path in listed if self.changes.get(path, b"") is not None}


@dataclass(frozen=True)
class Port:
    trees: tuple[Snapshot, ...]  # what it is built on, and then the tree after each patch
    messages: tuple[str, ...]
    authors: tuple[str, ...]  # empty for a patch that names none

    @property
    def release(self) -> str:
        return self.trees[0].release

    @cached_property
    def patches(self) -> list[tuple[Changes, Changes]]:
        """The files that each patch changes, before and after."""
        changes = [(old, new.since(old)) for old, new in itertools.pairwise(self.trees)]
        return [({path: old.read(path) for path in after}, after) for old, after in changes]

    @property
    def substance(self) -> object:
        """Equal for the same patches on another base."""
        diffs = (mailbox.compare(*patch) for patch in self.patches)
        return self.messages, self.authors, list(map(detection.substance, diffs))


@dataclass(frozen=True)
class MergedTree:
    tree: Snapshot
    conflicts: tuple[str, ...]  # the files with markers


def base_of(fix: Fix, release: str, catalog: Catalog) -> Snapshot:
    """What a fix is built on: the release with the fix's prerequisites."""
    planned = plan.make(Snapshot(release, {}), catalog, [catalog.get(n) for n in fix.requires])
    planned.refuse_conflicts(release, "Port that first.")
    return Snapshot(release, planned.changes)


def is_wanted(fix: Fix, release: str) -> bool:
    """Whether the release has the code that the fix is for, and the fault."""
    stock = Snapshot(release, {})
    has_feature = not fix.feature or detection.any_matches(fix.feature, stock)
    return has_feature and not detection.any_matches(fix.fixed, stock)


def stored(fix: Fix, release: str, catalog: Catalog) -> Port | None:
    """The fix's patches on the release, if they fit there."""
    if not fix.series or not is_wanted(fix, release):
        return None
    for under in _foundations(fix, catalog):
        planned = plan.make(Snapshot(release, {}), catalog, under)
        stack = patch_stack.stacked(
            Snapshot(release, {}), ((s.key, s.variant) for s in planned.steps)
        )
        trees, messages, authors = [Snapshot(release, dict(stack.changes))], [], []
        for index, patch in enumerate(fix.series):
            if not (variant := stack.fitting(patch_stack.preferred(patch, release))):
                break
            stack.push((fix.name, index), variant)
            trees.append(Snapshot(release, dict(stack.changes)))
            messages.append(message_of(fix, variant))
            authors.append(author_of(fix, variant))
        else:
            return Port(tuple(trees), tuple(messages), tuple(authors))
    return None


def message_of(fix: Fix, variant: Variant) -> str:
    return commit_messages.with_trailer(variant.message or fix.summary or fix.name, fix.name)


def author_of(fix: Fix, variant: Variant | None = None) -> str:
    """A new fix of ours is the project's. One of a user's has no author until it is committed."""
    named = variant.author if variant else ""
    if fix.picked and named in ("", mailbox.AUTHOR):
        return mailbox.as_git_names(fix.picked.author)
    return named or ("" if fix.own else mailbox.AUTHOR)


def _foundations(fix: Fix, catalog: Catalog) -> Iterator[Sequence[Fix]]:
    """Its prerequisites; then what they may have been before someone changed `requires`."""
    required = [catalog.get(name) for name in fix.requires]
    yield required
    yield from ([f for f in required if f is not left_out] for left_out in required)
    yield from [[]] * (len(required) > 1)
    later = catalog.with_dependants([fix.name])
    near = (f for f in catalog.fixes if f not in later and f.paths & fix.paths)
    yield from ([*required, other] for other in near)


def merge(
    base: Snapshot, ours: Snapshot, theirs: Snapshot, *, deletions_win: bool = False
) -> MergedTree:
    """`ours` with the change from `base` to `theirs`, which may be of another release."""
    changes: dict[str, bytes | None] = {}
    conflicts = []
    for source, new in theirs.since(base).items():
        path = follow(source, base, ours)
        old, mine = base.read(source), ours.read(path)
        if mine in (old, new):
            changes[path], clean = new, True
        elif mine is None or new is None:
            diff = mailbox.format_patch("The change", {source: old}, {source: new})
            changes[path], clean = file_merges.marked(mine or b"", diff), False
        else:
            changes[path], clean = file_merges.merge(
                old or b"", mine, new, deletions_win=deletions_win
            )
        conflicts += [] if clean else [path]
    return MergedTree(ours.with_changes(changes), tuple(conflicts))


def follow(path: str, here: Snapshot, there: Snapshot) -> str:
    """Where a file of one tree is in the other. A new file goes where its folder went."""
    if here.release == there.release:
        return path
    content = here.read(path)
    if content is None:
        return _follow_folder(path, here, there)
    wanted = _telling_lines(content)

    def likeness(other: str) -> float:
        return len(wanted & _telling_lines(there.read(other) or b"")) / max(len(wanted), 1)

    if there.read(path) is not None and (not wanted or likeness(path) >= _SIMILAR):
        return path
    # What stays at the old place may be a stub that imports from the new one.
    own, theirs = here.paths, there.paths
    candidates = []
    for other in sorted(theirs):
        if _stem(other) == _stem(path):
            is_another_file = other != path and other in own
            share = likeness(other)
            if share >= _SIMILAR or (share and not is_another_file):
                candidates.append(other)
    if not candidates:  # it may have been renamed
        candidates = [other for other in sorted(theirs - own) if likeness(other) >= _SIMILAR]
    return max(candidates, key=likeness, default=path)


def _follow_folder(path: str, here: Snapshot, there: Snapshot) -> str:
    """The path in the folder that most of the file's first siblings went to."""
    folder = PurePosixPath(path).parent
    siblings = sorted(p for p in here.paths if PurePosixPath(p).parent == folder)
    moved = [PurePosixPath(follow(sibling, here, there)).parent for sibling in siblings[:9]]
    return str(max(moved, key=moved.count, default=folder) / PurePosixPath(path).name)


def _stem(path: str) -> str:
    """A file that moved keeps its name, give or take a `_`."""
    return PurePosixPath(path).name.lstrip("_")


def _telling_lines(content: bytes) -> set[bytes]:
    return {line for line in map(bytes.strip, split_lines(content)) if len(line) > 12}


@cache
def _tree_in(root: Path) -> RememberedTree:
    return RememberedTree(FolderTree(root))


@cache
def _listing(root: Path) -> frozenset[str]:
    return frozenset(path.relative_to(root).as_posix() for path in root.rglob("*.py"))
