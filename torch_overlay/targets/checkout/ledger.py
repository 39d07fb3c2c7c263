"""Which commits of a branch hold fixes, as their messages say, and what is left of each."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from torch_overlay.patchset import commit_messages, mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.commit_messages import REMOVAL_TRAILER, REVERTS, Record
from torch_overlay.patchset.diffs import Edit, FileDiff, Hunk, is_torch_path
from torch_overlay.patchset.fixes import TRAILER, Variant
from torch_overlay.planning import (
    code,
    detection,
    file_patcher,
    imports,
    kept_lines,
    other_releases,
    patch_stack,
    statements,
)
from torch_overlay.planning.trees import Changes, Tree, version_of
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import blobs, dropped_edits, edit_places
from torch_overlay.targets.checkout.git_trees import WholeTree

_ABSENT, _SUBMODULE = "000000", "160000"  # as git gives the mode of a file


@dataclass(frozen=True)
class Delta:
    """Some files before and after a change."""

    old: Changes
    new: Changes

    @cached_property
    def in_torch(self) -> "Delta":
        return self.within(filter(is_torch_path, self.new))

    def within(self, wanted: Iterable[str]) -> "Delta":
        paths = sorted(self.new.keys() & set(wanted))
        return Delta({p: self.old[p] for p in paths}, {p: self.new[p] for p in paths})

    def added(self, path: str) -> set[bytes]:
        return lines_of(self.new.get(path)) - lines_of(self.old.get(path))

    def removed(self, path: str) -> set[bytes]:
        return lines_of(self.old.get(path)) - lines_of(self.new.get(path))

    def mostly_stands(self, tree: Tree) -> bool:
        """Whether most of it is still there. Content sees every kind of revert."""
        kept = total = 0
        for path in self.new:
            now, added, removed = lines_of(tree.read(path)), self.added(path), self.removed(path)
            kept += len(added & now) + len(removed - now)
            total += len(added) + len(removed)
        return 2 * kept > total

    def is_whole(self, tree: Tree, later: Sequence["Successor"] = ()) -> bool:
        """Whether each edit is still there, but for those that a later change has rewritten."""
        for diff in mailbox.compare(self.old, self.new):
            now, then = tree.read(diff.path), self.new[diff.path]
            if (now is None) != (then is None):
                return False
            changes = [each.delta for each in later if each.may_change(diff.path)]
            for edit in _lost_edits(diff, then or b"", now or b"", changes):
                if not _stands_rewritten(diff.path, edit, then or b"", now or b"", later):
                    return False
        return True

    def dropped_of(self, variant: Variant, tree: Tree, *, is_mixed: bool) -> set[tuple[str, Edit]]:
        """That patch's edits which the change has nothing for, and which the tree still lacks."""
        dropped: set[tuple[str, Edit]] = set()
        for diff in (diff for diff in variant.diffs if not diff.creates):
            now = tree.read(diff.path)
            old, new = self.old.get(diff.path, now), self.new.get(diff.path, now)
            texts = [file_patcher.plain(text or b"") for text in (old, new, now)]
            for edit in dropped_edits.find(diff, *texts, is_mixed=is_mixed):
                dropped.add((diff.path, edit))
        return dropped

    def rewritten(self, path: str) -> set[statements.Meaning]:
        """The statements that it changes, or puts under others."""
        old, new = (file_patcher.plain(side.get(path) or b"") for side in (self.old, self.new))
        return statements.all_lost(old, new)

    def reaches(self, path: str, edit: Edit) -> bool:
        """Whether this change was made among the lines of that earlier edit."""
        if path not in self.new:
            return False
        before, after = self.old[path] or b"", self.new[path] or b""
        is_broken_up = before.count(edit.new) > after.count(edit.new)
        return is_broken_up or bool(self.removed(path) & lines_of(edit.new))


@dataclass(frozen=True)
class Successor:
    """A later commit of some fix, which may have rewritten an earlier commit's lines."""

    delta: Delta
    # A rebase or a squash may have put any loss into it. Then only these patches explain one.
    patches: Sequence[Variant] | None = None

    def may_change(self, path: str) -> bool:
        return self.patches is None or any(path in patch.paths for patch in self.patches)

    def excuses(self, path: str, edit: Edit, now: bytes) -> bool:
        if not self.may_change(path) or not self.delta.reaches(path, edit):
            return False
        return self.patches is None or detection.is_rewritten(edit, now, self.patches)


@dataclass(frozen=True)
class Holding:
    """A commit that holds patches of fixes, and that no later commit says it undoes."""

    folder: Path  # of the repository
    commit: str
    message: str
    records: tuple[Record, ...]
    is_squash: bool  # of several commits, so that it may hold anything

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def delta(self) -> Delta:
        return delta_of(self.folder, self.commit)

    @cached_property
    def is_as_recorded(self) -> bool:
        return self.records_exactly(self.delta.in_torch)

    def records_exactly(self, change: Delta) -> bool:
        """Whether that change is the one patch that its trailer names."""
        made = Variant("", b"", mailbox.compare(change.old, change.new))
        return [record.revision for record in self.records] == [made.revision]

    def after(self, earlier: "Holding", catalog: Catalog) -> Successor:
        is_same_fix = {r.fix for r in self.records} & {r.fix for r in earlier.records}
        if is_same_fix or self.is_as_recorded:
            return Successor(self.delta)
        return Successor(self.delta, [v for r in self.records for v in _variants(r, catalog)])


@dataclass(frozen=True)
class Ledger:
    holdings: tuple[Holding, ...]  # newest first
    taken_off: Mapping[str, str]  # for each fix that came off, the last commit that took it off

    def is_whole(
        self, holding: Holding, catalog: Catalog, tree: Tree, share: Delta | None = None
    ) -> bool:
        """Whether the commit's change stands, or else that share of it."""
        newer = self.holdings[: self.holdings.index(holding)]
        later = [each.after(holding, catalog) for each in newer]
        changes = filter(None, (holding.delta, share))
        return any(change.in_torch.is_whole(tree, later) for change in changes)

    def holds_whole(
        self,
        holding: Holding,
        record: Record,
        catalog: Catalog,
        tree: Tree,
        share: Delta | None = None,
    ) -> bool:
        """Whether the commit has all of that patch, and the tree all of the commit."""
        is_whole = self.is_whole(holding, catalog, tree, share)
        return is_whole and not self._is_partial(holding, record, catalog, tree)

    def _is_partial(self, holding: Holding, record: Record, catalog: Catalog, tree: Tree) -> bool:
        """Whether the commit has lost a hunk, as in a rebase that took the other side.

        The user may have adapted the patch, at our own conflict or in a follow-up. Then an edit
        is lost if none of those commits adds anything at its place, or the place is as it was.
        """
        of_patch = [h for h in self.holdings if any(r[:2] == record[:2] for r in h.records)]
        is_resolved = commit_messages.was_resolved(holding.message, record.fix)
        earlier = self.built_on(of_patch[0], record)
        if (is_resolved or earlier) and _has_gap(record, catalog, tree):
            return True
        commits = [of_patch[0], *earlier] if earlier else [holding]
        # A follow-up's trailer names no revision.
        first = next(each for each in commits[-1].records if each[:2] == record[:2])
        meant = _most_at_home(_meant(first, catalog), tree)
        return bool(meant) and all(_all_drop_an_edit(commits, record.fix, v, tree) for v in meant)

    def built_on(self, holding: Holding, record: Record) -> list[Holding]:
        """The earlier commits of the same patch, which this one adapts rather than replaces."""
        earlier = []
        for other in self.holdings[self.holdings.index(holding) + 1 :]:
            is_same = any(each[:2] == record[:2] for each in other.records)
            if is_same and other.delta.in_torch.new and not _replaces(holding, record, other):
                earlier.append(other)
        return earlier


def _has_gap(record: Record, catalog: Catalog, tree: Tree) -> bool:
    """Whether some place of the patch is as it was before. Other releases' places say nothing."""
    meant = patch_stack.preferred(tuple(_meant(record, catalog)), version_of(tree))
    nearest = max(meant, key=partial(patch_stack.resemblance, tree), default=None)
    return nearest is not None and detection.has_gap(tree, nearest)


def is_for_another_release(record: Record, catalog: Catalog, tree: Tree) -> bool:
    """Whether the tree needs another variant than the recorded one, as after a rebase."""
    variants = _variants(record, catalog)
    held = [each for each in variants if each.revision == record.revision]
    if not record.revision:
        held = [each for each in variants if detection.has_lines_of(tree, each)]
    return bool(held) and all(other_releases.meant_instead(tree, each, variants) for each in held)


def _all_drop_an_edit(commits: Sequence[Holding], fix: str, variant: Variant, tree: Tree) -> bool:
    dropped = []
    for each in commits:
        is_mixed = each.is_squash and not commit_messages.was_resolved(each.message, fix)
        dropped.append(each.delta.dropped_of(variant, tree, is_mixed=is_mixed))
    return bool(set.intersection(*dropped))


def _most_at_home(variants: Sequence[Variant], tree: Tree) -> list[Variant]:
    """One for another release's functions would miss nothing here, and so must not vouch."""
    counts = []
    for variant in variants:
        texts = ((diff, file_patcher.plain(tree.read(diff.path) or b"")) for diff in variant.diffs)
        counts.append(sum(dropped_edits.count_homeless(diff, text) for diff, text in texts))
    return [each for each, count in zip(variants, counts, strict=True) if count == min(counts)]


def _variants(record: Record, catalog: Catalog) -> Sequence[Variant]:
    series = catalog.get(record.fix).series if record.fix in catalog.names else ()
    return series[record.place] if record.place < len(series) else ()


def _meant(record: Record, catalog: Catalog) -> list[Variant]:
    return [each for each in _variants(record, catalog) if record.revision in ("", each.revision)]


def _replaces(holding: Holding, record: Record, earlier: Holding) -> bool:
    """Whether it puts the patch on anew, after the earlier commit was undone without a word."""
    parent = WholeTree(Git(holding.folder), f"{holding.commit}^")
    change = earlier.delta.in_torch
    if all(parent.read(path) == text for path, text in change.old.items()):
        return change.new.keys() <= holding.delta.new.keys() or bool(record.revision)
    return bool(record.revision) and not change.mostly_stands(parent)


@lru_cache(maxsize=8)
def read(folder: Path, head: str) -> Ledger:
    """`head` is a commit's id."""
    messages = dict(_messages(Git(folder), head))
    holdings: list[Holding] = []
    reverted: list[str] = []  # ids, perhaps abbreviated
    taken_off: dict[str, str] = {}
    gone: set[str] = set()  # taken off by a commit that names no id of this history
    newer: dict[str, int] = {}  # for each commit that we undid, how many holdings came after that
    for commit, message in messages.items():
        records = commit_messages.records_in(message)
        if commit in newer:  # its follow-ups have nothing left to adapt
            follow_up = tuple(record._replace(revision="") for record in records)
            count = newer[commit]
            holdings[count:] = [each for each in holdings[count:] if each.records != follow_up]
        if commit.startswith(tuple(reverted)):
            continue
        if standing := tuple(record for record in records if record.fix not in gone):
            holdings.append(Holding(folder, commit, message, standing, _is_squash(message)))
        reverted += commit_messages.reverted_in(message)
        for brought in commit_messages.reverted_merges_in(message):
            # After a rebase, the clone may no longer have that merge.
            reverted += Git(folder).attempt("rev-list", brought, "--").stdout.decode().split()
        for name, undone in commit_messages.removals_in(message):
            taken_off.setdefault(name, commit)
            newer[undone] = len(holdings)
            if undone not in messages:  # as after a rebase
                gone.add(name)
    return Ledger(tuple(holdings), taken_off)


@lru_cache(maxsize=512)
def delta_of(folder: Path, commit: str) -> Delta:
    """The files that a commit changed. None are known without its parent."""
    done = Git(folder).attempt("diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", commit)
    words = done.stdout.decode(errors="surrogateescape").split("\0")
    old_ids, new_ids = {}, {}
    for about, path in zip(words[::2], words[1::2], strict=False):
        old_mode, new_mode, old_id, new_id, _ = about.lstrip(":").split()
        if _SUBMODULE not in (old_mode, new_mode):
            old_ids[path] = "" if old_mode == _ABSENT else old_id
            new_ids[path] = "" if new_mode == _ABSENT else new_id
    blobs.read_ahead(folder, filter(None, [*old_ids.values(), *new_ids.values()]))
    return Delta(_contents(folder, old_ids), _contents(folder, new_ids))


def _contents(folder: Path, ids: Mapping[str, str]) -> Changes:
    return {path: blobs.read(folder, name) if name else None for path, name in ids.items()}


@lru_cache(maxsize=256)
def lines_of(content: bytes | None) -> set[bytes]:
    return set(filter(bytes.strip, (content or b"").splitlines()))


def _messages(git: Git, head: str) -> Iterator[tuple[str, str]]:
    """Newest first, of the commits that put a fix on or undo anything."""
    options = ("-z", "--no-show-signature", "--no-merges", "--topo-order", "--format=%H%n%B", "-F")
    patterns = (f"--grep={text}" for text in (f"{TRAILER}:", f"{REMOVAL_TRAILER}:", REVERTS))
    for entry in git.fields("log", *options, *patterns, head, "--"):
        commit, _, message = entry.partition("\n")
        yield commit, message


def _is_squash(message: str) -> bool:
    """Git and GitHub list the commits of a squash. A commit of ours has one patch and no more."""
    listed = len(re.findall(r"^commit [0-9a-f]{40}", message, re.M))
    if not listed and re.match(r".*\n\n\* ", message):
        listed = message.count("\n\n* ")
    has_several = len(commit_messages.records_in(message)) > 1
    return listed > 1 or has_several or bool(commit_messages.removals_in(message))


def _lost_edits(diff: FileDiff, then: bytes, now: bytes, later: Sequence[Delta]) -> Iterator[Edit]:
    if then == now:
        return
    then, now = file_patcher.plain(then), file_patcher.plain(now)
    for hunk in diff.hunks:
        for edit, undoing in zip(hunk.edits, hunk.reversed.edits, strict=True):
            is_placed = imports.of_edit(edit) or edit_places.is_in_place(hunk, undoing, then, now)
            is_back = kept_lines.are_in(now, hunk, edit, then)
            if not is_placed or is_back or not is_kept(edit, then, now):
                yield edit
            elif diff.path.endswith(".py"):
                lost = statements.lost(then, now, _new_lines(hunk, undoing))
                if lost and lost.difference(*(each.rewritten(diff.path) for each in later)):
                    yield edit


def _stands_rewritten(
    path: str, edit: Edit, then: bytes, now: bytes, later: Sequence[Successor]
) -> bool:
    """Whether later commits of fixes account for all that the edit has lost. Newest first."""
    excusing = [each for each in later if each.excuses(path, edit, now)]
    rewrites = []
    for each in reversed(later):
        if path in each.delta.new and (each.patches is None or each in excusing):
            rewrites.append((each.delta.old[path] or b"", each.delta.new[path] or b""))
    return bool(excusing) and edit_places.is_as_rewritten(edit, then, rewrites, now)


def _new_lines(hunk: Hunk, undoing: Edit) -> range:
    start = hunk.new_start - 1 + len(undoing.above)
    return range(start, start + undoing.old.count(b"\n"))


_squeezed = lru_cache(maxsize=128)(code.squeezed)


def is_kept(edit: Edit, then: bytes, now: bytes) -> bool:
    """Comments, layout and the order of imports may have changed."""
    if meaning := imports.of_edit(edit):
        return meaning.added & imports.bindings_in(then) <= imports.bindings_in(now)
    if kept_lines.fill_a_gap(edit, then, now):
        return False
    then, now = _squeezed(then), _squeezed(now)
    if new := code.squeezed(edit.new):
        return now.count(new) >= then.count(new)
    old = code.squeezed(edit.old)
    return not old or now.count(old) <= then.count(old)
