"""The fixes that a branch holds, as changes that can be undone, and the order in which they can."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from torch_overlay.branches.removal import reversal, shares
from torch_overlay.branches.removal.reversal import Undone
from torch_overlay.patchset import commit_messages, fork_checks, released
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.commit_messages import Record
from torch_overlay.patchset.fixes import TRAILER, Fix
from torch_overlay.planning import detection, imports, patch_stack
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.trees import ChangedTree, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import ledger
from torch_overlay.targets.checkout.git_trees import WholeTree
from torch_overlay.targets.checkout.ledger import Delta, Holding, Ledger

Reasons = Mapping[str, str]  # why each fix is to come off, by its name
_FEW_LINES = 4


@dataclass(frozen=True, eq=False)
class Held:
    """One commit of ours, or one patch that is there without a commit of its own."""

    records: tuple[Record, ...]
    delta: Delta
    commit: str = ""
    is_whole: bool = True
    merged_in: Sequence[Tree] = ()
    is_adapted: bool = False  # by hand, in this commit
    doubtful: tuple[str, ...] = ()  # the files in which the fork has adapted the fix
    left: tuple[str, ...] = ()  # the files of its test that stay, as they have other lines
    refusal: str = ""  # why it cannot be undone without harm to the fork's work

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(record.fix for record in self.records))

    def undone(self, tree: Tree) -> Undone:
        return reversal.undo(self.delta, tree, self.merged_in)


class Inventory:
    def __init__(self, git: Git, head: str, catalog: Catalog) -> None:
        self.git, self.catalog, self.tree = git, catalog, WholeTree(git, head)
        self.held: list[Held] = []  # newest first
        self.stuck: set[str] = set()  # the fixes that `bare` still has, as they do not come off
        self.bare = ChangedTree(self.tree, {})
        found = ledger.read(git.folder, head)
        self._has_merges = _has_merges(git, found, head)
        seen: list[Holding] = []
        for holding in (each for each in found.holdings if each.delta.new):
            seen.append(holding)
            is_squash = holding.is_squash
            for held in self._in_squash(holding) if is_squash else [self._held_by(holding, found)]:
                self._add(held)
        unseen = _names([each for each in found.holdings if each not in seen])
        # Beside a commit of ours, the same lines are upstream's.
        loose = self._loose(_names(seen))
        ours = {held.names[0] for held in loose if not self._is_anothers(held, found)} | unseen
        for held in loose:
            if held.names[0] in ours:
                self._add(held)

    @property
    def names(self) -> list[str]:
        """Oldest first."""
        return list(dict.fromkeys(name for held in self.held[::-1] for name in held.names))

    def is_known(self, name: str) -> bool:
        """Not so a user's fix whose folder was not given."""
        return name in self.catalog.names or name in released.FIXES

    def removals(self, reasons: Reasons) -> list[tuple[Held, str]]:
        """What to undo, in order and with the reason, for those fixes to come off."""
        reasons = dict(reasons)
        while more := self._companions(reasons) or self._in_the_way(reasons):
            reasons |= more
        going = [held for held in self.held if held.names[0] in reasons]
        return [(held, _explained(held, reasons)) for held in going]

    def _held_by(self, holding: Holding, found: Ledger) -> Held:
        record = holding.records[0]
        # Only the fork writes the trailer without a revision on top of the fix.
        earlier = [] if record.revision else found.built_on(holding, record)
        if earlier:
            share = shares.of_follow_up(holding, earlier)
        else:
            share = shares.of_commit(holding, self.catalog)
        # The fork may change its own part of the commit as it likes.
        is_whole = found.holds_whole(holding, record, self.catalog, self.tree, share.delta)
        share = shares.without_edited_tests(share, self.tree)
        sides = self._merged_in(holding)
        return Held(
            holding.records,
            share.delta,
            holding.commit,
            is_whole,
            sides,
            share.is_adapted,
            share.doubtful,
            share.left,
            self._refusal(holding, share.strange),
        )

    def _in_squash(self, squash: Holding) -> list[Held]:
        """Its message says which fixes to look for. Only content says which lines are theirs."""
        records = [record for record in squash.records if self.is_known(record.fix)]
        exact = self._loose({*self.catalog.names} - {record.fix for record in records})
        found = {held.records[0][:2] for held in exact}
        parts = [replace(squash, records=(each,)) for each in records if each[:2] not in found]
        parts = [part for part in parts if shares.is_left(part, self.catalog, self.bare)]
        if parts and (whole := self._whole_squash(squash)):
            return [whole]
        exact = [self._with_test(held, squash) for held in exact]
        return [*exact, *(self._part(part, squash) for part in parts)]

    def _whole_squash(self, squash: Holding) -> Held | None:
        """All of its fixes at once, if their files have no other change."""
        if commit_messages.removals_in(squash.message):
            return None  # undoing it would bring those back
        if not all(map(self.is_known, _names([squash]))):
            return None
        share = shares.of_commit(squash, self.catalog)
        if share.strange:
            return None
        sides = self._merged_in(squash)
        return Held(squash.records, share.delta, squash.commit, merged_in=sides, left=share.left)

    def _with_test(self, held: Held, squash: Holding) -> Held:
        """Also the test that the squash added to a file of upstream's, if it comes off cleanly."""
        test, _ = shares.tests_of(replace(squash, records=held.records), self.catalog)
        if reversal.undo(test, self.bare).conflicts:
            return held
        old, new = {**held.delta.old, **test.old}, {**held.delta.new, **test.new}
        return replace(held, delta=Delta(old, new))

    def _part(self, part: Holding, squash: Holding) -> Held:
        """It has no commit: a removal that named the squash would disown the other fixes."""
        share = shares.of_commit(part, self.catalog)
        strange = share.strange
        if part.records[0].fix in dict(commit_messages.removals_in(squash.message)):
            strange = tuple(share.delta.new)  # the squash has only what changed in the fix
        refusal = self._refusal(squash, strange)
        is_adapted = share.is_adapted or bool(refusal)
        return Held(
            part.records, share.delta, is_adapted=is_adapted, left=share.left, refusal=refusal
        )

    def _refusal(self, holding: Holding, strange: Sequence[str]) -> str:
        if not strange:
            return ""
        text = (
            f"Commit {holding.commit[:10]} changes lines in {', '.join(strange)} "
            "that are in no known patch of the fix, and may be your own."
        )
        if unknown := sorted(name for name in _names([holding]) if not self.is_known(name)):
            text += f" It holds {', '.join(unknown)}: give that folder with --patches."
        return text

    def is_adapted(self, name: str) -> bool:
        return any(held.is_adapted for held in self.held if name in held.names)

    def _add(self, held: Held) -> None:
        undone = held.undone(self.bare)
        if not undone.changes and not undone.conflicts:
            return
        self.held.append(held)
        if undone.conflicts or held.refusal or not all(map(self.is_known, held.names)):
            self.stuck.update(held.names)
        else:
            self.bare = ChangedTree(self.tree, {**self.bare.changes, **undone.changes})

    def _merged_in(self, holding: Holding) -> list[Tree]:
        """The sides of later merges that never had this commit, nor another of its fix."""
        if not self._has_merges:
            return []
        since = f"{holding.commit}..{self.tree.commit}"
        rows = self.git.text("rev-list", "--ancestry-path", "--parents", since).splitlines()
        line = {holding.commit, *(row.split()[0] for row in rows)}
        sides: list[Tree] = []
        for tip in {parent for row in rows for parent in row.split()[1:]} - line:
            ours = f"--grep={TRAILER}: {holding.records[0].fix}$"
            if not self.git.text("rev-list", "-1", ours, f"{holding.commit}..{tip}", "--"):
                sides.append(WholeTree(self.git, tip))
        return sides

    def _loose(self, passed_over: set[str]) -> list[Held]:
        """Today's patches that came in a squash, or before a shallow clone's history begins."""
        stock, found = patch_stack.peel(self.bare, self.catalog)
        stack, loose = patch_stack.PatchStack(stock), []
        with suppress(Misfit):
            for (name, place), variant in found.items():
                old = {path: stack.read(path) for path in variant.paths}
                new = stack.push((name, place), variant)
                if name not in passed_over:
                    test = self._test_of(self.catalog.get(name), place)
                    record = Record(name, place, variant.revision)
                    change = Delta(old | dict.fromkeys(test), {**new, **test})
                    loose.append(Held((record,), change))
        return loose[::-1]

    def _is_anothers(self, held: Held, found: Ledger) -> bool:
        """Whether lines like a patch's came from upstream or the fork, and are not ours to undo."""
        change = held.delta.in_torch
        if held.delta.new.keys() - change.new.keys():
            return False  # our test is there too
        removal, head = found.taken_off.get(held.names[0]), self.tree.commit
        lines = [(len(line), line, path) for path in change.new for line in change.added(path)]
        if not lines:
            return bool(removal)
        _, line, path = max(lines)
        # Upstream's commits never descend from our removal, and the fork's own later ones do.
        span = ["--ancestry-path", f"{removal}..{head}"] if removal else [head]
        options = ("-1", "--no-merges", "--full-history", "--no-show-signature", "--format=%H %B")
        bringer = self.git.text("log", *options, f"-S{os.fsdecode(line)}", *span, "--", path)
        if "(cherry picked from commit " in bringer:
            return True
        return not bringer if removal else _is_commonplace(self.catalog.get(held.names[0]))

    def _test_of(self, fix: Fix, place: int) -> dict[str, bytes]:
        """The fix's test, where the branch has it as a file of its own."""
        alone = fork_checks.carried(fix, place, lambda path: None)
        return {path: text for path, text in alone.items() if self.tree.read(path) == text}

    def _companions(self, reasons: Reasons) -> dict[str, str]:
        """The fixes that cannot stay without those that go."""
        more = {}
        for held in self.held:
            going = [name for name in held.names if name in reasons]
            for name in (name for name in held.names if name not in reasons):
                needs = self.catalog.get(name).requires if name in self.catalog.names else ()
                if going:
                    more[name] = f"{name} is in one commit with {going[0]}."
                elif gone := [other for other in needs if other in reasons and other in self.names]:
                    more[name] = f"{name} is built on {gone[0]}, which has to come off."
        return more

    def _in_the_way(self, reasons: Reasons) -> dict[str, str]:
        """Later fixes that have written among the lines of one that goes, or use its imports."""
        tree: Tree = self.tree
        staying: list[Held] = []
        for held in self.held:
            if held.names[0] not in reasons:
                staying += [held] if all(map(self.is_known, held.names)) else []
                continue
            undone = held.undone(tree)
            if names := [name for other in _blockers(undone, staying) for name in other.names]:
                why = f"is written around the lines of {held.names[0]}, which has to come off."
                return {name: f"{name} {why}" for name in names}
            tree = ChangedTree(tree, undone.changes)
        return {}


def _blockers(undone: Undone, later: Sequence[Held]) -> Iterator[Held]:
    for path, lines in undone.conflicts.items():
        near = [held for held in later if path in held.delta.new]
        yield from [held for held in near if held.delta.added(path) & lines] or near
    for path, bindings in undone.still_used.items():
        for held in later:
            if imports.mentioned(bindings, b"\n".join(held.delta.added(path))):
                yield held


def _is_commonplace(fix: Fix) -> bool:
    """Whether anyone who mends the fault may write the very lines of our patch."""
    variants = [variant for patch in fix.series for variant in patch]
    if fix.own or any(map(detection.comments_of, variants)):
        return False
    sizes = [sum(len(hunk.added) for diff in v.diffs for hunk in diff.hunks) for v in variants]
    return max(sizes) <= _FEW_LINES


def _has_merges(git: Git, found: Ledger, head: str) -> bool:
    """Since the first commit of a fix."""
    if not found.holdings:
        return False
    return bool(
        git.text("rev-list", "-1", "--merges", f"{found.holdings[-1].commit}..{head}", "--")
    )


def _names(holdings: Sequence[Holding]) -> set[str]:
    return {record.fix for holding in holdings for record in holding.records}


def _explained(held: Held, reasons: Reasons) -> str:
    return " ".join(reasons[name] for name in held.names)
