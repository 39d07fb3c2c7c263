"""Picks changes onto one topic branch. See Note [Progress lives in git]."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from torch_overlay.backport import merging, scratches, undefined
from torch_overlay.backport.branches import BranchOutcome, BranchResult
from torch_overlay.backport.scratches import Request, Scratch
from torch_overlay.backport.topics import Topic
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.picking import entries, moves
from torch_overlay.picking.changes import Change, Progress, about
from torch_overlay.picking.entries import Entries
from torch_overlay.planning.trees import version_of
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import writing
from torch_overlay.targets.checkout.git_trees import CommitTree


@dataclass
class PickOutcome(BranchOutcome):
    changes: list[Change] = field(default_factory=list)


@dataclass(frozen=True)
class Pick:
    topic: Topic
    request: Request

    def start(self) -> PickOutcome:
        outcome, topic = self._outcome(), self.topic
        try:
            if not topic.dry_run and (stop := scratches.waiting_for(topic.repository, topic.name)):
                scratch, waiting = stop
                scratches.require_kind(waiting, "pick")
                outcome.changes = [Change(**each) for each in waiting.changes]
                self._describe_stop(scratch, outcome)
                return outcome
            start = topic.diverged_tip() or topic.start()
            outcome.note = topic.lag_note if topic.diverged_tip() else ""
            scratch = scratches.create(topic.repository, topic.name, start, [])
            try:
                self._carry_on(scratch, outcome)
            finally:
                if not outcome.work_tree:
                    scratch.remove()
        except OverlayError as error:
            _fail(outcome, error)
        return outcome

    def resume(self, scratch: Scratch, *, skip: bool) -> PickOutcome:
        outcome = self._outcome()
        try:
            git = self._describe_stop(scratch, outcome)
            stopped = next((c for c in outcome.changes if c.state is Progress.CONFLICT), None)
            if stopped and skip:
                merging.give_up(git)
                stopped.state = Progress.SKIPPED
            elif outcome.conflicts:
                return outcome
            elif stopped:
                self.topic.repository.require_identity()
                merging.conclude(git, self.topic.branch.commit, "pick")
                head = git.text("rev-parse", "HEAD")
                # The user may have run `git cherry-pick --skip` there.
                is_made = head != stopped.parent
                stopped.state = Progress.PICKED if is_made else Progress.SKIPPED
                stopped.commit = head * is_made
            outcome.result, outcome.conflicts = BranchResult.UNCHANGED, []
            try:
                self._carry_on(scratch, outcome)
            finally:
                self._keep(scratch, outcome)
            if outcome.result is not BranchResult.CONFLICT:
                scratch.remove()
                outcome.work_tree = None
        except OverlayError as error:
            _fail(outcome, error)
        return outcome

    def abort(self, scratch: Scratch) -> PickOutcome:
        scratch.remove()
        return replace(self._outcome(), result=BranchResult.ABORTED, changes=[])

    def _outcome(self) -> PickOutcome:
        topic = self.topic
        version = version_of(CommitTree(topic.repository.git, topic.branch.commit))
        return PickOutcome(
            topic.branch,
            Catalog(()),
            version,
            topic=topic.name if topic.tip() else None,
            changes=[Change(**each) for each in self.request.changes],
        )

    def _carry_on(self, scratch: Scratch, outcome: PickOutcome) -> None:
        git = scratch.git(self.topic.settings())
        for change in (each for each in outcome.changes if each.state is Progress.WAITING):
            if conflicts := self._pick(scratch, git, change, outcome):
                change.state, outcome.result = Progress.CONFLICT, BranchResult.CONFLICT
                outcome.conflicts = conflicts
                if not self.topic.dry_run:
                    self._keep(scratch, outcome)
                    outcome.work_tree = scratch.folder
                return
        outcome.commit = git.text("rev-parse", "HEAD")
        outcome.changed = [c.name for c in outcome.changes if c.state is Progress.PICKED]
        if outcome.changed:
            if not self.topic.dry_run:
                self.topic.publish(outcome.commit)
                outcome.topic = self.topic.name
            outcome.result = BranchResult.COMMITTED

    def _pick(self, scratch: Scratch, git: Git, change: Change, outcome: PickOutcome) -> list[str]:
        """Commit the change, unless the branch has it. Returns the files in conflict."""
        head = change.parent = git.text("rev-parse", "HEAD")
        if standing := self._standing(git, change, head):
            is_on_topic = not self.topic.repository.contains(self.topic.branch.commit, standing)
            change.state, change.commit = Progress.PRESENT, standing * is_on_topic
            return []
        parent = f"{change.source}^"
        theirs = entries.sides(git, parent, change.source)
        change.moved = moves.follow(git, parent, theirs[0], head)
        base, new = (_at(change.moved, side) for side in theirs)
        scratch.include(base)
        author = entries.authorship(*about(git, change.source, "%an%n%ae%n%aI").split("\n"))
        message = _with_origin(about(git, change.source, "%B"), change.origin)
        aside = entries.commit(
            git, entries.commit(git, head, base, "Base", author), new, message, author
        )
        if conflicts := merging.cherry_pick(git, aside, change.name):
            return conflicts
        if not merging.has_staged(git):
            change.state = Progress.PRESENT
            return []
        try:
            if not self.topic.dry_run:
                self.topic.repository.require_identity()
            self.topic.require_movable()
            if faults := undefined.since(git, head):
                outcome.note = f"{change.name} may need an earlier commit: {'; '.join(faults[:3])}"
            writing.commit(replace(git, variables=author), change.name, message)
        except OverlayError:
            git.attempt("reset", "-q", "--hard")  # a kept work tree must be fit to continue
            raise
        change.state, change.commit = Progress.PICKED, git.text("rev-parse", "HEAD")
        return []

    def _standing(self, git: Git, change: Change, head: str) -> str | None:
        """The commit by which history says that the branch has the change, unless reverted."""
        if not change.origin:
            return None
        repository = self.topic.repository
        # Nothing that the change is built on can mention it, and PyTorch's history is long.
        known = [f"^{change.origin}^"] if repository.commit_of(f"{change.origin}^") else []

        def saying(text: str) -> list[str]:
            return git.text("rev-list", "-F", f"--grep={text}", head, *known, "--").split()

        commits = saying(f"(cherry picked from commit {change.origin})")
        commits += [change.origin] if known and repository.contains(head, change.origin) else []
        return next((c for c in commits if not saying(f"This reverts commit {c}")), None)

    def _keep(self, scratch: Scratch, outcome: PickOutcome) -> None:
        scratch.keep(replace(self.request, changes=list(map(asdict, outcome.changes))))

    def _describe_stop(self, scratch: Scratch, outcome: PickOutcome) -> Git:
        outcome.work_tree = scratch.folder
        scratch.require_linked("pick")
        git = scratch.git(self.topic.settings())
        outcome.result = BranchResult.CONFLICT
        outcome.conflicts = merging.unresolved(git, self.topic.branch.commit)
        return git


def _at(moved: Mapping[str, str], side: Entries) -> Entries:
    return {moved.get(path, path): entry for path, entry in side.items()}


def _with_origin(message: str, origin: str) -> str:
    """As `git cherry-pick -x` has it: among the trailers, or else in a paragraph of its own."""
    message = message.strip()
    if not origin:
        return f"{message}\n"
    _, is_body, last = message.rpartition("\n\n")
    trailer = r"[\w-]+: .*|\(cherry picked from commit \w+\)"
    has_trailers = is_body and all(re.fullmatch(trailer, line) for line in last.splitlines())
    gap = "\n" if has_trailers else "\n\n"
    return f"{message}{gap}(cherry picked from commit {origin})\n"


def _fail(outcome: PickOutcome, error: OverlayError) -> None:
    outcome.result, outcome.error, outcome.commit = BranchResult.ERROR, error, None
    if not outcome.work_tree:  # its commits went with it
        outcome.changed = []
        for change in (each for each in outcome.changes if each.state is Progress.PICKED):
            change.state, change.commit = Progress.WAITING, ""
