"""`backport` on one branch: takes off the fixes that are to go, then commits the missing ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch_overlay.branches import rewinding, three_way
from torch_overlay.branches.branch_work import BranchWork
from torch_overlay.branches.fix_commits import Committer
from torch_overlay.branches.outcomes import BranchOutcome, BranchResult
from torch_overlay.branches.removal import orphans, reasons, removals
from torch_overlay.branches.removal.inventory import Inventory, Reasons
from torch_overlay.branches.scratches import Scratch
from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import commit_messages, fork_checks
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning.patch_stack import Key
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import history
from torch_overlay.targets.checkout.git_trees import CommitTree, head_of

_MERGED = "merged three-way"
_THERE = "the branch already has the same change"


class Backport(BranchWork[BranchOutcome]):
    outcome_type = BranchOutcome
    _planned: tuple[str, Plan] | None = None  # the last plan, and what it was made of

    @property
    def _chosen(self) -> Sequence[Fix]:
        return [self.catalog.get(name) for name in self.request.fixes]

    def _start(self) -> None:
        outcome = self.outcome
        outcome.commit = self.topic.start()
        is_wanted = self._has_work(outcome.commit)
        if is_wanted and (tip := self.topic.diverged_tip()):
            if self.request.takes_off:  # on the old tip, that would not reach the branch's fixes
                raise OverlayError(self.topic.lag_note, "Nothing was changed. Or use --topic.")
            outcome.commit, is_wanted = tip, self._has_work(tip)
            outcome.notes.append(self.topic.lag_note)
        if is_wanted:
            self._require_writable()
            self._work_from(outcome.commit)

    def _has_work(self, commit: str) -> bool:
        planned = self._plan(commit)
        self._note_states(planned)
        git = self.repository.git
        if self.request.takes_off and self._reasons(Inventory(git, commit, self.catalog)):
            return True
        self._refuse_outdated(planned)
        return any(status.state in (State.NEEDED, State.CONFLICT) for status in planned.statuses)

    def _reasons(self, inventory: Inventory) -> Reasons:
        if self.request.merging:
            name, commit = self.request.merging
            return reasons.before_merge(inventory, commit, name)
        return reasons.for_refresh(inventory, self._chosen, tests=self.request.tests)

    def _carry_on(self, scratch: Scratch, git: Git) -> None:
        request = self.request
        if request.takes_off:
            branch, notes = self.branch.short, self.outcome.notes
            if conflicts := removals.take_off(
                scratch, git, self.catalog, self._reasons, branch, notes, request.skipped
            ):
                self._stop(scratch, conflicts)
                return
            self.request = replace(request, takes_off=False)
            self._spare_skipped(git)
        vouched: dict[Key, str] = {}  # patches that merged to nothing, and so have no commit
        self._put_on(scratch, git, vouched)
        if self.outcome.result is not BranchResult.CONFLICT or self.topic.dry_run:
            self._check_names(git)
            self._finish(git, self._added(git), vouched)

    def _spare_skipped(self, git: Git) -> None:
        """No patch goes on top of a fix that was left as it is, unless that fix is in order."""
        if skipped := self.request.skipped:
            statuses = self._plan(git.text("rev-parse", "HEAD")).statuses
            wanting = [status.fix.name for status in statuses if status.is_wanting]
            self._go_without([name for name in wanting if name in skipped])

    def _check_names(self, git: Git) -> None:
        if not history.removals_in(git, *self._unpublished()):
            return
        name, commit = self.request.merging or ("", "")
        way_out = "Nothing was changed. Mend that code first"
        way_out += f": {name} does not bring it back." if name else ", or keep the fix with --fix."
        for use in orphans.require_none(git, self.branch.commit, way_out, commit):
            self.outcome.notes.append(f"{use}: the merge of {name} brings it back")

    def _put_on(self, scratch: Scratch, git: Git, vouched: dict[Key, str]) -> None:
        """Commit what the plan holds, and plan again after each merge."""
        outcome, committer = self.outcome, Committer(git, self.branch, self.request.tests)
        planned = self._plan(git.text("rev-parse", "HEAD"))
        self._note_states(planned)
        self._refuse_outdated(planned)
        scratch.include(self._paths(git))
        failed: set[str] = set()
        waiting = list(outcome.statuses)
        while waiting:
            name = waiting.pop(0)
            status = next(status for status in planned.statuses if status.fix.name == name)
            if outcome.statuses[name].detail != _MERGED:
                outcome.statuses[name] = status
            if blocking := failed.intersection(status.fix.requires):
                failed.add(name)
                outcome.statuses[name] = replace(status, detail=f"waits for {min(blocking)}")
                continue
            for step in (s for s in (*planned.steps, *planned.held_back) if s.fix.name == name):
                committer.commit_step(step)
                self._note_commit(name)
            if status.state is not State.CONFLICT or status.outdated:
                continue
            if not (conflicts := self._merge(committer, status, vouched)):
                planned = self._plan(git.text("rev-parse", "HEAD"), vouched)
                if len(status.variants) < len(status.fix.series):
                    waiting.insert(0, name)
                else:
                    _require_mended(planned, name)
                continue
            outcome.statuses[name] = status
            self._stop(scratch, sorted({*outcome.conflicts, *conflicts}))
            if not self.topic.dry_run:
                return
            failed.add(name)
            git.run("reset", "-q", "--hard")

    def _merge(self, committer: Committer, status: Status, vouched: dict[Key, str]) -> list[str]:
        """Merge the patch that does not fit. Returns the files in conflict."""
        fix, index, statuses = status.fix, len(status.variants) - 1, self.outcome.statuses
        if not status.variants:
            raise ConflictError(f"{fix.name} has no patch file", "Leave it out with --exclude.")
        variant = status.variants[index]
        if conflicts := committer.merge(self.catalog, fix, index, variant):
            return conflicts
        if three_way.has_staged(committer.git):
            remark = "The branch had changed near the patch, and git merged the two."
            committer.commit_staged(fix, index, variant, remark)
            statuses[fix.name] = replace(statuses[fix.name], detail=_MERGED)
            self._note_commit(fix.name)
        elif fix.name not in self.outcome.changed:
            statuses[fix.name] = replace(status, state=State.APPLIED, detail=_THERE)
        vouched[fix.name, index] = statuses[fix.name].detail
        return []

    def _conclude(self, git: Git) -> None:
        # While fixes come off, the names that they brought are missed for a while.
        three_way.conclude(
            git, "HEAD" if self.request.takes_off else self.branch.commit, "backport"
        )

    def _skip(self, git: Git) -> None:
        """Go on without the fix that is in conflict, and without those that require it.

        A fix that was coming off stays as it was, and so does what it is built on.
        """
        message = three_way.give_up(git)
        if staying := [name for name, _ in commit_messages.removals_in(message)]:
            self._keep(git, staying)
            return
        names = [name for name, _ in commit_messages.patches_in(message)]

        def is_of_its_series(text: str) -> bool:
            return any(name in names for name, _ in commit_messages.patches_in(text))

        self.outcome.notes += rewinding.drop(git, self._unpublished(), is_of_its_series)
        self._go_without(names)
        self.outcome.changed = self._added(git)

    def _keep(self, git: Git, names: Sequence[str]) -> None:
        """Undo each removal so far that would not have been made with those fixes staying."""
        made = git.text("rev-list", *self._unpublished()).split()
        start = git.text("rev-parse", f"{made[-1]}^" if made else "HEAD")
        inventory, skipped = Inventory(git, start, self.catalog), self.request.skipped

        def going(kept: Sequence[str]) -> set[str]:
            pairs = removals.going(inventory, self._reasons, kept)
            return {name for held, _ in pairs for name in held.names}

        spared = removals.staying_with(inventory, names) & going(skipped)
        self._add_skipped([*names, *sorted(spared)])
        still_going = going(self.request.skipped)

        def is_needless(text: str) -> bool:
            return any(name not in still_going for name, _ in commit_messages.removals_in(text))

        self.outcome.notes += rewinding.drop(git, self._unpublished(), is_needless)

    def _go_without(self, names: Sequence[str]) -> None:
        chosen = [fix.name for fix in self.catalog.with_prerequisites(self._chosen)]
        gone = [fix.name for fix in self.catalog.with_dependants(names) if fix.name in chosen]
        rest = [each for each in chosen if each not in gone]
        self.request = replace(self.request, fixes=rest)
        self._add_skipped(gone)

    def _add_skipped(self, names: Sequence[str]) -> None:
        skipped = list(dict.fromkeys([*self.request.skipped, *names]))
        self._adopt(replace(self.request, skipped=skipped))

    def _describe_stop(self, scratch: Scratch) -> Git:
        git = super()._describe_stop(scratch)
        self.outcome.changed = self._added(git)
        self._note_states(self._plan(git.text("rev-parse", "HEAD")))
        return git

    def _forget_commits(self) -> None:
        statuses = self.outcome.statuses
        for name in self.outcome.changed:
            statuses[name] = replace(statuses[name], state=State.NEEDED)

    def _plan(self, commit: str, vouched: Mapping[Key, str] | None = None) -> Plan:
        key = f"{commit} {self.request.fixes} {vouched}"
        if not self._planned or self._planned[0] != key:
            tree = CommitTree(self.repository.git, commit)
            self._planned = key, history.plan_for(tree, self.catalog, self._chosen, vouched)
        return self._planned[1]

    def _paths(self, git: Git) -> list[str]:
        fixes = self.catalog.with_prerequisites(self._chosen)
        paths = {path for fix in fixes for path in fix.paths}
        head = head_of(git)
        for fix in fixes if self.request.tests else ():
            paths.update(fork_checks.carried(fix, len(fix.series) - 1, head.read))
        return sorted(paths)

    def _refuse_outdated(self, planned: Plan) -> None:
        if not self.request.merging:  # which adds nothing
            outdated = [s for s in planned.outdated if s.fix.name not in self.request.skipped]
            history.refuse_outdated(outdated, self.outcome.version)

    def _note_states(self, planned: Plan) -> None:
        self.outcome.statuses = {status.fix.name: status for status in planned.statuses}

    def _note_commit(self, name: str) -> None:
        outcome, status = self.outcome, self.outcome.statuses[name]
        state = State.NEEDED if self.topic.dry_run else State.APPLIED
        detail = _MERGED if status.detail == _MERGED else ""
        outcome.statuses[name] = replace(status, state=state, detail=detail)
        outcome.changed += [] if name in outcome.changed else [name]

    def _added(self, git: Git) -> list[str]:
        return history.fixes_in(git, *self._unpublished())


def _require_mended(planned: Plan, name: str) -> None:
    """Git may merge a patch cleanly into a branch on which its lines cannot run."""
    status = next(status for status in planned.statuses if status.fix.name == name)
    if status.state is State.CONFLICT:
        raise ConflictError(
            f"{name} would not work on this branch",
            status.detail,
            "Nothing was changed. Mend the branch first, or leave the fix out with --exclude.",
        )
