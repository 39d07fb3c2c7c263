"""`pick` on one branch."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial

from torch_overlay.branches import entries, final_check, moves, three_way, undefined
from torch_overlay.branches.branch_work import BranchWork
from torch_overlay.branches.entries import Entries
from torch_overlay.branches.fix_commits import Committer
from torch_overlay.branches.outcomes import BranchOutcome
from torch_overlay.branches.pick import earlier_picks
from torch_overlay.branches.pick.changes import Change, Progress, about
from torch_overlay.branches.pick.earlier_commits import Search
from torch_overlay.branches.removal import orphans, reasons, removals
from torch_overlay.branches.removal.inventory import Inventory, Reasons
from torch_overlay.branches.scratches import Request, Scratch
from torch_overlay.branches.undefined import Lack
from torch_overlay.errors import ConflictError
from torch_overlay.patchset import commit_messages, fork_checks
from torch_overlay.planning.plan import State
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer, history, ledger
from torch_overlay.targets.checkout.git_trees import CommitTree, WholeTree, head_of
from torch_overlay.targets.checkout.ledger import Delta


@dataclass
class PickOutcome(BranchOutcome):
    changes: list[Change] = field(default_factory=list)
    put_back: list[str] = field(default_factory=list)  # fixes that had to make way for a while


class Pick(BranchWork[PickOutcome]):
    outcome_type = PickOutcome

    def _adopt(self, request: Request) -> None:
        super()._adopt(request)
        self.outcome.changes = [Change(**each) for each in request.changes]

    def _progress(self) -> Request:
        return replace(self.request, changes=list(map(asdict, self.outcome.changes)))

    def _start(self) -> None:
        if self.topic.diverged_tip():
            self.outcome.notes.append(self.topic.lag_note)
        self._work_from(self._first_commit)

    @cached_property
    def _first_commit(self) -> str:
        return self.topic.diverged_tip() or self.topic.start()

    def _carry_on(self, scratch: Scratch, git: Git) -> None:
        outcome = self.outcome
        for change in self._in_state(Progress.WAITING):
            if conflicts := self._pick(scratch, git, change):
                change.state = Progress.CONFLICT
                self._stop(scratch, conflicts)
                self._note_needs(change)
                if not self.topic.dry_run:
                    scratch.fill()
                return
        self._put_back(scratch, git)
        self._check_losses(git)
        self._note_broken_fixes(git)
        outcome.changed = [change.name for change in self._in_state(Progress.PICKED)]
        self._finish(git, outcome.put_back, {})

    def _pick(self, scratch: Scratch, git: Git, change: Change) -> list[str]:
        """Commit the change, unless the branch has it. Returns the files that stop it."""
        head = git.text("rev-parse", "HEAD")
        change.start, change.parent = change.start or head, ""
        standing = earlier_picks.standing_commit(self.repository, change.origin, head)
        if standing and earlier_picks.is_in_force(git, standing, change.origin, head):
            self._note_present(change, standing)
            return []
        theirs = entries.sides(git, f"{change.source}^", change.source)
        change.moved = moves.follow(git, f"{change.source}^", theirs[0], head)
        base, new = (_at(change.moved, side) for side in theirs)
        if conflicts := self._make_way(scratch, git, change, base, new):
            return conflicts
        head = change.parent = git.text("rev-parse", "HEAD")
        scratch.include(base)
        author = entries.authorship(*about(git, change.source, "%an%n%ae%n%aI").split("\n"))
        proposal = three_way.Proposal(base, new, self._message(git, change), author)
        conflicts = three_way.merge(git, proposal, self.request.strategy_options)
        if conflicts:
            search = self._search(git, change)
            change.needs = search.curing_conflicts(conflicts) if search else []
            return conflicts
        if not three_way.has_staged(git):
            self._note_empty(git, change, proposal)
        elif lacks := self._lacks(git, change):
            return self._hold(git, change, proposal, lacks)
        else:
            self._require_writable()
            committer.commit_or_reset(replace(git, variables=author), change.name, proposal.message)
            change.state, change.commit = Progress.PICKED, git.text("rev-parse", "HEAD")
        return []

    def _note_empty(self, git: Git, change: Change, proposal: three_way.Proposal) -> None:
        """The merge changed nothing: the branch has the change, or an option has dropped it."""
        change.state = Progress.PRESENT
        if not self.request.strategy_options:
            return
        if three_way.merge(git, proposal) or three_way.has_staged(git):
            git.run("reset", "-q", "--hard")
            self._drop(git, change)
            self.outcome.notes.append(f"{change.name} is skipped: -X left nothing of it")

    def _check_losses(self, git: Git) -> None:
        """What the branch is left without, now that our backports have given way."""
        picked = self._in_state(Progress.PICKED)
        messages = "\n".join(about(git, change.source, "%B") for change in picked)
        reverted = tuple(commit_messages.reverted_in(messages))
        replacing = [change for change in picked if change.replaces]
        for change in replacing:
            if change.origin.startswith(reverted):
                self.outcome.notes.append(
                    f"{change.name} replaced {', '.join(change.replaces)} and was then reverted, "
                    "so the branch has neither. `backport` puts ours back"
                )
        if replacing:
            way_out = "No branch was changed. Mend that code first: upstream's version lacks it."
            orphans.require_none(git, self._first_commit, way_out)

    def _note_broken_fixes(self, git: Git) -> None:
        if self._in_state(Progress.PICKED):
            before, after = (CommitTree(git, c) for c in (self._first_commit, head_of(git).commit))
            removed = history.removals_in(git, *self._unpublished())
            self.outcome.notes += final_check.broken(before, after, self.catalog, removed)

    def _make_way(
        self, scratch: Scratch, git: Git, change: Change, base: Entries, new: Entries
    ) -> list[str]:
        """Take off our backports of the change. Returns the files in conflict."""
        message = about(git, change.source, "%B")
        named = reasons.backports_of(self.catalog.fixes, change.origin, message)
        if not named and self._paths_with_fixes.isdisjoint(new):
            return []
        sides = ({p: entries.content(git, e) for p, e in side.items()} for side in (base, new))
        choose = partial(reasons.for_pick, named=named, change=Delta(*sides), name=change.name)

        def recorded(inventory: Inventory) -> Reasons:
            if found := choose(inventory):
                self._require_writable()
            change.replaces += [name for name in found if name not in change.replaces]
            return found

        notes = self.outcome.notes
        return removals.take_off(scratch, git, self.catalog, recorded, self.branch.short, notes)

    @cached_property
    def _paths_with_fixes(self) -> set[str]:
        holdings = ledger.read(self.repository.root, self._first_commit).holdings
        return {path for holding in holdings for path in holding.delta.in_torch.new}

    def _put_back(self, scratch: Scratch, git: Git) -> None:
        """The fixes that came off only because they were built on a backport, or beside it."""
        replaced = {name for change in self.outcome.changes for name in change.replaces}
        removed = history.removals_in(git, *self._unpublished()) if replaced else []
        fixes = [f for f in self.catalog.fixes if f.name in removed and f.name not in replaced]
        if not fixes:
            return
        head = head_of(git)
        planned = history.plan_for(CommitTree(git, head.commit), self.catalog, fixes)
        unfit = [
            status.fix.name
            for status in planned.statuses
            if status.is_wanting
            and (status.state is not State.NEEDED or status.outdated or status.fix.name in replaced)
        ]
        left_off = {fix.name for fix in self.catalog.with_dependants(unfit)}
        fitting = [fix for fix in fixes if fix.name not in left_off]
        steps = Committer(git, self.branch, self._had_tests(git))
        for step in history.plan_for(CommitTree(git, head.commit), self.catalog, fitting).steps:
            scratch.include([*step.after, *fork_checks.carried(step.fix, step.index, head.read)])
            steps.commit_step(step)
        self.outcome.put_back = history.fixes_in(git, f"{head.commit}..HEAD")[::-1]
        if missing := ", ".join(fix.name for fix in fixes if fix.name in left_off):
            self.outcome.notes.append(
                f"left off, as they do not fit upstream's code: {missing}. `backport` merges them"
            )

    def _had_tests(self, git: Git) -> bool:
        """Whether the fixes that came off had been committed with their tests."""
        removing = f"--grep=^{commit_messages.REMOVAL_TRAILER}:"
        return bool(git.text("rev-list", "-1", removing, *self._unpublished(), "--", "test"))

    def _lacks(self, git: Git, change: Change) -> list[Lack]:
        """What the staged change needs and the branch has not, though its own history had."""
        is_whole = self._search(git, change) is not None
        origin = WholeTree(git, change.origin) if is_whole else None
        return undefined.lacks(git, change.parent, change.source, origin, change.moved)

    def _hold(
        self, git: Git, change: Change, proposal: three_way.Proposal, lacks: list[Lack]
    ) -> list[str]:
        """Stop as at a conflict, since torch would not run."""
        three_way.leave_in_progress(git, proposal)
        search = self._search(git, change)
        change.needs = search.supplying(lacks) if search else []
        self.outcome.notes += [lack.text for lack in lacks]
        return sorted({lack.path for lack in lacks})

    def _search(self, git: Git, change: Change) -> Search | None:
        """None for a patch file whose commit this repository lacks."""
        mainline = self.request.mainline or 1
        parent = change.origin and self.repository.commit_of(f"{change.origin}^{mainline}")
        return Search(git, change.parent, change.origin, parent, change.moved) if parent else None

    def _note_needs(self, change: Change) -> None:
        if change.needs:
            listed = [about(self.repository.git, commit, "  %H %s") for commit in change.needs]
            opening = f"{change.name} is built on commits that the branch lacks. Pick these first:"
            self.outcome.notes += [opening, *listed]

    def _note_present(self, change: Change, standing: str) -> None:
        is_on_topic = not self.repository.contains(self.branch.commit, standing)
        change.state, change.commit = Progress.PRESENT, standing * is_on_topic

    def _conclude(self, git: Git) -> None:
        for change in self._in_state(Progress.CONFLICT):
            pending = three_way.stopped_at(git)
            is_making_way = not change.parent
            if pending and not is_making_way and (lacks := self._lacks(git, change)):
                raise ConflictError(
                    f"the resolution in {git.folder} would not run",
                    *(lack.text for lack in lacks),
                    "Nothing was committed. Mend that, then run `pick --continue` again.",
                )
            three_way.conclude(git, change.parent or "HEAD", "pick")
            head = git.text("rev-parse", "HEAD")
            if is_making_way:
                change.state = Progress.WAITING
            elif head == change.parent:  # the user ran `git cherry-pick --skip` there
                self._drop(git, change)
            else:
                change.state, change.commit, change.needs = Progress.PICKED, head, []

    def _skip(self, git: Git) -> None:
        for change in self._in_state(Progress.CONFLICT):
            three_way.give_up(git)
            self._drop(git, change)

    def _drop(self, git: Git, change: Change) -> None:
        if change.replaces:  # our backports stay after all
            git.run("reset", "-q", "--hard", change.start)
        change.state, change.replaces = Progress.SKIPPED, []

    def _forget_commits(self) -> None:
        for change in self._in_state(Progress.PICKED):
            change.state, change.commit, change.replaces = Progress.WAITING, "", []

    def _in_state(self, state: Progress) -> list[Change]:
        return [change for change in self.outcome.changes if change.state is state]

    def _message(self, git: Git, change: Change) -> str:
        message = about(git, change.source, "%B").strip()
        if change.origin:
            message = _with_trailer(message, f"(cherry picked from commit {change.origin})")
        if self.request.signoff:
            self._require_writable()
            identity = git.text("var", "GIT_COMMITTER_IDENT").rpartition(">")[0]
            message = _with_trailer(message, f"Signed-off-by: {identity}>")
        return f"{message}\n"


def _at(moved: Mapping[str, str], side: Entries) -> Entries:
    return {moved.get(path, path): entry for path, entry in side.items()}


def _with_trailer(message: str, line: str) -> str:
    """As `git cherry-pick` has it: among the trailers, or else in a paragraph of its own."""
    if message.endswith(f"\n{line}"):
        return message
    _, is_body, last = message.rpartition("\n\n")
    trailer = r"[\w-]+: .*|\(cherry picked from commit \w+\)"
    has_trailers = is_body and all(re.fullmatch(trailer, each) for each in last.splitlines())
    gap = "\n" if has_trailers else "\n\n"
    return f"{message}{gap}{line}"
